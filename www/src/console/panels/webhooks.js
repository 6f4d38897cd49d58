import { fill, h, keyedList } from "../dom.js";
import { count, dateTime, number } from "../format.js";
import { badge, button, card, choice, facts, Notice } from "../widgets.js";
import { deliveryLog } from "./deliveries.js";
import { createEndpoint, deleteEndpoint, editEndpoint, rotateSecret } from "./endpoint-dialogs.js";

/** @import { Api } from "../api.js" */
/** @import { Attempt } from "./deliveries.js" */

/**
 * @typedef {object} Endpoint
 * @property {string} id
 * @property {string} url
 * @property {"pusher" | "envelope"} format
 * @property {string[]} events
 * @property {string[]} channels
 * @property {string} description
 * @property {boolean} enabled
 * @property {"manual" | "gone" | "failing" | null} disabled_reason
 * @property {string | null} previous_secret_expires_at
 * @property {string | null} last_success_at
 * @property {number} backlog
 * @property {number} failed
 * @property {number} dropped
 * @property {number} consecutive_failures
 */

const DISABLED_BECAUSE = {
  manual: "It was switched off by hand.",
  gone: "The receiver answered 410 Gone.",
  failing: "Its deliveries kept failing.",
};

/**
 * @param {Api} api
 * @returns {import("../main.js").Panel}
 */
export function webhooksPanel(api) {
  const list = h("ul", { class: "choices" });
  const none = h(
    "p",
    { class: "empty", hidden: true },
    "No endpoints yet. Add one to have events sent to your server.",
  );
  const details = h("div");
  /** @type {Endpoint[]} */
  let endpoints = [];
  /** @type {ReturnType<typeof endpointView> | undefined} */
  let view;

  /** @type {(rows: { endpoint: Endpoint, pressed: boolean }[]) => void} */
  const showRows = keyedList(
    list,
    (row) => row.endpoint.id,
    ({ endpoint, pressed }) => {
      const name = h("span", {}, h("code", {}, endpoint.url), h("small", {}, endpoint.description));
      return choice(pressed, () => draw(endpoint.id), name, healthOf(endpoint));
    },
  );

  /** @param {string} [wanted] */
  function draw(wanted = view?.id) {
    const chosen = endpoints.find(({ id }) => id === wanted) ?? endpoints.at(0);
    if (chosen?.id !== view?.id) {
      view = chosen && endpointView(api, chosen, refresh);
      details.replaceChildren(view?.element ?? "");
    }
    if (chosen) view?.show(chosen);
    none.hidden = Boolean(chosen);
    showRows(endpoints.map((endpoint) => ({ endpoint, pressed: endpoint === chosen })));
  }

  async function refresh() {
    ({ endpoints } = await api.call("GET", "webhooks"));
    draw();
    await view?.refresh();
  }

  function add() {
    createEndpoint(api, (endpoint) => {
      endpoints = [...endpoints.filter(({ id }) => id !== endpoint.id), endpoint];
      draw(endpoint.id);
    });
  }

  return {
    title: "Webhooks",
    summary: "Where the bridge sends events, and how each delivery went.",
    element: h(
      "div",
      { class: "stack" },
      card("Endpoints", button("Add endpoint", add, "primary"), list, none),
      details,
    ),
    refresh,
  };
}

/**
 * One endpoint's settings, actions and delivery log.
 * @param {Api} api
 * @param {Endpoint} endpoint
 * @param {() => Promise<void>} reload
 */
function endpointView(api, endpoint, reload) {
  const route = `webhooks/${encodeURIComponent(endpoint.id)}`;
  const summary = h("dl", { class: "facts" });
  const notice = new Notice();
  const deliveries = deliveryLog(api, route);

  /** @type {(label: string, run: () => Promise<string | void>, kind?: string) => HTMLButtonElement} */
  const action = (label, run, kind) => button(label, () => notice.report(() => run().finally(reload)), kind);

  async function ping() {
    notice.say("Waiting for the receiver…");
    /** @type {Attempt} */
    const { outcome, status, error, duration_ms: duration } = await api.call("POST", `${route}/test`);
    if (outcome !== "delivered") throw new Error(`The ping failed: ${status ? `status ${status}` : error}.`);
    return `The ping was delivered: status ${status} in ${number(duration)} ms.`;
  }

  async function switchOver() {
    const { enabled } = await api.call("PATCH", route, { enabled: !endpoint.enabled });
    return `The endpoint is ${enabled ? "enabled" : "disabled"}.`;
  }

  async function redeliverFailed() {
    const { queued } = await api.call("POST", `${route}/redeliver`);
    return `Queued ${count(queued, "delivery", "deliveries")}.`;
  }

  const toggle = action("Disable", switchOver);
  const retry = action("Redeliver failed", redeliverFailed);
  const actions = h(
    "div",
    { class: "row" },
    action("Send test ping", ping),
    retry,
    toggle,
    action("Edit", () => editEndpoint(api, route, endpoint)),
    action("Rotate secret", () => rotateSecret(api, route)),
    action("Delete", () => deleteEndpoint(api, route, endpoint), "danger"),
  );
  const body = h("div", { class: "stack padded" }, summary, actions, notice.element);
  const settings = card("Settings", h("code", { class: "muted" }, endpoint.id), body);

  return {
    id: endpoint.id,
    element: h("div", { class: "stack" }, settings, deliveries.element),
    refresh: deliveries.refresh,
    /** @param {Endpoint} latest */
    show(latest) {
      endpoint = latest;
      fill(summary, ...describe(endpoint));
      fill(toggle, endpoint.enabled ? "Disable" : "Enable");
      toggle.classList.toggle("primary", !endpoint.enabled);
      retry.hidden = endpoint.failed === 0;
    },
  };
}

/** @param {Endpoint} endpoint */
function healthOf({ enabled, consecutive_failures: failures }) {
  if (!enabled) return badge("Disabled", "bad");
  return failures > 0 ? badge("Failing", "warn") : badge("Enabled", "good");
}

/** @param {Endpoint} endpoint */
function describe(endpoint) {
  const { disabled_reason: cause, last_success_at: success, previous_secret_expires_at: expiry } = endpoint;
  return facts({
    Disabled: cause && DISABLED_BECAUSE[cause],
    Format: endpoint.format,
    Events: endpoint.events.join(", "),
    Channels: endpoint.channels.join(", ") || "All",
    Backlog: `${count(endpoint.backlog, "event")} waiting, ${number(endpoint.failed)} out of retries`,
    Dropped: endpoint.dropped > 0 && badge(`${count(endpoint.dropped, "event")}: the backlog was full`, "bad"),
    "Last success": success ? dateTime(success) : "Never",
    "Old secret": expiry && `Valid until ${dateTime(expiry)}`,
  });
}
