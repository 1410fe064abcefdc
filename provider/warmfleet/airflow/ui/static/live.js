// Keeps a view up to date: read it, wait for the change feed, read it again.

import { get } from "./api.js";

const SHORTEST_PAUSE_MS = 700;
const PAUSE_AFTER_FAILURE_MS = 3000;
// A slow API server is asked less often.
const PAUSE_PER_READ = 4;
const LONGEST_PAUSE_MS = 5000;

let interrupt = new AbortController();

/** Read again at once, as after an action. */
export function refreshNow() {
  interrupt.abort();
}

// A browser has only six connections to Airflow, so a hidden tab must not hold one with a long poll.
document.addEventListener("visibilitychange", refreshNow);

/**
 * Show a view's data again after every change, until the signal `left` aborts.
 *
 * `view.read(signal)` gives the data, and `view.feed` is the query of the long poll. The feed's `wait` bounds the age of
 * data that changes without notice, such as samples and countdowns. A view that is costly to read sets `pauseMs`, the
 * least time between two reads.
 */
export async function keepFresh(view, left, show) {
  let cursor;
  left.addEventListener("abort", refreshNow);
  while (!left.aborted) {
    interrupt = new AbortController();
    const { signal } = interrupt;
    const began = performance.now();
    try {
      const data = await view.read(left);
      if (left.aborted) return;
      show({ data, error: null });
      if (document.hidden) await pause(Infinity, signal);
      const earned = PAUSE_PER_READ * (performance.now() - began);
      await pause(view.pauseMs ?? Math.min(LONGEST_PAUSE_MS, Math.max(SHORTEST_PAUSE_MS, earned)), signal);
      ({ cursor } = await get("changes", { ...view.feed, after: cursor }, signal));
    } catch (error) {
      if (error.name === "AbortError" || left.aborted) continue;
      if (error.status === undefined) console.error(error);
      show({ error });
      await pause(document.hidden ? Infinity : PAUSE_AFTER_FAILURE_MS, signal);
    }
  }
}

function pause(milliseconds, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    signal.addEventListener("abort", resolve);
    if (milliseconds < Infinity) setTimeout(resolve, milliseconds);
  });
}
