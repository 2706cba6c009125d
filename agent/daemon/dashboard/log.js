// The end of one of a job's output streams, as it grows. It is asked for piece by piece, since a
// browser has only six connections to an agent for all of its tabs.

/** @import { Subject } from "./job.js" */
import { open } from "./api.js";
import { h, show } from "./dom.js";
import { bytes } from "./format.js";

const KEPT = 200_000;
// eslint-disable-next-line no-control-regex -- These are a terminal's colours and cursor moves.
const ESCAPES = /\x1b\[[\d;?]*[A-Za-z]/g;
/** What a progress bar has written over. */
const OVERWRITTEN = /(?<![^\n])[^\n]*\r(?=[^\r\n])/g;

export class Log {
  #stream;
  #signal;
  /** Which run the text is of. Another one starts again from nothing. */
  #run = "";
  #text = "";
  #offset = 0;
  #decoder = new TextDecoder();
  #size = h("span", { class: "quiet" });
  #view = h("pre", { class: "log", tabindex: 0 });

  /**
   * @param {"stdout" | "stderr"} stream
   * @param {AbortSignal} signal
   */
  constructor(stream, signal) {
    this.#stream = stream;
    this.#signal = signal;
    this.#view.ariaLabel = stream === "stdout" ? "Standard output" : "Standard error";
    this.element = h(
      "div",
      {},
      h("div", { class: "row" }, h("h3", {}, this.#view.ariaLabel), this.#size),
      this.#view,
    );
  }

  /** @param {Subject} subject */
  async update({ job, task }) {
    const size = (task ?? job).log_sizes?.[this.#stream === "stdout" ? 0 : 1];
    const run = [job.output_since, job.ended_at, task?.state].join();
    if (run !== this.#run) {
      [this.#run, this.#text, this.#decoder] = [run, "", new TextDecoder()];
      this.#offset = Math.max((size ?? 0) - KEPT, 0);
    } else if (job.ended_at != null && this.#offset >= (size ?? 0)) {
      return;
    }
    const query = { offset: this.#offset, task: task?.task };
    const response = await open(["jobs", job.id, "logs", this.#stream], query, {
      signal: this.#signal,
    });
    const reader = response.body?.getReader();
    for (let piece; (piece = (await reader?.read())?.value);) {
      this.#offset += piece.length;
      this.#text = (
        this.#text + this.#decoder.decode(piece.subarray(-KEPT), { stream: true })
      ).slice(-KEPT);
    }
    this.#draw();
  }

  #draw() {
    const view = this.#view;
    const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 8;
    show(view, this.#text.replace(ESCAPES, "").replace(OVERWRITTEN, ""));
    show(this.#size, this.#offset > KEPT && "the end of ", bytes(this.#offset));
    if (isAtEnd) view.scrollTop = view.scrollHeight;
  }
}
