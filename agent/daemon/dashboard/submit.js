// Describing a job while the pool bids on it, and taking a bid.

/** @import { Bids, Job } from "./schema.d.ts" */
import { post } from "./api.js";
import { h, show } from "./dom.js";
import { jobForm } from "./form.js";
import { count, number, percent, sentence, span } from "./format.js";
import { keepFresh } from "./refresh.js";
import { card, jobAddress, table } from "./widgets.js";

/** So many milliseconds after the last key, the pool is asked again. */
const TYPING = 250;
const MOST_ROWS = 12;

/**
 * The form is found again as it was left.
 * @type {ReturnType<typeof jobForm> | undefined}
 */
let kept;

/** @param {AbortSignal} signal */
export function submitView(signal) {
  const { element: form, request } = (kept ??= jobForm());
  const answers = h("div");
  const refusal = h("p", { class: "trouble", role: "alert" });
  const submit = h("button", { class: "primary" }, "Submit");
  const ending = h("div", { class: "whole" }, refusal, submit);
  form.append(ending);
  signal.addEventListener("abort", () => ending.remove());

  const bidding = keepFresh(signal, 3000, async () => {
    answers.classList.add("stale");
    const job = request();
    /** @type {Bids} */
    const bids = await post(["bids"], job);
    show(answers, bidTables(bids));
    const wouldWait = !job.deadline && bids.declined.some(({ reason }) => reason !== "requirement");
    show(
      submit,
      bids.bids.length > 0
        ? "Submit to the best bidder"
        : wouldWait
          ? "Submit, to wait for room"
          : "Submit",
    );
    answers.classList.remove("stale");
  });

  /** @param {string} [node] */
  async function take(node) {
    if (!form.reportValidity()) return;
    submit.disabled = answers.inert = true;
    try {
      /** @type {Job} */
      const job = await post(["jobs"], { ...request(), node });
      location.hash = jobAddress(job.id);
    } catch (error) {
      show(refusal, sentence(/** @type {Error} */ (error).message));
      submit.disabled = answers.inert = false;
      bidding.soon();
    }
  }

  let typing = 0;
  form.addEventListener(
    "input",
    () => {
      show(refusal);
      clearTimeout(typing);
      typing = setTimeout(bidding.soon, TYPING);
    },
    { signal },
  );
  form.addEventListener(
    "submit",
    (event) => {
      event.preventDefault();
      take();
    },
    { signal },
  );
  // Bids change places as they are refreshed, so the node is the one that was pressed on.
  /** @type {string | undefined} */
  let pressed;
  answers.addEventListener("pointerdown", ({ target }) => (pressed = bidderOf(target)));
  answers.addEventListener("click", ({ target, detail }) => {
    const node = detail > 0 ? pressed : bidderOf(target);
    if (node) take(node);
  });
  return [h("div", { class: "halves" }, card("Job", form), card("Bids", bidding.trouble, answers))];
}

/** @param {EventTarget | null} target */
function bidderOf(target) {
  return target instanceof HTMLButtonElement ? target.value : undefined;
}

/** @param {Bids} answers */
function bidTables({ bids, declined, earliest_finish }) {
  const nearest =
    earliest_finish == null
      ? ""
      : ` The nearest deadline that could be promised is in ${span(earliest_finish)}.`;
  const offers = table(bids.slice(0, MOST_ROWS), `No node bids.${nearest}`, [
    ["Bidder", (bid) => bid.node, "wide"],
    ["Confidence", (bid) => percent(bid.confidence), "number"],
    ["Finish", (bid) => span(bid.finish_p50), "number"],
    ["90% within", (bid) => span(bid.finish_p90), "number"],
    ["Marks", (bid) => number(bid.marks), "number"],
    ["Basis", (bid) => bid.basis],
    [
      "",
      (bid) =>
        bid.tasks == null
          ? h("button", { value: bid.node_id, "aria-label": `Take the bid of ${bid.node}` }, "Take")
          : count(bid.tasks, "task"),
    ],
  ]);
  const reasons = table(declined.slice(0, MOST_ROWS), "", [
    ["Declined", (answer) => answer.node],
    ["Why", (answer) => answer.detail],
  ]);
  const sum = `${count(bids.length, "bid")}, and ${number(declined.length)} declined.`;
  return [h("p", { class: "quiet" }, sum), offers, reasons];
}
