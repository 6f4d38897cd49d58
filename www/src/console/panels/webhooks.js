import { actionButton, button, setAvailable } from "../actions.js";
import { isRefused } from "../api.js";
import { fill, h } from "../dom.js";
import { count, dateTime, number } from "../format.js";
import { choices } from "../lists.js";
import { badge, card, facts, names } from "../widgets.js";
import { deliveryLog, reportTest } from "./deliveries.js";
import { createEndpoint, deleteEndpoint, editEndpoint, rotateSecret } from "./endpoint-dialogs.js";

/** @import { Api } from "../api.js" */

/**
 * @typedef {object} Endpoint
 * @property {string} id
 * @property {string} url
 * @property {"pusher" | "envelope"} format
 * @property {string[]} events
 * @property {string[]} channels
 * @property {string[]} header_names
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
  manual: "Disabled by hand",
  gone: "Disabled: the receiver answered 410 Gone",
  failing: "Disabled: its deliveries kept failing",
};

/**
 * Whether an endpoint needs an operator's attention.
 * @param {Endpoint} endpoint
 */
export function isFailing({ enabled, disabled_reason: cause, consecutive_failures: failures, failed }) {
  return enabled ? failures > 0 || failed > 0 : cause !== "manual";
}

/**
 * @param {Api} api
 * @returns {import("../main.js").Panel}
 */
export function webhooksPanel(api) {
  const list = choices((/** @type {Endpoint & { chosen: boolean }} */ { id }) => id, rowOf, choose);
  const details = h("div");
  const add = button("Add endpoint", () => createEndpoint(api, added), "primary");
  /** @type {Endpoint[]} */
  let endpoints = [];
  /** Once set, only the user changes it: the buttons must never come to act on another endpoint by themselves. */
  let chosenId = "";
  /** @type {ReturnType<typeof endpointView> | undefined} */
  let view;
  /** Counts changes and readings, so that an older list is not drawn over a newer. */
  let version = 0;
  /** Counts the user's own additions and deletions, which the list shows even under the pointer. */
  let ownChanges = 0;

  function draw() {
    chosenId ||= (endpoints.find(isFailing) ?? endpoints.at(0))?.id ?? "";
    const chosen = endpoints.find(({ id }) => id === chosenId);
    if (chosen?.id !== view?.id) {
      view = chosen && endpointView(api, chosen, { changed: refresh, deleted });
      details.replaceChildren(view?.element ?? h("p", { class: "card empty" }, "That endpoint has been deleted."));
    }
    if (chosen) view?.show(chosen);
    const rows = endpoints.map((endpoint) => ({ ...endpoint, chosen: endpoint === chosen }));
    list.show(rows, {
      query: String(ownChanges),
      empty: "No endpoints yet. Add one to have events sent to your server.",
    });
  }

  /** @param {string} id */
  function choose(id) {
    chosenId = id;
    draw();
  }

  /** @param {Endpoint} endpoint */
  function added(endpoint) {
    version += 1;
    ownChanges += 1;
    endpoints = [...endpoints.filter(({ id }) => id !== endpoint.id), endpoint];
    choose(endpoint.id);
  }

  function deleted() {
    version += 1;
    ownChanges += 1;
    endpoints = endpoints.filter(({ id }) => id !== chosenId);
    draw();
    add.focus();
  }

  async function refresh() {
    const reading = ++version;
    const answer = await api.get("webhooks");
    if (reading !== version) return;
    endpoints = answer.endpoints;
    draw();
    await view?.refresh().catch((error) => {
      // It was deleted between the two requests, which the next list will show.
      if (!isRefused(error, 404)) throw error;
    });
  }

  return {
    title: "Webhooks",
    summary: "Where the bridge sends events, and how each delivery went.",
    element: h("div", { class: "stack" }, card("Endpoints", add, list.element), details),
    refresh,
  };
}

/**
 * One endpoint's actions, settings and delivery log.
 * @param {Api} api
 * @param {Endpoint} endpoint
 * @param {{ changed: () => Promise<void>, deleted: () => void }} panel
 */
