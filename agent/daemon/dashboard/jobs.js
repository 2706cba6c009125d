// The jobs that this node keeps, the latest first.

/** @import { Job } from "./schema.d.ts" */
import { get } from "./api.js";
import { h, show } from "./dom.js";
import { commandLine, count, moment, percent } from "./format.js";
import { keepFresh } from "./refresh.js";
import { Pager, badge, card, jobAddress, table } from "./widgets.js";

const FINISHED = 500;

/** @param {AbortSignal} signal */
export function jobsView(signal) {
  /** @type {Job[]} */
  let jobs = [];
  const list = h("div");
  const pager = new Pager("Name, user, state or node", 50, draw);

  function draw() {
    const { page } = pager.select(jobs, (job) => [
      job.id,
      titleOf(job),
      job.user,
      job.state,
      job.node,
    ]);
    const drawn = table(page, "No jobs. Those that are submitted on this node are listed here.", [
      ["Job", (job) => h("a", { class: "id", href: jobAddress(job.id) }, job.id)],
      ["State", (job) => badge(job.state)],
      ["Name", (job) => h("bdi", {}, titleOf(job).slice(0, 200)), "wide"],
      ["User", (job) => job.user],
      ["Node", (job) => job.node],
      ["Submitted", (job) => moment(job.submitted_at)],
      ["Deadline", deadlineOf],
      ["Promised", (job) => percent(job.promise?.confidence), "number"],
    ]);
    show(list, drawn);
  }

  const { trouble } = keepFresh(signal, 2000, async () => {
    jobs = /** @type {Job[]} */ (await get(["jobs"], { finished: FINISHED })).reverse();
    draw();
  });
  return [trouble, card("Jobs", pager.element, list)];
}

/** @param {Job} job */
export function titleOf(job) {
  if (job.name) return job.name;
  if (job.workflow) return `A workflow of ${count(job.workflow.total, "task")}`;
  return job.until == null ? commandLine(job) : "A reservation";
}

/** @param {Job} job */
export function deadlineOf(job) {
  return job.deadline_met == null
    ? moment(job.deadline_at)
    : badge(job.deadline_met ? "met" : "missed");
}
