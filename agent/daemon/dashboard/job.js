// One job, or one of its tasks: its facts, its output and files, and what can be done to it.

/** @import { Job, Task } from "./schema.d.ts" */
/** @import { Child } from "./dom.js" */
import { alertTable } from "./alerts.js";
import { get, post } from "./api.js";
import { h, show } from "./dom.js";
import { FileBrowser } from "./files.js";
import { bytes, commandLine, count, moment, number, percent, sentence, span } from "./format.js";
import { graph } from "./graph.js";
import { deadlineOf, titleOf } from "./jobs.js";
import { Log } from "./log.js";
import { keepFresh } from "./refresh.js";
import { Pager, badge, card, jobAddress, table } from "./widgets.js";

/** @typedef {{ job: Job, task: Task | undefined }} Subject */

const MOST_TASKS = 10_000;

/**
 * @param {AbortSignal} signal
 * @param {string} id
 * @param {string | undefined} taskNumber
 */
export function jobView(signal, id, taskNumber) {
  /** @type {Subject | undefined} */
  let subject;
  /** @type {Task[]} */
  let tasks = [];
  const [heading, facts, alerts, drawing, list] = [
    h("div", { class: "row grows" }),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
  ];
  const pager = new Pager("Task, state or node", 10, listTasks, id);
  const taskCard = card("Tasks", drawing, pager.element, list);
  const actions = new Actions(() => following.soon());
  const logs = [new Log("stdout", signal), new Log("stderr", signal)];
  const files = new FileBrowser(signal, () => browsing.soon());
  taskCard.hidden = true;
  const summary = h("section", { class: "card", hidden: true });
  const results = h("div", { class: "halves", hidden: true });

  function listTasks() {
    const { page } = pager.select(tasks, (task) => [task.name ?? task.task, task.state, task.node]);
    show(list, taskTable(id, page));
  }

  const following = keepFresh(signal, 1000, async () => {
    /** @type {Job} */
    const job = await get(["jobs", id]);
    /** @type {Task[]} */
    const [task] = taskNumber ? await get(["jobs", id, "tasks"], { tasks: taskNumber }) : [];
    const isNews = subject?.job.state !== job.state || subject.task?.state !== task?.state;
    subject = { job, task };
    show(heading, title(subject));
    show(facts, factsOf(subject));
    show(alerts, job.alerts.length > 0 && card("Alerts", alertTable(job.alerts)));
    actions.offerFor(job);
    summary.hidden = false;
    results.hidden = job.until != null;
    if (isNews) [listing, reading, browsing].forEach((part) => part.soon());
  });
  const listing = keepFresh(signal, 2000, async () => {
    const progress = subject?.job.workflow ?? subject?.job.array;
    if (!progress) return;
    tasks = await get(["jobs", id, "tasks"]);
    taskCard.hidden = false;
    const cut =
      progress.total > MOST_TASKS &&
      h("p", { class: "quiet" }, `These are the first ${number(MOST_TASKS)}.`);
    show(drawing, subject?.job.workflow && graph(id, tasks, subject.task), cut);
    listTasks();
  });
  const reading = keepFresh(signal, 1000, async () => {
    await Promise.all(logs.map((log) => subject && log.update(subject)));
  });
  const browsing = keepFresh(signal, 1500, async () => subject && files.update(subject));

  const output = card("Output", reading.trouble, ...logs.map((log) => log.element));
  results.append(output, card("Files", browsing.trouble, files.element));
  summary.append(h("div", { class: "row" }, heading, actions.element), actions.trouble, facts);
  return [following.trouble, summary, alerts, listing.trouble, taskCard, results];
}

