// client.js: the requests that the page makes of its server.

/** A failure that can be shown as it is. `status` is that of an HTTP refusal, or 0. */
export class ServerError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

let key = "";

export function setKey(value) {
  key = value;
}

async function request(path, options = {}) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new ServerError("the server does not answer");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // a proxy's refusal need not be JSON
  const message = body?.error?.message ?? `the server answered with status ${response.status}`;
  throw new ServerError(message, response.status);
}

export async function getModel() {
  return (await (await request("v1/models")).json()).data[0];
}

/** Prometheus's text as a map from names to values, which are summed over their labels. */
export async function getMetrics() {
  const text = await (await request("metrics")).text();
  const metrics = new Map();
  for (const [, name, value] of text.matchAll(/^([\w:]+)(?:\{.*\})? (\S+)$/gm))
    metrics.set(name, (metrics.get(name) ?? 0) + Number(value));
  return metrics;
}

/** Yields the chunks of a chat's reply. Throws unless the stream comes to its proper end. */
export async function* streamChat(fields, signal) {
  const body = { ...fields, stream: true, stream_options: { include_usage: true } };
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ServerError("the connection broke before the reply was complete");
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ServerError(chunk.error.message);
      yield chunk;
    }
  }
}
