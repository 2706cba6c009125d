// Keeping a part of the page up to date.

import { h, show } from "./dom.js";
import { sentence } from "./format.js";

/** A slow answer is asked for less often, so that no dashboard keeps a large pool busy. */
const REST_PER_SECOND_OF_WORK = 5;
const LONGEST_REST = 30_000;

/**
 * Runs `work` now, and again every so many milliseconds while the tab is in sight, until `signal`
 * aborts. Runs never overlap. `trouble` says why the last one failed, and `soon` asks for another.
 * @param {AbortSignal} signal
 * @param {number} interval
 * @param {() => Promise<void>} work
 */
export function keepFresh(signal, interval, work) {
  const trouble = h("p", { class: "trouble", role: "alert" });
  let rest = Promise.withResolvers();
  const soon = () => rest.resolve(undefined);
  document.addEventListener("visibilitychange", soon, { signal });

  const repeat = async () => {
    while (!signal.aborted) {
      rest = Promise.withResolvers();
      const began = performance.now();
      await work().then(
        () => show(trouble),
        (error) => show(trouble, sentence(error.message)),
      );
      const earned = (performance.now() - began) * REST_PER_SECOND_OF_WORK;
      const pause = Math.min(Math.max(interval, earned), LONGEST_REST);
      const timer = document.hidden ? undefined : setTimeout(soon, pause);
      await rest.promise;
      clearTimeout(timer);
    }
  };
  queueMicrotask(repeat);
  return { trouble, soon };
}
