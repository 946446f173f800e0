// chat.js: the page's conversation, its controls, and the watch on the server.

import { getMetrics, getModel, setKey, streamChat } from "./client.js";
import { element, MarkdownView } from "./markdown.js";
import { Plots, whole } from "./plots.js";

const POLL_MS = 1000;

const $ = (id) => document.getElementById(id);
const copyOf = (id) => $(id).content.firstElementChild.cloneNode(true);
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}`;

// ---- A reply ----

/** Keeps the end of the log in view across a change, unless the reader has scrolled away. */
function following(change) {
  const log = $("log");
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

class Reply {
  article = copyOf("reply");
  reasoning = new MarkdownView(this.article.querySelector(".reasoning"));
  answer = new MarkdownView(this.article.querySelector(".answer"));
  #unseen = []; // choices that wait for the next frame
  #nTokens = 0;
  #firstMs;
  #totals; // the last chunk
  #ending; // what to say of an end that the model did not choose

  constructor() {
    this.#showFigures(["Waiting…"]);
  }

  add(chunk) {
    if (chunk.usage) this.#totals = chunk;
    for (const choice of chunk.choices) {
      this.#firstMs ??= performance.now();
      if (this.#unseen.push(choice) === 1) requestAnimationFrame(() => this.#draw());
    }
  }

  finish(ending) {
    this.#draw();
    this.article.removeAttribute("aria-busy");
    following(() => {
      this.reasoning.finish();
      this.answer.finish();
      this.#showFigures([...this.#figures(), ending ?? this.#ending]);
    });
  }

  #draw() {
    if (!this.#unseen.length) return;
    following(() => {
      for (const { delta, drafted, finish_reason } of this.#unseen.splice(0)) {
        this.reasoning.add(delta.reasoning_content ?? "", drafted);
        this.answer.add(delta.content ?? "", drafted);
        if (!finish_reason) this.#nTokens++;
        if (finish_reason === "length") this.#ending = "cut short by a limit";
      }
      this.article.querySelector("details").hidden = !this.reasoning.text;
      this.reasoning.draw();
      this.answer.draw();
      this.#showFigures(this.#figures());
    });
  }

  /** The server's, once they have come; until then, what the page can count. */
  #figures() {
    if (!this.#totals) {
      const rate = (1000 * (this.#nTokens - 1)) / (performance.now() - this.#firstMs);
      return [this.#nTokens > 1 && `${whole(rate)} tokens/s`, `${whole(this.#nTokens)} tokens`];
    }
    const { usage, timings } = this.#totals;
    const nCached = usage.prompt_tokens_details.cached_tokens;
    return [
      timings.predicted_per_second && `${whole(timings.predicted_per_second)} tokens/s`,
      `${whole(usage.completion_tokens)} tokens`,
      `${whole(nCached)} of ${whole(usage.prompt_tokens)} prompt tokens cached`,
      timings.draft_n &&
        `${whole(timings.draft_n_accepted)} of ${whole(timings.draft_n)} drafts accepted`,
    ];
  }

  #showFigures(figures) {
    const items = figures.filter(Boolean).map((figure) => element("li", "", figure));
    this.article.querySelector(".figures").replaceChildren(...items);
  }
}

// ---- The conversation ----

let history = [];
let running = null; // the AbortController of the reply in progress

function showError(error) {
  following(() => {
    $("error").hidden = !error;
    $("error").textContent = error ? sentence(error.message) : "";
  });
}

function setRunning(controller) {
  running = controller;
  $("send").hidden = Boolean(running);
  $("stop").hidden = !running;
}

function requestFor(messages) {
  const { system, temperature, thinking } = Object.fromEntries(new FormData($("settings")));
  return {
    messages: system.trim() ? [{ role: "system", content: system }, ...messages] : messages,
    temperature: temperature ? Number(temperature) : null,
    chat_template_kwargs: thinking ? { enable_thinking: thinking === "on" } : null,
    return_drafted: true,
  };
}

async function send(content) {
  const [messages, controller, reply] = [history, new AbortController(), new Reply()];
  const question = copyOf("question");
  question.textContent = content;
  showError(null);
  $("log").append(question, reply.article);
  $("log").scrollTop = $("log").scrollHeight;
  setRunning(controller);
  messages.push({ role: "user", content });
  try {
    for await (const chunk of streamChat(requestFor(messages), controller.signal)) reply.add(chunk);
    reply.finish();
  } catch (error) {
    reply.finish(controller.signal.aborted ? "stopped" : "failed");
    if (!controller.signal.aborted) showError(error);
    if (error.status === 401) model = null; // the server's keys have changed
    if (!reply.answer.text && !reply.reasoning.text && messages === history) {
      // Nothing came of it, so the message goes back to its box.
      messages.pop();
      question.remove();
      reply.article.remove();
      $("message").value = [content, $("message").value].filter(Boolean).join("\n");
      return;
    }
  } finally {
    setRunning(null);
  }
  const thought = reply.reasoning.text || undefined;
  messages.push({ role: "assistant", content: reply.answer.text, reasoning_content: thought });
}

function stop() {
  running?.abort();
  $("message").focus();
}

$("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const content = $("message").value;
  if (running || !content.trim() || !$("settings").reportValidity()) return;
  $("message").value = "";
  $("message").focus();
  send(content);
});

$("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
});

$("stop").addEventListener("click", stop);
document.addEventListener("keydown", (event) => event.key === "Escape" && running && stop());

$("new-chat").addEventListener("click", () => {
  stop();
  history = [];
  $("log").replaceChildren();
  showError(null);
});

$("settings").addEventListener("submit", (event) => event.preventDefault());

// ---- The server ----

const plots = new Plots($("plots"), $("plot"));
let model = null; // null until the server has been reached, and after any failure

function setStatus(text) {
  if ($("status").textContent !== text) $("status").textContent = text; // it is read aloud
}

/** Returns the error if it was for want of the right key. */
async function findModel() {
  try {
    model = await getModel();
    setStatus(`${model.id} · context of ${whole(model.max_model_len)} tokens`);
  } catch (error) {
    if (error.status === 401) return error;
    setStatus(sentence(error.message));
  }
}

async function connect() {
  const refusal = await findModel();
  $("key-form").hidden = !refusal;
  if (refusal) {
    setStatus("Waiting for the API key");
    $("key").focus();
  }
  return refusal;
}

$("key-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  setKey($("key").value.trim());
  const refusal = await connect();
  showError(refusal);
  if (!refusal) $("message").focus();
});

async function watch() {
  // Asking again without a key would only fill the server's log with refusals.
  if (!model && $("key-form").hidden) await connect();
  try {
    if (model && !document.hidden) plots.add(await getMetrics());
  } catch {
    model = null;
    plots.blank();
  }
  setTimeout(watch, POLL_MS);
}

watch();
