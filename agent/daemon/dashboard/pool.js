// The pool: its sums, the overlay as a map, and the nodes' plans.

/** @import { NodeSummary, Overlay, Plan } from "./schema.d.ts" */
import { get } from "./api.js";
import { h, show } from "./dom.js";
import { bytes, count, number, sentence } from "./format.js";
import { OverlayMap } from "./map.js";
import { keepFresh } from "./refresh.js";
import { TIMELINE_LEGEND, horizonOf, timeAxis, timeline } from "./timeline.js";
import { Pager, badge, card, choice, legend } from "./widgets.js";

const NODES_A_PAGE = 8;
const HORIZONS = {
  "Whole plan": "",
  "10 minutes": "600",
  "1 hour": "3600",
  "1 day": "86400",
  "1 week": "604800",
};

/** @param {AbortSignal} signal */
export function poolView(signal) {
  /** @type {Overlay} */
  let overlay = { nodes: [], links: [] };
  /** @type {Map<string, Plan | Error>} */
  const plans = new Map();
  const sums = h("dl", { class: "tiles" });
  const rows = h("div", { class: "plans" });
  const horizon = choice("How far ahead", HORIZONS);
  const pager = new Pager("Name, state or label", NODES_A_PAGE, lookAgain);
  const map = new OverlayMap((node) => {
    pager.search.value = node?.node_id.slice(0, 8) ?? "";
    lookAgain();
  });

  function lookAgain() {
    draw();
    planning.soon();
  }

  function draw() {
    const { matches, page } = pager.select(overlay.nodes, wordsOf);
    const known = page
      .map((node) => plans.get(node.node_id))
      .filter((plan) => plan && "spans" in plan);
    const scale = {
      width: Math.max(rows.clientWidth, 280),
      horizon: Number(horizon.value) || horizonOf(/** @type {Plan[]} */ (known)),
    };
    map.draw(overlay, new Set(matches));
    const drawn = page.map((node) => nodeRow(node, plans.get(node.node_id), scale));
    show(
      rows,
      drawn.length > 0
        ? [timeAxis(scale), ...drawn]
        : overlay.nodes.length > 0 && h("p", { class: "quiet" }, "No node matches."),
    );
    return page;
  }

  const counting = keepFresh(signal, 4000, async () => {
    overlay = await get(["overlay"]);
    show(sums, tiles(overlay.nodes));
    lookAgain();
  });
  const planning = keepFresh(signal, 2000, async () => {
    const asked = draw().filter((node) => node.jobs != null && node.cores > 0);
    const ask = asked.map(async ({ node_id }) => {
      plans.set(node_id, await get(["nodes", node_id, "plan"]).catch((error) => error));
      draw();
    });
    await Promise.all(ask);
  });
  horizon.addEventListener("change", draw);
  addEventListener("resize", draw, { signal });
  pager.element.append(horizon);

  const planCard = card("Plans", pager.element, rows, legend(TIMELINE_LEGEND));
  return [
    counting.trouble,
    sums,
    h("div", { class: "beside" }, card("Overlay", map.element), planCard),
  ];
}

/** @param {NodeSummary} node */
function labelsOf(node) {
  return Object.entries(node.labels).map((label) => label.join("="));
}

/** @param {NodeSummary} node */
function wordsOf(node) {
  return [node.node, node.node_id.slice(0, 8), node.state, node.role, ...labelsOf(node)];
}

/** @param {NodeSummary[]} nodes */
function tiles(nodes) {
  const present = nodes.filter((node) => node.jobs != null);
  const working = present.filter((node) => node.cores > 0);
  /** @param {(node: NodeSummary) => number} amount */
  const sum = (amount) => working.reduce((total, node) => total + amount(node), 0);
  const values = {
    "Nodes answering": `${number(present.length)} of ${number(nodes.length)}`,
    Cores: number(sum((node) => node.cores)),
    Memory: bytes(sum((node) => node.memory)),
    GPUs: number(sum((node) => node.gpus)),
    "Jobs in plans": number(sum((node) => node.jobs ?? 0)),
  };
  return Object.entries(values).map(([name, value]) =>
    h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value)),
  );
}

/**
 * @param {NodeSummary} node
 * @param {Plan | Error | undefined} plan
 * @param {import("./timeline.js").Scale} scale
 */
function nodeRow(node, plan, scale) {
  const offer = [count(node.cores, "core"), bytes(node.memory), `${number(node.marks)} marks`];
  const facts = [...(node.cores > 0 ? offer : ["only submits"]), ...labelsOf(node)];
  if (node.gpus > 0) facts.push(count(node.gpus, "GPU"));
  const title = [
    h("h3", {}, node.node),
    badge(node.state),
    h("span", { class: "quiet" }, facts.join(" · ")),
  ];
  const drawing =
    plan instanceof Error
      ? h("p", { class: "quiet" }, sentence(plan.message))
      : timeline(node, plan ?? { spans: [], closures: [], load: [] }, scale);
  return h(
    "article",
    { "aria-label": node.node },
    h("div", { class: "row" }, title),
    node.cores > 0 && node.jobs != null && drawing,
  );
}
