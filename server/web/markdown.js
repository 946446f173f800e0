// markdown.js: shows a model's text as it arrives, with its accepted drafts marked.
//
// It knows code blocks, code spans, bold text and headings. All else, HTML and links included,
// stays as it was written: the text only ever goes into text nodes.

const FENCE = /^\s*(`{3,})([^`]*)$/;
const HEADING = /^#{1,6} +/;
const SPAN = /`[^`]+`|\*\*[^*]+\*\*/g;

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export class MarkdownView {
  text = "";
  #root;
  #line = ""; // the last one, which is unfinished; only it is ever drawn again
  #drafted = []; // for each of its code units
  #shown = null; // its element
  #block = null; // the open code block

  constructor(root) {
    this.#root = root;
  }

  add(text, isDrafted) {
    this.text += text;
    for (const unit of text.split("")) {
      if (unit === "\n") {
        this.endLine();
      } else {
        this.#line += unit;
        this.#drafted.push(isDrafted);
      }
    }
  }

  /** Shows the unfinished line. */
  draw() {
    this.#shown?.remove();
    this.#shown = this.#line && !FENCE.test(this.#line) ? this.#showLine() : null;
  }

  endLine() {
    this.#shown?.remove();
    const [, fence, language] = FENCE.exec(this.#line) ?? [];
    if (fence && !this.#block) this.#openBlock(fence, language.trim());
    else if (fence?.startsWith(this.#block.fence) && !language.trim()) this.#block = null;
    else this.#showLine();
    [this.#line, this.#drafted, this.#shown] = ["", [], null];
  }

  finish() {
    if (this.#line) this.endLine();
  }

  #openBlock(fence, language) {
    const pre = element("pre");
    const caption = element("figcaption", "", language || "code");
    this.#root.append(element("figure", "code", caption, pre));
    this.#block = { fence, pre };
  }

  #showLine() {
    if (this.#block) {
      const line = this.#fill(element("span"), 0, this.#line.length);
      line.append("\n");
      return this.#block.pre.appendChild(line);
    }
    let at = HEADING.exec(this.#line)?.[0].length ?? 0;
    const line = element("div", at ? "line heading" : "line");
    for (const { 0: span, index } of this.#line.matchAll(SPAN)) {
      const [tag, nSigns] = span.startsWith("`") ? ["code", 1] : ["strong", 2];
      this.#fill(line, at, index);
      at = index + span.length;
      line.append(this.#fill(element(tag), index + nSigns, at - nSigns));
    }
    return this.#root.appendChild(this.#fill(line, at, this.#line.length));
  }

  /** Appends a part of the line to `parent`, in runs that were drafted or were not. */
  #fill(parent, from, to) {
    for (let end = from; from < to; from = end) {
      while (end < to && this.#drafted[end] === this.#drafted[from]) end++;
      const run = this.#line.slice(from, end);
      parent.append(this.#drafted[from] ? element("mark", "", run) : run);
    }
    return parent;
  }
}
