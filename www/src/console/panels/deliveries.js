// A log of delivery attempts, newest first. Webhook endpoints and Web Push have one each.
import { toggle } from "../actions.js";
import { h } from "../dom.js";
import { dateTime, number } from "../format.js";
import { paged, table } from "../lists.js";
import { badge, card, noted, timeOf } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Child } from "../dom.js" */
/** @import { Tone } from "../widgets.js" */

/**
 * @typedef {object} Attempt
 * @property {string} id the delivery's, which all its attempts share
 * @property {string} type
 * @property {number} events
 * @property {string} [device] of a push
 * @property {string} [user] of a push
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
 * @param {Api} api
 * @param {string} route of the log
 * @param {{ subject: (attempt: Attempt) => Child, action?: (attempt: Attempt) => Child }} cells
 */
export function deliveryLog(api, route, { subject, action }) {
  const rows = table(
    {
      Time: (/** @type {Attempt} */ { time }) => timeOf(time),
      Delivery: (attempt) => noted(subject(attempt), attempt.id),
      Outcome: ({ outcome, attempt, next_attempt_at: due }) =>
        noted(badge(...OUTCOMES[outcome]), `Attempt ${attempt}${due ? `, next ${dateTime(due)}` : ""}`),
      Reply: ({ status, error, response }) => noted(status ?? "None", response || error),
      Duration: ({ duration_ms: duration }) => h("span", { class: "short" }, `${number(duration)} ms`),
      ...(action && { Action: action }),
    },
    ({ id, device, attempt, time }) => `${id} ${device} ${attempt} ${time}`,
  );
  const pause = toggle("Pause");
  const failedOnly = toggle("Failed only", () => log.refresh());
  const log = paged(rows, {
    filter: () => ({ outcome: failedOnly.isOn() ? "failed" : "" }),
    async load(filter, before) {
      let page = await api.get(route, { ...filter, before, limit: PAGE });
      // The bridge searches only part of the log for each request.
      while (page.deliveries.length === 0 && page.next) {
        page = await api.get(route, { ...filter, before: page.next, limit: PAGE });
      }
      return { items: page.deliveries, next: page.next };
    },
    empty: () => (failedOnly.isOn() ? "No attempt in the log has failed." : "Nothing has been sent yet."),
  });

  return {
    element: card("Deliveries", h("div", { class: "row" }, failedOnly.element, pause.element), log.element),
    async refresh() {
      if (!pause.isOn()) await log.refresh();
    },
  };
}

/**
 * Reports a test delivery in words, as an error if it failed.
 * @param {string} name
 * @param {Attempt} attempt
 */
export function reportTest(name, { outcome, status, error, duration_ms: duration }) {
  if (outcome !== "delivered") throw new Error(`The ${name} failed: ${status ? `status ${status}` : error}.`);
  return `The ${name} was delivered: status ${status} in ${number(duration)} ms.`;
}
