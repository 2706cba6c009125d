// The end of one of a job's output streams, as it grows. It is asked for piece by piece, since a
// browser has only six connections to an agent for all of its tabs.

/** @import { Subject } from "./job.js" */
import { open, startOf } from "./api.js";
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
    const run = [job.output_since, job.ended_at, job.log_sizes, task?.state].join();
    const isNewRun = run !== this.#run;
    if (!isNewRun && job.ended_at != null) return;

    /** @type {Read} */
    const read = async (offset, most) => {
      const path = ["jobs", job.id, "logs", this.#stream];
      return startOf(
        await open(path, { offset, task: task?.task }, { signal: this.#signal }),
        most,
      );
    };
    const known = isNewRun ? 0 : this.#offset;
    const { offset, piece } = await endOf(read, known);
    const news = await piece.bytes();
    if (isNewRun || offset > known) [this.#text, this.#decoder] = ["", new TextDecoder()];
    this.#text = (this.#text + this.#decoder.decode(news, { stream: true })).slice(-KEPT);
    [this.#run, this.#offset] = [run, offset + news.length];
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

/** @typedef {(offset: number, most: number) => Promise<Blob>} Read */

/**
 * All that follows `offset`, or if that is much, only its end. Nobody knows the length of a log that is
 * growing, so the end is found by doubling and halving.
 * @param {Read} read
 * @param {number} offset
 */
async function endOf(read, offset) {
  const most = 4 * KEPT;
  const piece = await read(offset, most);
  if (piece.size < most) return { offset, piece };
  let step = most;
  const reaches = async () => (await read(offset + step + KEPT, 1)).size > 0;
  for (; await reaches(); step *= 2) offset += step;
  while ((step /= 2) >= KEPT) if (await reaches()) offset += step;
  return { offset, piece: await read(offset, most) };
}
