// The pool's accounts.

/** @import { UsageRow } from "./schema.d.ts" */
import { get } from "./api.js";
import { h, show } from "./dom.js";
import { number, span } from "./format.js";
import { keepFresh } from "./refresh.js";
import { Pager, card, choice, table } from "./widgets.js";

const KEYS = {
  "By user": "user",
  "By node": "node",
  "By application": "app",
  "By day": "day",
  "By month": "month",
};
const DAYS = { "Last day": "1", "Last week": "7", "Last 30 days": "30", "All time": "Infinity" };

/** @param {AbortSignal} signal */
export function usageView(signal) {
  /** @type {UsageRow[]} */
  let rows = [];
  const list = h("div");
  const [by, days] = [choice("Sum by", KEYS), choice("Period", DAYS, "Last 30 days")];
  const pager = new Pager("Search", 50, draw);

  function draw() {
    const most = rows.reduce((most, row) => Math.max(most, row.core_seconds), 0);
    const drawn = table(
      pager.select(rows, (row) => [row.key]).page,
      "No job has ended in this period.",
      [
        [by.value === "app" ? "Application" : by.value, (row) => h("bdi", {}, row.key), "wide"],
        ["Core time", (row) => span(row.core_seconds), "number"],
        [
          "",
          (row) =>
            h("progress", { max: most || 1, value: row.core_seconds, "aria-hidden": "true" }),
        ],
        ["CPU time", (row) => span(row.cpu_seconds), "number"],
        ["Jobs", (row) => number(row.jobs), "number"],
        ["Failed", (row) => number(row.failed), "number"],
        ["Lost", (row) => number(row.lost), "number"],
        ["Deadlines met", (row) => share(row.deadlines_met, row.deadlines_missed), "number"],
        ["Promises kept", (row) => share(row.promises_kept, row.promises_broken), "number"],
      ],
    );
    show(list, drawn);
  }

  const { trouble, soon } = keepFresh(signal, 10_000, async () => {
    const since = Math.max(Date.now() / 1000 - Number(days.value) * 86_400, 0);
    rows = await get(["usage"], { by: by.value, since });
    draw();
  });
  by.addEventListener("change", soon);
  days.addEventListener("change", soon);
  pager.element.append(by, days);
  return [trouble, card("Usage", pager.element, list)];
}

/**
 * @param {number} good
 * @param {number} bad
 */
function share(good, bad) {
  return good + bad > 0 ? `${number(good)} of ${number(good + bad)}` : number(null);
}
