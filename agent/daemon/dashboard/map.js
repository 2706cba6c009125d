// The overlay as a map. A large one shows names and links only for the node that is pointed at.

/** @import { Link, NodeSummary, Overlay } from "./schema.d.ts" */
import { h, show, svg } from "./dom.js";
import { count } from "./format.js";
import { layOut } from "./layout.js";
import { legend } from "./widgets.js";

const SIDE = 400;
const MOST_NAMED = 16;
const LONGEST_NAME = 14;
/** @type {[string, string][]} */
const LEGEND = [
  ["idle", "idle"],
  ["busy", "busy"],
  ["draining", "draining or on battery"],
  ["unreachable", "not answering"],
  ["near", "near link"],
  ["far", "far link"],
];

export class OverlayMap {
  /** @type {Overlay} */
  #overlay = { nodes: [], links: [] };
  /** The ids for which the points were laid out. They stay put until the pool changes. */
  #laidOut = "";
  /** @type {import("./layout.js").Point[]} */
  #points = [];
  /** @type {number | undefined} */
  #chosen;
  #links = svg("g", { class: "links" });
  #nodes = svg("g");
  #spokes = svg("g", { class: "spokes" });
  #caption = h("figcaption", { class: "quiet" });

  /** @param {(node: NodeSummary | undefined) => void} onChoice */
  constructor(onChoice) {
    const drawing = svg("svg", {
      class: "map",
      viewBox: `0 0 ${SIDE} ${SIDE}`,
      role: "img",
      "aria-label": "Map of the overlay",
    });
    drawing.append(this.#links, this.#nodes, this.#spokes);
    drawing.addEventListener("pointerover", (event) => this.#focus(indexAt(event) ?? this.#chosen));
    drawing.addEventListener("pointerleave", () => this.#focus(this.#chosen));
    drawing.addEventListener("click", (event) =>
      onChoice(this.#overlay.nodes[indexAt(event) ?? -1]),
    );
    this.element = h("figure", {}, drawing, this.#caption, legend(LEGEND));
  }

  /**
   * @param {Overlay} overlay
   * @param {Set<NodeSummary>} matches the nodes that are not dimmed
   */
  draw(overlay, matches) {
    const { nodes, links } = overlay;
    const ids = nodes.map((node) => node.node_id).join();
    this.#overlay = overlay;
    if (ids !== this.#laidOut) {
      this.#points = layOut(nodes.length, links, this.#isSmall ? "ring" : "grid");
      this.#laidOut = ids;
    }
    this.#chosen = matches.size === 1 ? nodes.findIndex((node) => matches.has(node)) : undefined;
    show(
      this.#nodes,
      nodes.map((node, index) => this.#dot(node, index, !matches.has(node))),
    );
    this.#focus(indexOf(this.#nodes.querySelector(":scope > :hover")) ?? this.#chosen);
  }

  get #isSmall() {
    return this.#overlay.nodes.length <= MOST_NAMED;
  }

  /** @param {number} index */
  #place(index) {
    const { x, y } = this.#points[index] ?? { x: 0, y: 0 };
    return `${(x * SIDE).toFixed(1)} ${(y * SIDE).toFixed(1)}`;
  }

  /**
   * @param {NodeSummary} node
   * @param {number} index
   * @param {boolean} isDimmed
   */
  #dot(node, index, isDimmed) {
    const radius = Math.min(13, (0.4 * SIDE) / Math.ceil(Math.sqrt(this.#points.length)));
    const name =
      node.node.length > LONGEST_NAME ? `${node.node.slice(0, LONGEST_NAME - 1)}…` : node.node;
    const isAbove = (this.#points[index]?.y ?? 0) < 0.45;
    return svg(
      "g",
      {
        "data-index": index,
        "data-state": node.state,
        class: isDimmed && "dimmed",
        transform: `translate(${this.#place(index)})`,
      },
      svg("circle", { r: radius.toFixed(1) }),
      this.#isSmall && svg("text", { y: isAbove ? -20 : 29 }, name),
    );
  }

  /** @param {number | undefined} index */
  #focus(index) {
    const { nodes, links } = this.#overlay;
    const node = nodes[index ?? -1];
    const own = links.filter((link) => link.from === index || link.to === index);

    /** @param {Link} link */
    const line = (link) => `M${this.#place(link.from)}L${this.#place(link.to)}`;
    /** @param {Link[]} drawn */
    const paths = (drawn) =>
      [false, true].map((near) =>
        svg("path", {
          "data-state": near ? "near" : "far",
          d: drawn
            .filter((link) => link.near === near)
            .map(line)
            .join(""),
        }),
      );
    show(this.#links, this.#isSmall && paths(links));
    show(this.#spokes, paths(own));
    show(
      this.#caption,
      node
        ? `${node.node} is ${node.state}, with ${count(own.length, "neighbour")}.`
        : `${count(links.length, "link")}. Point at a node for its own, or click for its plan.`,
    );
  }
}

/** @param {Event} event */
function indexAt(event) {
  return indexOf(event.target instanceof Element ? event.target.closest("[data-index]") : null);
}

/** @param {Element | null} dot */
function indexOf(dot) {
  return dot ? Number(dot.getAttribute("data-index")) : undefined;
}
