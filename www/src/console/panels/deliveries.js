import { h } from "../dom.js";
import { count, dateTime, number } from "../format.js";
import { badge, button, card, Notice, table } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Tone } from "../widgets.js" */

/**
 * @typedef {object} Attempt
 * @property {string} id the delivery's, which all its attempts share
 * @property {string} type
 * @property {number} events
 * @property {number} attempt
 * @property {string} time
 * @property {"delivered" | "retrying" | "failed"} outcome
 * @property {number | null} status
 * @property {string | null} error
 * @property {string} response the start of the receiver's reply
 * @property {number} duration_ms
 * @property {string | null} next_attempt_at
 */

const PAGE = 20;

/** @type {Record<Attempt["outcome"], [string, Tone]>} */
const OUTCOMES = { delivered: ["Delivered", "good"], retrying: ["Retrying", "warn"], failed: ["Failed", "bad"] };

/**
 * An endpoint's attempts, newest first, a page at a time.
 * @param {Api} api
 * @param {string} route the endpoint's
 */
export function deliveryLog(api, route) {
  const notice = new Notice();
  /** @type {string[]} The cursor of each page after the first, up to the one shown. */
  const trail = [];
  /** @type {string | null} */
  let next = null;

  const rows = table(
    {
      Time: (/** @type {Attempt} */ { time }) => h("time", { datetime: time }, dateTime(time)),
      Event: ({ type, events, id }) =>
        noted(h("code", {}, type, events > 1 && ` and ${count(events - 1, "other")}`), id),
      Outcome: ({ outcome, attempt, next_attempt_at: due }) =>
        noted(badge(...OUTCOMES[outcome]), `Attempt ${attempt}${due ? `, next ${dateTime(due)}` : ""}`),
      Reply: ({ status, error, response }) => noted(status ?? "None", response || error),
      Duration: ({ duration_ms: duration }) => h("span", { class: "short" }, `${number(duration)} ms`),
      Action: ({ id, type }) =>
        type !== "endpoint.ping" && button("Redeliver", () => notice.report(() => redeliver(id)), "small"),
    },
    ({ id, attempt, time }) => `${id} ${attempt} ${time}`,
    "Nothing has been sent to this endpoint yet.",
  );

  const newer = button("Newer", () => turn(() => trail.pop()), "small");
  const older = button("Older", () => turn(() => next && trail.push(next)), "small");
  const pager = h("div", { class: "pager row", hidden: true }, newer, older);

  /** @param {() => unknown} move */
  function turn(move) {
    notice.report(() => {
      move();
      return refresh();
    });
  }

  /** @param {string} id */
  async function redeliver(id) {
    await api.call("POST", `${route}/deliveries/${encodeURIComponent(id)}/redeliver`);
    return `Queued ${id}.`;
  }

  async function refresh() {
    const before = trail.at(-1);
    const query = new URLSearchParams({ limit: String(PAGE), ...(before && { before }) });
    const page = await api.call("GET", `${route}/deliveries?${query}`);
    if (before !== trail.at(-1)) return;
    next = page.next;
    rows.show(page.deliveries);
    // A button that is truly disabled would drop the keyboard's focus.
    newer.ariaDisabled = String(!before);
    older.ariaDisabled = String(!next);
    pager.hidden = !before && !next;
  }

  return { element: card("Deliveries", notice.element, rows.element, pager), refresh };
}

/**
 * @param {import("../dom.js").Child} value
 * @param {string | null} note
 */
function noted(value, note) {
  return h("div", {}, value, note && h("small", {}, note));
}