class Actions {
  /** @type {Job | undefined} */
  #job;
  #cancel = h("button", { class: "danger", hidden: true }, "Cancel");
  #resume = h("button", { class: "primary", hidden: true }, "Resume");
  element = h("div", { class: "row" }, this.#resume, this.#cancel);
  trouble = h("p", { class: "trouble", role: "alert" });

  /** @param {() => void} onDone */
  constructor(onDone) {
    this.#cancel.addEventListener("click", () => {
      const tasks = (this.#job?.array ?? this.#job?.workflow)?.total;
      if (
        confirm(
          tasks ? `Cancel the whole job, with its ${count(tasks, "task")}?` : "Cancel this job?",
        )
      )
        this.#ask("cancel").then(onDone);
    });
    this.#resume.addEventListener("click", () => {
      const isSafe =
        this.#job?.state !== "unreachable" || confirm("It may still be running. Start it again?");
      if (isSafe)
        this.#ask(this.#job?.array || this.#job?.workflow ? "rerun" : "recover").then(onDone);
    });
  }

  /** @param {Job} job */
  offerFor(job) {
    const resumable =
      job.array || job.workflow ? ["failed", "cancelled", "lost"] : ["lost", "unreachable"];
    this.#job = job;
    this.#cancel.hidden = job.ended_at != null;
    show(this.#cancel, job.array || job.workflow ? "Cancel all tasks" : "Cancel");
    this.#resume.hidden = !resumable.includes(job.state);
  }

  /** @param {string} action */
  async #ask(action) {
    this.element.inert = true;
    await post(["jobs", this.#job?.id ?? "", action]).then(
      () => show(this.trouble),
      (error) => show(this.trouble, sentence(error.message)),
    );
    this.element.inert = false;
  }
}

/** @param {Subject} subject */
function title({ job, task }) {
  const name = h("bdi", {}, titleOf(job).slice(0, 200));
  const parts = task
    ? [h("a", { href: jobAddress(job.id) }, name), ` › ${task.name ?? task.task}`]
    : [name];
  return [h("h2", {}, parts), badge((task ?? job).state)];
}

/** @param {Subject} subject */
function factsOf({ job, task }) {
  const { detail, node, exit_code, active_seconds, cpu_seconds } = task ?? job;
  const progress = job.workflow ?? job.array;
  const needs = [
    count(job.cores, "core"),
    job.memory && bytes(job.memory),
    job.gpus && count(job.gpus, "GPU"),
    ...job.require.map((it) => it.replace(`node=${job.node_id}`, `node=${job.node}`)),
  ];
  /** @type {Record<string, Child>} */
  const facts = {
    Job: job.id,
    User: job.user,
    Node: job.ranks ? [...new Set(job.ranks.nodes)].join(", ") : node,
    Needs: !job.workflow && needs.filter(Boolean).join(", "),
    ...(task ? {} : historyOf(job)),
    "Exit code": exit_code,
    "Run time": active_seconds != null && span(active_seconds),
    "CPU time": cpu_seconds != null && span(cpu_seconds),
  };
  const known = Object.entries(facts).filter(([, value]) => value || value === 0);
  return [
    job.warning && h("p", { class: "trouble" }, sentence(job.warning)),
    detail && h("p", {}, sentence(detail)),
    job.state === "lost" &&
      !job.log_sizes &&
      h(
        "p",
        {},
        `Its output and files are on ${node ?? "its node"}, and come if that answers again.`,
      ),
    job.name && job.command.length > 0 && h("pre", {}, commandLine(job)),
    h(
      "dl",
      { class: "facts" },
      known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
    ),
    progress &&
      h("progress", {
        class: progress.failed + progress.lost > 0 && "troubled",
        max: progress.total,
        value: progress.succeeded + progress.failed + progress.lost,
      }),
    progress &&
      h(
        "p",
        { class: "quiet" },
        `${count(progress.total, "task")}: ${number(progress.succeeded)} succeeded, ${number(progress.failed + progress.lost)} failed or lost, ${number(progress.running)} running.`,
      ),
  ];
}

/** @param {Job} job */
function historyOf(job) {
  return {
    Submitted: moment(job.submitted_at),
    "Booked from": job.start_at && moment(job.start_at),
    Until: job.until && moment(job.until),
    Started: job.started_at && moment(job.started_at),
    Ended: job.ended_at && moment(job.ended_at),
    Deadline: job.deadline_at && deadlineOf(job),
    Promised: job.promise ? percent(job.promise.confidence) : job.deadline_at && "nothing",
    Attempts: job.attempts > 1 && job.attempts,
    Checkpoints: job.checkpoints?.copied,
    "Peak memory": job.peak_memory && bytes(job.peak_memory),
  };
}

/**
 * @param {string} id
 * @param {Task[]} tasks
 */
function taskTable(id, tasks) {
  return table(tasks, "No task matches.", [
    ["Task", (task) => h("a", { href: jobAddress(id, task.task) }, task.name ?? task.task)],
    ["State", (task) => badge(task.state)],
    ["Node", (task) => task.node],
    ["Exit code", (task) => task.exit_code, "number"],
    ["Run time", (task) => span(task.active_seconds), "number"],
    ["Detail", (task) => task.detail, "wide"],
  ]);
}
