// plots.js: the server's throughput, batch and pool over the last minute, from its metrics.

const WINDOW_MS = 60_000;

export const whole = (n) => Math.round(n).toLocaleString("en");

// `read` takes a gauge's value and a counter's rate by name. `top` is the least height of the plot.
const PLOTS = [
  {
    title: "Throughput",
    top: 10,
    read: (gauge, rate) => rate("vllm:generation_tokens_total"),
    show: (value) => `${whole(value)} tokens/s`,
    note: (peak, gauge, rate) =>
      `peak ${whole(peak)} · prompts ${whole(rate("vllm:prompt_tokens_total"))} tokens/s`,
  },
  {
    title: "Batch",
    top: 4,
    read: (gauge) => gauge("vllm:num_requests_running"),
    show: (value) => `${value} running`,
    note: (peak, gauge) => `peak ${peak} · ${gauge("vllm:num_requests_waiting")} waiting`,
  },
  {
    title: "Pool",
    top: 1,
    read: (gauge) => 100 * gauge("vllm:kv_cache_usage_perc"),
    show: (value) => `${value.toFixed(1)}% in use`,
    note: (peak) => `peak ${peak.toFixed(1)}%`,
  },
];

function draw(figure, points, top, nowMs) {
  const xs = points.map(({ atMs }) => 1 - (nowMs - atMs) / WINDOW_MS);
  const line = points.map(({ value }, i) => `${xs[i]},${1 - value / top}`).join(" ");
  figure.querySelector("polyline").setAttribute("points", line);
  figure.querySelector("polygon").setAttribute("points", `${xs[0]},1 ${line} 1,1`);
}

export class Plots {
  #plots;
  #last = null;

  constructor(root, template) {
    this.#plots = PLOTS.map((kind) => {
      const figure = root.appendChild(template.content.firstElementChild.cloneNode(true));
      figure.querySelector("span").textContent = kind.title;
      return { kind, figure, points: [] };
    });
  }

  add(metrics) {
    const atMs = performance.now();
    const last = this.#last ?? { metrics, atMs: atMs - 1 };
    this.#last = { metrics, atMs };
    const gauge = (name) => metrics.get(name);
    // A counter falls when the server has been restarted.
    const rate = (name) =>
      (1000 * Math.max(metrics.get(name) - last.metrics.get(name), 0)) / (atMs - last.atMs);

    for (const { kind, figure, points } of this.#plots) {
      const value = kind.read(gauge, rate);
      points.push({ atMs, value });
      while (points[0].atMs < atMs - WINDOW_MS) points.shift();
      const peak = Math.max(...points.map((point) => point.value));
      draw(figure, points, Math.max(peak, kind.top), atMs);
      figure.querySelector("b").textContent = kind.show(value);
      figure.querySelector("small").textContent = kind.note(peak, gauge, rate);
    }
  }

  /** Says that the present values are not known. */
  blank() {
    this.#last = null;
    for (const { figure } of this.#plots) figure.querySelector("b").textContent = "–";
  }
}
