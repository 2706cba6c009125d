// How this node's stated odds have held up, and what it has learned of applications.

/** @import { Apps, Stated } from "./schema.d.ts" */
import { get } from "./api.js";
import { h, show, svg } from "./dom.js";
import { bytes, count, number, percent, span } from "./format.js";
import { keepFresh } from "./refresh.js";
import { Pager, card, table } from "./widgets.js";

const SIDE = 300;

/** @param {AbortSignal} signal */
export function confidenceView(signal) {
  /** @type {Apps} */
  let learned = { apps: [], calibration: [] };
  const [record, profiles] = [h("div"), h("div")];
  const pager = new Pager("Application or user", 20, listApps);

  function listApps() {
    const { page } = pager.select(learned.apps, (app) => [app.name, app.user]);
    const drawn = table(page, "Nothing has been learned yet. Every run is measured.", [
      ["Application", (app) => h("bdi", {}, app.name), "wide"],
      ["User", (app) => app.user],
      ["Runs", (app) => number(app.runs), "number"],
      ["Next run", (app) => span(app.runtime_p50), "number"],
      ["90% within", (app) => span(app.runtime_p90), "number"],
      ["Kept to that", (app) => `${app.within_bound} of ${app.bounded}`, "number"],
      ["Peak memory", (app) => bytes(app.peak_memory), "number"],
    ]);
    show(profiles, drawn);
  }

  const { trouble } = keepFresh(signal, 5000, async () => {
    learned = await get(["apps"]);
    const bands = table(learned.calibration, "No job with stated odds has ended yet.", [
      ["Stated", (band) => percent(band.stated), "number"],
      ["Achieved", (band) => percent(band.met), "number"],
      ["Jobs", (band) => number(band.jobs), "number"],
    ]);
    show(record, chart(learned.calibration), bands);
    listApps();
  });
  const cards = [
    card("Stated against achieved", record),
    card("Applications", pager.element, profiles),
  ];
  return [trouble, h("div", { class: "beside" }, cards)];
}

/** @param {Stated[]} bands */
function chart(bands) {
  const grid = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    svg("path", { class: "grid", d: `M0 ${up(share)}H${SIDE}M${share * SIDE} 0V${SIDE}` }),
    svg("text", { x: -8, y: up(share) + 4, "text-anchor": "end" }, percent(share)),
    svg("text", { x: share * SIDE, y: SIDE + 18 }, percent(share)),
  ]);
  const drawing = svg(
    "svg",
    {
      class: "chart",
      viewBox: `-62 -14 ${SIDE + 86} ${SIDE + 58}`,
      role: "img",
      "aria-label": "Stated against achieved confidence",
    },
    grid,
    svg("path", { class: "diagonal", d: `M0 ${SIDE}L${SIDE} 0` }),
    svg("text", { x: SIDE / 2, y: SIDE + 38 }, "Confidence stated"),
    svg("text", { transform: `translate(-50 ${SIDE / 2}) rotate(-90)` }, "Deadlines met"),
    bands.map(point),
  );
  const how =
    "Odds that hold lie on the diagonal. A bar is the 95% interval, which few jobs make long.";
  return h("figure", {}, drawing, h("figcaption", { class: "quiet" }, how));
}

/** @param {number} share */
function up(share) {
  return (1 - share) * SIDE;
}

/**
 * With Wilson's interval.
 * @param {Stated} band
 */
function point({ stated, met, jobs }) {
  const weight = 1.96 ** 2 / jobs;
  const middle = (met + weight / 2) / (1 + weight);
  const reach = Math.sqrt(weight * (met * (1 - met) + weight / 4)) / (1 + weight);
  return svg(
    "g",
    { class: "point" },
    svg("title", {}, `Stated ${percent(stated)}, and met ${percent(met)} of ${count(jobs, "job")}`),
    svg("path", { d: `M${stated * SIDE} ${up(middle - reach)}V${up(middle + reach)}` }),
    svg("circle", { cx: stated * SIDE, cy: up(met), r: 5 }),
  );
}