function endpointView(api, endpoint, panel) {
  const route = `webhooks/${encodeURIComponent(endpoint.id)}`;
  const summary = h("dl", { class: "facts" });
  const deliveries = deliveryLog(api, `${route}/deliveries`, {
    subject: ({ type, events }) => h("code", {}, type, events > 1 && ` and ${count(events - 1, "other")}`),
    action: ({ id, type }) => type !== "endpoint.ping" && actionButton("Redeliver", () => redeliver(id), "small"),
  });

  async function ping() {
    return reportTest("ping", await api.call("POST", `${route}/test`));
  }

  /** @param {string} id */
  async function redeliver(id) {
    await api.call("POST", `${route}/deliveries/${encodeURIComponent(id)}/redeliver`);
    return `Queued ${id}.${heldBack()}`;
  }

  async function redeliverFailed() {
    const { queued } = await api.call("POST", `${route}/redeliver`);
    return `Queued ${count(queued, "delivery", "deliveries")}.${heldBack()}`;
  }

  function heldBack() {
    return endpoint.enabled ? "" : " Nothing is sent until the endpoint is enabled.";
  }

  async function switchOver() {
    show(await api.call("PATCH", route, { enabled: !endpoint.enabled }));
    // This supersedes a reading that was under way. The panel's own loop reports any failure.
    panel.changed().catch(() => {});
    return `The endpoint is ${endpoint.enabled ? "enabled" : "disabled"}.`;
  }

  async function remove() {
    if (await deleteEndpoint(api, route, endpoint)) panel.deleted();
  }

  /** @param {Endpoint} latest */
  function show(latest) {
    endpoint = latest;
    fill(summary, ...describe(endpoint));
    fill(onOff, endpoint.enabled ? "Disable" : "Enable");
    onOff.classList.toggle("primary", !endpoint.enabled);
    setAvailable(retry, endpoint.failed > 0);
  }

  const onOff = actionButton("Disable", switchOver, "fixed");
  const retry = actionButton("Redeliver failed", redeliverFailed);
  const actions = h(
    "div",
    { class: "toolbar row" },
    actionButton("Send test ping", ping),
    retry,
    onOff,
    button("Edit", () => editEndpoint(api, route, endpoint)),
    button("Rotate secret", () => rotateSecret(api, route)),
    button("Delete", remove, "danger"),
  );
  const id = h("code", { class: "muted" }, endpoint.id);
  const settings = card("Settings", id, actions, h("div", { class: "padded" }, summary));
  return {
    id: endpoint.id,
    element: h("div", { class: "stack" }, settings, deliveries.element),
    refresh: deliveries.refresh,
    show,
  };
}

/** @param {Endpoint} endpoint */
function rowOf(endpoint) {
  return [h("span", {}, h("code", {}, endpoint.url), h("small", {}, endpoint.description)), healthOf(endpoint)];
}

/** @param {Endpoint} endpoint */
function healthOf({ enabled, consecutive_failures: failures, failed }) {
  if (!enabled) return badge("Disabled", "bad");
  if (failed > 0) return badge(`${number(failed)} failed`, "bad");
  return failures > 0 ? badge("Failing", "warn") : badge("Enabled", "good");
}

/**
 * Every line is always there, so that the log below stays where it is.
 * @param {Endpoint} endpoint
 */
function describe(endpoint) {
  const { disabled_reason: cause, last_success_at: success, previous_secret_expires_at: expiry, dropped } = endpoint;
  return facts({
    State: cause ? DISABLED_BECAUSE[cause] : "Enabled",
    Format: endpoint.format,
    Events: names(endpoint.events) || "All channel events",
    Channels: names(endpoint.channels) || "All",
    Headers: names(endpoint.header_names) || "None of your own",
    Backlog: `${count(endpoint.backlog, "event")} waiting, ${number(endpoint.failed)} out of retries`,
    Dropped: dropped > 0 ? badge(`${count(dropped, "event")}: the backlog was full`, "bad") : "Nothing",
    "Last success": success ? dateTime(success) : "Never",
    "Old secret": expiry ? `Valid until ${dateTime(expiry)}` : "None",
  });
}
