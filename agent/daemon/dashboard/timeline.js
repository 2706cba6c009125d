// One node over time, with its cores upwards. Left of now is its spot load, and right of now its plan.

/** @import { NodeSummary, Plan, Span, Spot } from "./schema.d.ts" */
import { svg } from "./dom.js";
import { count, span as duration } from "./format.js";
import { jobAddress } from "./widgets.js";

/** @typedef {{ width: number, horizon: number }} Scale in pixels, and in seconds ahead */
/** @typedef {{ span: Span, start: number, end: number, base: number, top: number }} Block */

const HEIGHT = 56;
const PAST = 300;
/** A plan may be cut after so many. */
const MOST_SPANS = 200;
/** The part of the width that is the past. */
const NOW = 0.22;
const HORIZONS = [1, 2, 4, 8, 20, 40, 60, 120, 240, 480, 1440, 5760, 11_520].map(
  (minutes) => minutes * 60,
);
/** @type {[string, string][]} */
export const TIMELINE_LEGEND = [
  ["own-load", "spot load of jobs"],
  ["outside-load", "outside load"],
  ["promise", "promised"],
  ["effort", "deadline, no promise"],
  ["filler", "no deadline"],
  ["reservation", "reserved"],
  ["closed", "not on offer"],
  ["due", "due"],
];

/**
 * The least that shows every job's end, and the due times that are not far beyond those.
 * @param {Plan[]} plans
 */
export function horizonOf(plans) {
  const spans = plans.flatMap((plan) => plan.spans);
  const ends = Math.max(0, ...spans.map((span) => span.finish_p90 ?? span.start ?? 0));
  const needed = Math.max(
    ends,
    ...spans.map((span) => span.due ?? 0).filter((due) => due < 2 * ends),
  );
  return HORIZONS.find((horizon) => horizon >= needed) ?? Math.max(...HORIZONS);
}

/** @param {Scale} scale */
export function timeAxis(scale) {
  const ticks = [-PAST, 0, ...[1, 2, 3, 4].map((quarter) => (quarter * scale.horizon) / 4)];
  const labels = ticks.map((at, index) => {
    const anchor = index === 0 ? "start" : index === ticks.length - 1 ? "end" : "middle";
    const label = at === 0 ? "now" : (at < 0 ? "−" : "+") + duration(Math.abs(at));
    return svg("text", { x: across(at, scale), y: 12, "text-anchor": anchor }, label);
  });
  return svg("svg", { class: "axis", width: scale.width, height: 16 }, labels);
}

/**
 * @param {NodeSummary} node
 * @param {Plan} plan
 * @param {Scale} scale
 */
export function timeline(node, plan, scale) {
  const { reserved = [], jobs = [] } = Object.groupBy(plan.spans, ({ kind }) =>
    kind === "reservation" ? "reserved" : "jobs",
  );
  // A reservation takes its cores from the jobs beneath it, so it is drawn over them.
  const blocks = [
    ...stack(jobs, node.cores, scale.horizon),
    ...stack(reserved, node.cores, scale.horizon),
  ];
  const tops = [...blocks.map((block) => block.top), ...plan.load.map(total)];
  const most = Math.max(node.cores, ...tops);
  /** @param {number} cores */
  const up = (cores) => Math.round(HEIGHT * (1 - cores / most));
  /** @param {(spot: Spot) => number} height */
  const area = (height) => {
    const points = plan.load.map((spot) => `${across(spot.at, scale)},${up(height(spot))}`);
    const last = plan.load.slice(-1).map((spot) => `${across(0, scale)},${up(height(spot))}`);
    const first = across(plan.load[0]?.at ?? 0, scale);
    return [`${first},${HEIGHT}`, ...points, ...last, `${across(0, scale)},${HEIGHT}`].join(" ");
  };
  const closures = plan.closures.map(([start = 0, end = 0]) =>
    svg(
      "rect",
      { "data-state": "closed", ...between(start, end, scale), height: HEIGHT },
      svg("title", {}, "Not on offer"),
    ),
  );
  const unseen =
    (plan.spans.length > 0 && plan.spans.length < MOST_SPANS
      ? plan.spans.length
      : (node.jobs ?? 0)) - blocks.length;
  return svg(
    "svg",
    {
      class: "timeline",
      width: scale.width,
      height: HEIGHT,
      role: "group",
      "aria-label": `Plan of ${node.node}`,
    },
    svg("polygon", { "data-state": "outside-load", points: area(total) }),
    svg("polygon", { "data-state": "own-load", points: area((spot) => spot.jobs) }),
    closures,
    blocks.map((block) => bar(block, scale, up)),
    svg("path", { class: "offer", d: `M0 ${up(node.cores)}H${scale.width}` }),
    svg("path", { class: "now", d: `M${across(0, scale)} 0V${HEIGHT}` }),
    unseen > 0 &&
      svg(
        "text",
        { class: "more", x: scale.width - 6, y: HEIGHT - 6 },
        `${count(unseen, "job")} not drawn`,
      ),
  );
}

