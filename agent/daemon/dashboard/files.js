// A job's files: those that it is writing while it runs, and afterwards those that it left.

/** @import { Entry, Partial } from "./schema.d.ts" */
/** @import { Subject } from "./job.js" */
import { Refusal, get, open } from "./api.js";
import { h, show } from "./dom.js";
import { bytes, sentence, text } from "./format.js";
import { isImage, preview } from "./preview.js";
import { Pager, table } from "./widgets.js";

/** @typedef {{ path: string, size: number, version: string, open: () => Promise<Response> }} JobFile */

export class FileBrowser {
  /** @type {JobFile[]} */
  #files = [];
  /** @type {string | undefined} */
  #chosen;
  /** The end of the job whose files are listed. Those do not change. */
  #listedEnd = "";
  /** @type {string | undefined} */
  #previewed;
  /** @type {string | undefined} */
  #excuse;
  #signal;
  #pager = new Pager("File name", 6, () => this.#list(), location.hash);
  #note = h("p", { class: "quiet" });
  #rows = h("div");
  #preview = h("div", { class: "preview" });
  element = h("div", {}, this.#note, this.#preview, this.#pager.element, this.#rows);

  /**
   * @param {AbortSignal} signal
   * @param {() => void} onChoice
   */
  constructor(signal, onChoice) {
    this.#signal = signal;
    this.#rows.addEventListener("click", ({ target }) => {
      if (!(target instanceof HTMLButtonElement)) return;
      const file = this.#files.find((file) => file.path === target.value);
      if (file && target.name === "save") {
        save(file).catch((error) => show(this.#note, error.message));
      } else {
        this.#chosen = target.value;
        onChoice();
      }
    });
  }

  /** @param {Subject} subject */
  async update(subject) {
    const { job } = subject;
    const end = [job.ended_at, job.has_files].join();
    if (job.ended_at == null || end !== this.#listedEnd) {
      this.#excuse = undefined;
      const listing = job.ended_at == null ? this.#partials(subject) : this.#results(subject);
      this.#files = await listing.catch((error) => {
        if (!(error instanceof Refusal && [409, 410].includes(error.status))) throw error;
        if (job.ended_at != null) this.#excuse = sentence(error.message);
        return [];
      });
      this.#listedEnd = end;
    }
    const files = this.#files;
    const file =
      files.find((file) => file.path === this.#chosen) ??
      files.find((file) => isImage(file.path)) ??
      files[0];
    show(this.#note, this.#excuse ?? noteOn(subject, file));
    this.#list();
    const version = file && `${file.version} ${file.path}`;
    if (version === this.#previewed) return;
    const content = file ? await preview(file) : "";
    // Text is patched, which keeps its place. Pixels are not in the document, so cannot be.
    if (content instanceof HTMLPreElement) show(this.#preview, content);
    else this.#preview.replaceChildren(content);
    this.#previewed = version;
  }

  /** @param {Subject} subject */
  async #partials({ job, task }) {
    const isRunning = ["running", "paused"].includes((task ?? job).state);
    if (!isRunning || job.array || (job.workflow && !task) || !(task ?? job).node) return [];
    const query = { name: task?.name };
    /** @type {Partial[]} */
    const files = await get(["jobs", job.id, "partials"], query);
    const named = files.map(({ path, size, changed_at }) => ({
      path: text(path),
      size,
      version: `${changed_at} ${size}`,
    }));
    return named
      .sort((a, b) => a.path.localeCompare(b.path))
      .map((file) => ({
        ...file,
        open: this.#opener(["jobs", job.id, "partial"], { ...query, path: file.path }),
      }));
  }

  /** @param {Subject} subject */
  async #results({ job, task }) {
    const query = { tasks: task?.task };
    /** @type {Entry[]} */
    const entries = job.has_files ? await get(["jobs", job.id, "files"], query) : [];
    return entries
      .filter((entry) => entry.type === "file")
      .map(({ path, size, digest }) => ({
        path: text(path),
        size,
        version: digest,
        open: this.#opener(["jobs", job.id, "files", digest], query),
      }));
  }

  /**
   * @param {string[]} path
   * @param {import("./api.js").Query} query
   */
  #opener(path, query) {
    return () => open(path, query, { signal: this.#signal });
  }

  #list() {
    const { page } = this.#pager.select(this.#files, (file) => [file.path]);
    this.#pager.element.hidden = this.#rows.hidden = this.#files.length === 0;
    const drawn = table(page, "No file matches.", [
      ["File", ({ path }) => h("button", { class: "link", value: path }, path), "wide"],
      ["Size", (file) => bytes(file.size), "number"],
      [
        "",
        ({ path }) =>
          h(
            "button",
            { class: "link", name: "save", value: path, "aria-label": `Save ${path}` },
            "Save",
          ),
      ],
    ]);
    show(this.#rows, drawn);
  }
}

/**
 * @param {Subject} subject
 * @param {JobFile | undefined} file
 */
function noteOn({ job, task }, file) {
  if (file) return job.ended_at == null ? `${file.path}, as it is now` : file.path;
  if (job.ended_at != null)
    return job.state === "lost" && !job.log_sizes ? "None came back." : "It left no files.";
  if (job.array) return "An array’s files are shown when it has ended.";
  return job.workflow && !task
    ? "Choose a running task to see its files so far."
    : "No files so far.";
}

/**
 * With a type that no browser renders, even if its address is opened.
 * @param {JobFile} file
 */
async function save(file) {
  const content = await (await file.open()).blob();
  const href = URL.createObjectURL(content.slice(0, content.size, "application/octet-stream"));
  h("a", { href, download: file.path.split("/").at(-1) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
