// What the integrity monitor has found, the latest first.

/** @import { Alert } from "./schema.d.ts" */
import { get } from "./api.js";
import { h, show } from "./dom.js";
import { moment } from "./format.js";
import { keepFresh } from "./refresh.js";
import { Pager, card, jobAddress, table } from "./widgets.js";

/** @param {AbortSignal} signal */
export function alertsView(signal) {
  /** @type {Alert[]} */
  let alerts = [];
  const list = h("div");
  const pager = new Pager("Kind, job, user or node", 50, draw);

  function draw() {
    const { page } = pager.select(alerts, (alert) => [
      alert.kind,
      alert.job,
      alert.user,
      alert.node,
      alert.detail,
    ]);
    show(list, alertTable(page));
  }

  const { trouble } = keepFresh(signal, 3000, async () => {
    alerts = /** @type {Alert[]} */ (await get(["alerts"])).reverse();
    draw();
  });
  return [trouble, card("Alerts", pager.element, list)];
}

/** @param {Alert[]} alerts */
export function alertTable(alerts) {
  return table(alerts, "No alerts on the jobs that this node runs or keeps.", [
    ["Raised", (alert) => moment(alert.raised_at)],
    [
      "Kind",
      (alert) =>
        h("span", { class: "badge", "data-state": "failed" }, alert.kind.replaceAll("_", " ")),
    ],
    [
      "Job",
      ({ job, process, pid }) =>
        job ? h("a", { class: "id", href: jobAddress(job) }, job) : `${process} (${pid})`,
    ],
    ["User", (alert) => alert.user],
    ["Node", (alert) => alert.node],
    ["Action", (alert) => alert.action],
    ["Detail", (alert) => alert.detail],
  ]);
}
