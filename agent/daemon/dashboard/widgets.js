// The pieces that several views are made of.

/** @import { Child } from "./dom.js" */
import { h, show } from "./dom.js";
import { number } from "./format.js";

/**
 * @template Row
 * @typedef {[heading: string, cell: (row: Row) => Child | Child[], style?: "number" | "wide"]} Column
 */

/**
 * @template Row
 * @param {Row[]} rows
 * @param {string} whenEmpty
 * @param {Column<Row>[]} columns
 */
export function table(rows, whenEmpty, columns) {
  if (rows.length === 0) return h("p", { class: "quiet" }, whenEmpty);
  const headings = columns.map(([heading, , style]) => h("th", { class: style }, heading));
  const body = rows.map((row) =>
    h("tr", {}, ...columns.map(([, cell, style]) => h("td", { class: style }, cell(row)))),
  );
  const parts = [h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body)];
  return h("div", { class: "scrolls" }, h("table", {}, parts));
}

/**
 * @param {string} title
 * @param {(Child | Child[])[]} content
 */
export function card(title, ...content) {
  return h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...content);
}

/** @param {string} state of a job or a node */
export function badge(state) {
  return h("span", { class: "badge", "data-state": state }, state);
}

/** @param {[style: string, meaning: string][]} entries */
export function legend(entries) {
  const keys = entries.map(([style, meaning]) => h("li", { "data-state": style }, meaning));
  return h("ul", { class: "legend" }, keys);
}

/**
 * The address of a job's view, or of one of its tasks.
 * @param {(string | number)[]} parts
 */
export function jobAddress(...parts) {
  return `#/jobs/${parts.map(encodeURIComponent).join("/")}`;
}

/**
 * @param {string} label
 * @param {Record<string, string>} options each text with its value
 * @param {string} [chosen]
 */
export function choice(label, options, chosen) {
  const entries = Object.entries(options);
  const items = entries.map(([text, value]) =>
    h("option", { value, selected: text === chosen }, text),
  );
  return h("select", { "aria-label": label }, items);
}

/**
 * What each list was last searched for, and its page.
 * @type {Map<string, [string, number]>}
 */
const places = new Map();

/** A search box and page buttons, for a list that may be long. */
export class Pager {
  #page = 0;
  #size;
  #range = h("span", { class: "quiet" });
  #back = h("button", { "aria-label": "Previous page" }, "‹");
  #forth = h("button", { "aria-label": "Next page" }, "›");

  /**
   * @param {string} hint
   * @param {number} size
   * @param {() => void} onChange
   * @param {string} list which it is, so that coming back finds it as it was left
   */
  constructor(hint, size, onChange, list = hint) {
    /** @param {number} page */
    const turnTo = (page) => {
      this.#page = page;
      places.set(list, [this.search.value, page]);
      onChange();
    };
    this.#size = size;
    this.search = h("input", { type: "search", placeholder: hint, "aria-label": hint });
    [this.search.value, this.#page] = places.get(list) ?? ["", 0];
    this.search.addEventListener("input", () => turnTo(0));
    this.#back.addEventListener("click", () => turnTo(this.#page - 1));
    this.#forth.addEventListener("click", () => turnTo(this.#page + 1));
    this.#back.hidden = this.#forth.hidden = true;
    this.element = h("div", { class: "row" }, this.search, this.#range, this.#back, this.#forth);
  }

  /**
   * The rows that have every word searched for, and those of them that are on the page.
   * @template Row
   * @param {Row[]} rows
   * @param {(row: Row) => Child[]} wordsOf
   */
  select(rows, wordsOf) {
    const wanted = this.search.value.toLowerCase().split(/\s+/);
    const matches = rows.filter((row) => {
      const words = wordsOf(row).join(" ").toLowerCase();
      return wanted.every((word) => words.includes(word));
    });
    const last = Math.max(Math.ceil(matches.length / this.#size) - 1, 0);
    if (rows.length > 0) this.#page = Math.min(this.#page, last);
    const first = this.#page * this.#size;
    const page = matches.slice(first, first + this.#size);
    show(
      this.#range,
      last > 0 && `${first + 1}–${first + page.length} of ${number(matches.length)}`,
    );
    this.#back.hidden = this.#forth.hidden = last === 0;
    this.#back.disabled = this.#page === 0;
    this.#forth.disabled = this.#page === last;
    return { matches, page };
  }
}
