// The frame of the dashboard: signing in, and the view that the address names.

/** @import { Status } from "./schema.d.ts" */
import { alertsView } from "./alerts.js";
import { get, hasToken, keepToken } from "./api.js";
import { confidenceView } from "./confidence.js";
import { h, show } from "./dom.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { poolView } from "./pool.js";
import { keepFresh } from "./refresh.js";
import { submitView } from "./submit.js";
import { usageView } from "./usage.js";
import { card } from "./widgets.js";

/** @type {Map<string, (signal: AbortSignal) => Node[]>} */
const VIEWS = new Map([
  ["Pool", poolView],
  ["Jobs", jobsView],
  ["Submit", submitView],
  ["Confidence", confidenceView],
  ["Usage", usageView],
  ["Alerts", alertsView],
]);

let visit = new AbortController();

function route() {
  visit.abort();
  visit = new AbortController();
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (token) {
    keepToken(token);
    history.replaceState(null, "", "#/pool");
  }
  if (!hasToken()) return signIn();

  const [, name, job, task] = location.hash.split("/");
  const title = [...VIEWS.keys()].find((title) => title.toLowerCase() === name) ?? "Pool";
  const view = VIEWS.get(title) ?? poolView;
  const content = title === "Jobs" && job ? jobView(visit.signal, job, task) : view(visit.signal);
  document.title = `${title} · sord`;
  document.body.replaceChildren(header(title, visit.signal), h("main", {}, content));
}

const caller = h("span", { class: "quiet" });

/**
 * @param {string} current
 * @param {AbortSignal} signal
 */
function header(current, signal) {
  const links = [...VIEWS.keys()].map((title) =>
    h(
      "a",
      { href: `#/${title.toLowerCase()}`, "aria-current": title === current && "page" },
      title,
    ),
  );
  keepFresh(signal, 30_000, async () => {
    /** @type {Status} */
    const { user, node, oversees } = await get(["status"]);
    show(caller, `${user} on ${node}`, oversees && ", seeing every user’s jobs");
  });
  return h("header", {}, h("h1", {}, "sord"), h("nav", {}, links), caller);
}

/** @param {string} [why] */
function signIn(why) {
  const token = h("input", {
    type: "password",
    required: true,
    "aria-label": "Token",
    placeholder: "sordapi1…",
  });
  const form = h("form", { class: "row" }, token, h("button", { class: "primary" }, "Sign in"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    keepToken(/sordapi1\w+/.exec(token.value)?.[0] ?? "none");
    route();
  });
  const how = h(
    "p",
    {},
    "Run ",
    h("code", {}, "sord ui"),
    " on this node and open the address that it prints, or paste a token.",
  );
  const trouble = h("p", { class: "trouble", role: "alert" }, why);
  document.title = "sord";
  document.body.replaceChildren(h("main", { class: "narrow" }, card("sord", trouble, how, form)));
}

addEventListener("hashchange", route);
addEventListener("unauthorised", () => {
  visit.abort();
  keepToken(null);
  signIn("That token is unknown here, or has expired, or was revoked.");
});
route();
