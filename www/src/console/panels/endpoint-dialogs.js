// The dialogs that change a webhook endpoint.
import { openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { commaList } from "../format.js";
import { field, input, select } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Endpoint } from "./webhooks.js" */

/**
 * @param {Api} api
 * @param {(endpoint: Endpoint) => void} created
 */
export function createEndpoint(api, created) {
  const format = select({ envelope: "Envelope (Standard Webhooks)", pusher: "Pusher" });
  const { fields, read } = settings();
  async function action() {
    const { secret, ...endpoint } = await api.call("POST", "webhooks", { ...read(), format: format.value });
    created(endpoint);
    showSecret(secret);
  }
  return openDialog({ title: "Add an endpoint", confirm: "Add", action }, ...fields, field("Format", format));
}

/**
 * @param {Api} api
 * @param {string} route
 * @param {Endpoint} endpoint
 */
export function editEndpoint(api, route, endpoint) {
  const { fields, read } = settings(endpoint);
  const action = () => api.call("PATCH", route, read());
  return openDialog({ title: "Edit the endpoint", confirm: "Save", action }, ...fields);
}

/**
 * @param {Api} api
 * @param {string} route
 */
export function rotateSecret(api, route) {
  const overlap = select({ 0: "Stops at once", 3600: "Lasts an hour", 86400: "Lasts a day", 604800: "Lasts a week" });
  overlap.value = "86400";
  async function action() {
    const { secret } = await api.call("POST", `${route}/rotate`, { overlap_seconds: Number(overlap.value) });
    showSecret(secret);
  }
  const choice = field("The old secret", overlap, "While it lasts, deliveries are signed with both.");
  return openDialog({ title: "Rotate the secret", confirm: "Rotate", action }, choice);
}

/**
 * @param {Api} api
 * @param {string} route
 * @param {Endpoint} endpoint
 */
export function deleteEndpoint(api, route, { url }) {
  return openDialog(
    { title: "Delete this endpoint?", confirm: "Delete endpoint", action: () => api.call("DELETE", route) },
    h("p", {}, "Nothing more is sent to ", h("code", {}, url), ". Its backlog and its log are deleted too."),
  );
}

/** @param {string} secret */
function showSecret(secret) {
  const value = input({ class: "mono", readonly: true, value: secret, focus: () => value.select() });
  openDialog(
    { title: "Copy the signing secret", confirm: "Done" },
    field("Secret", value, "Your receiver verifies deliveries with it. It is not shown again."),
  );
}

/** @param {Endpoint} [endpoint] */
function settings(endpoint) {
  const url = input({ type: "url", required: true, placeholder: "https://example.com/hooks", value: endpoint?.url });
  const description = input({ value: endpoint?.description });
  const events = input({ value: endpoint?.events.join(", ") });
  const channels = input({ value: endpoint?.channels.join(", ") });
  return {
    fields: [
      field("URL", url),
      field("Description", description),
      field("Events", events, "Such as member_added, user.*. Empty for all channel events."),
      field("Channels", channels, "Such as orders, private-*. Empty for all channels."),
    ],
    read: () => ({
      url: url.value,
      description: description.value,
      events: commaList(events.value),
      channels: commaList(channels.value),
    }),
  };
}
