// A workflow from left to right. A stage of many tasks is drawn as one box.

/** @import { Task } from "./schema.d.ts" */
import { h, svg } from "./dom.js";
import { count } from "./format.js";
import { jobAddress } from "./widgets.js";

/** @typedef {{ tasks: Task[], x: number, y: number }} Box */

const BOX = { width: 140, height: 42 };
const STEP = { x: 190, y: 54 };
const MOST_A_STAGE = 10;
const MOST_STAGES = 100;
/** A box of many takes the first of these states that any of them has. */
const BY_IMPORTANCE = [
  "failed",
  "lost",
  "unreachable",
  "running",
  "paused",
  "queued",
  "cancelled",
  "succeeded",
];

/**
 * @param {string} job
 * @param {Task[]} tasks
 * @param {Task | undefined} chosen
 */
export function graph(job, tasks, chosen) {
  const columns = stagesOf(tasks).map((stage) =>
    stage.length > MOST_A_STAGE ? [stage] : stage.map((task) => [task]),
  );
  const rows = Math.max(...columns.map((column) => column.length));
  const boxes = columns.flatMap((column, across) =>
    column.map((tasks, down) => ({
      tasks,
      x: across * STEP.x + 2,
      y: (down + (rows - column.length) / 2) * STEP.y + 2,
    })),
  );
  const boxOf = new Map(boxes.flatMap((box) => box.tasks.map((task) => [task.task, box])));
  const edges = boxes.flatMap((box) => {
    const earlier = new Set(
      box.tasks.flatMap((task) => task.after ?? []).flatMap((task) => boxOf.get(task) ?? []),
    );
    earlier.delete(box);
    return [...earlier].map((from) => edge(from, box));
  });
  const size = { width: (columns.length - 1) * STEP.x + BOX.width + 4, height: rows * STEP.y };
  const drawing = svg(
    "svg",
    { class: "graph", ...size, role: "group", "aria-label": "Graph of the workflow" },
    edges,
    boxes.map((box) => drawBox(job, box, chosen)),
  );
  return h("div", { class: "scrolls" }, drawing);
}

/**
 * Each task is in the stage after the last of those that it follows.
 * @param {Task[]} tasks
 */
function stagesOf(tasks) {
  const stages = [];
  const left = new Map(tasks.map((task) => [task.task, task]));
  while (left.size > 0) {
    const isLast = stages.length === MOST_STAGES;
    /** @type {Task[]} */
    const stage = [...left.values()].filter(
      ({ after = [] }) => isLast || !after.some((task) => left.has(task)),
    );
    stage.forEach(({ task }) => left.delete(task));
    stages.push(stage);
  }
  return stages;
}

/**
 * @param {Box} from
 * @param {Box} to
 */
function edge(from, to) {
  const [x, middle] = [from.x + BOX.width, BOX.height / 2];
  const bend = to.x - (STEP.x - BOX.width) / 2;
  const d = `M${x} ${from.y + middle}H${2 * bend - to.x}C${bend} ${from.y + middle} ${bend} ${to.y + middle} ${to.x} ${to.y + middle}`;
  return svg("path", { d });
}

/**
 * @param {string} job
 * @param {Box} box
 * @param {Task | undefined} chosen
 */
function drawBox(job, { tasks, x, y }, chosen) {
  const only = tasks.length === 1 ? tasks[0] : undefined;
  const state = BY_IMPORTANCE.find((state) => tasks.some((task) => task.state === state));
  const name = only?.name ?? count(tasks.length, "task");
  const status = only ? state : `${tasks.filter((task) => task.state === state).length} ${state}`;
  const attributes = {
    href: only && jobAddress(job, only.task),
    "data-state": state,
    "aria-current": only !== undefined && only.task === chosen?.task && "page",
    transform: `translate(${x} ${y})`,
  };
  return svg(
    "a",
    attributes,
    svg("title", {}, name),
    svg("rect", { ...BOX, rx: 6 }),
    svg("text", { x: 10, y: 17 }, name.length > 17 ? `${name.slice(0, 16)}…` : name),
    svg("text", { x: 10, y: 33, class: "state" }, status),
  );
}
