// Shows whether the site still works: one ordinary request, over and over.
import { age, number } from "../console/format.js";

/** @import { Tone } from "../console/widgets.js" */
/** @typedef {{ state: "answered" | "waiting" | "failed", milliseconds: number }} Probe */

const INTERVAL_MS = 1000;

/**
 * Keeps one small request going while the tab is visible, and reports how it fares.
 * @param {string} url
 * @param {(probe: Probe) => void} report
 */
export function watchRequests(url, report) {
  /** @type {number | undefined} */
  let sent;

  async function probe() {
    if (document.hidden) return;
    if (sent !== undefined) {
      const milliseconds = performance.now() - sent;
      if (milliseconds > INTERVAL_MS / 2) report({ state: "waiting", milliseconds });
      return;
    }
    sent = performance.now();
    const answered = await fetch(url, { cache: "no-store" }).then(
      (response) => response.ok,
      () => false,
    );
    report({ state: answered ? "answered" : "failed", milliseconds: performance.now() - sent });
    sent = undefined;
  }

  probe();
  setInterval(probe, INTERVAL_MS);
  document.addEventListener("visibilitychange", probe);
}

/**
 * @param {Probe} probe
 * @returns {[value: string, note: string, tone: Tone]}
 */
export function describeProbe({ state, milliseconds }) {
  if (state === "answered") return ["Get through", `The last fetch took ${number(Math.ceil(milliseconds))} ms`, "good"];
  if (state === "waiting") return ["Blocked", `A fetch has been waiting for ${age(milliseconds)}`, "bad"];
  return ["Fail", "The last fetch got no answer", "bad"];
}