/** @param {Spot} spot */
function total(spot) {
  return spot.jobs + spot.outside;
}

/**
 * @param {number} seconds from now
 * @param {Scale} scale
 */
function across(seconds, { width, horizon }) {
  const part =
    seconds < 0 ? NOW * Math.max(seconds / PAST, -1) : (1 - NOW) * Math.min(seconds / horizon, 1);
  return Math.round(width * (NOW + part));
}

/**
 * @param {number} start
 * @param {number} end
 * @param {Scale} scale
 */
function between(start, end, scale) {
  const x = across(start, scale);
  return { x, width: Math.max(across(end, scale) - x, 2) };
}

/**
 * Puts each span on the lowest cores that are free. One of unknown length runs off the edge.
 * @param {Span[]} spans
 * @param {number} offered
 * @param {number} horizon
 */
function stack(spans, offered, horizon) {
  /** @type {Block[]} */
  const blocks = [];
  for (const span of spans.toSorted((a, b) => (a.start ?? 0) - (b.start ?? 0))) {
    if (span.start == null || span.start >= horizon) continue;
    const { start } = span;
    const end = span.finish_p50 ?? Infinity;
    // A job starts when the one ahead of it ends on average, which is not just at its median.
    const others = blocks.filter(
      (other) => other.end > start + 0.3 * Math.min(other.end - other.start, start, horizon),
    );
    let base = 0;
    for (const other of others.sort((a, b) => a.base - b.base)) {
      if (other.base < base + span.cores - 1e-6) base = Math.max(base, other.top);
    }
    // One that has to share its cores is drawn on those that are left.
    const top =
      offered - base > span.cores / 5 ? Math.min(base + span.cores, offered) : base + span.cores;
    blocks.push({ span, start, end, base, top });
  }
  return blocks;
}

/**
 * @param {Block} block
 * @param {Scale} scale
 * @param {(cores: number) => number} up
 */
function bar({ span, start, end, base, top }, scale, up) {
  const y = up(top);
  const height = Math.max(up(base) - y, 1);
  const solid = between(start, end, scale);
  const name = span.name ?? span.job ?? "";
  const room = Math.floor((solid.width - 10) / 7);
  const due = span.due != null && span.due <= scale.horizon ? across(span.due, scale) : undefined;
  return svg(
    "a",
    { href: span.job && jobAddress(span.job), "data-state": span.kind },
    svg("title", {}, describe(span)),
    svg("rect", { class: "tail", ...between(start, span.finish_p90 ?? end, scale), y, height }),
    svg("rect", { ...solid, y, height }),
    due !== undefined &&
      svg("path", { "data-state": "due", d: `M${due - 4} ${y}h8l-4 7zm4 0v${height}` }),
    height >= 12 &&
      room > 3 &&
      svg(
        "text",
        { x: solid.x + 6, y: y + height / 2 + 4 },
        name.length > room ? `${name.slice(0, room - 1)}…` : name,
      ),
  );
}

/** @param {Span} span */
function describe(span) {
  const facts = [
    count(span.cores, "core"),
    span.start ? `starts in ${duration(span.start)}` : "has begun",
    span.finish_p50 == null
      ? "its length is unknown"
      : `ends in ${duration(span.finish_p50)}, 90% within ${duration(span.finish_p90)}`,
    span.due == null ? "no deadline" : `due in ${duration(span.due)}`,
  ];
  return `${span.name ?? span.job ?? "A job of another user or keeper"}: ${facts.join("; ")}`;
}
