// The dialogs that change a webhook endpoint.
import { FieldError } from "../actions.js";
import { Unanswered } from "../api.js";
import { openDialog, showSecret } from "../dialog.js";
import { h } from "../dom.js";
import { formatNames, parseNames } from "../names.js";
import { field, input, select, textArea } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Endpoint } from "./webhooks.js" */

const BETWEEN_EVENTS = ",";
/** A bare comma is one of the few marks that a channel's name may hold. */
const BETWEEN_CHANNELS = ", ";
const EVENTS_HINT =
  "Such as member_added, user.*. Empty for all channel events. " +
  "Put a name that holds a comma in double quotes, on a line of its own.";

const OVERLAP_HINT = "While it lasts, deliveries are signed with it too. No earlier secret outlasts it.";
const LOST_ADDITION =
  "Cancel, and look at the list. If the endpoint is there, its secret was lost: rotate it to get another.";
const LOST_ROTATION =
  "If it was, the new secret is lost, and “Old secret” shows how long the receiver’s present one lasts. " +
  "Rotate again to get one that you can copy: the present one keeps that time, unless you choose a shorter.";

/**
 * @param {Api} api
 * @param {(endpoint: Endpoint) => void} created
 */
export async function createEndpoint(api, created) {
  const format = select({ envelope: "Envelope (Standard Webhooks)", pusher: "Pusher" });
  const { fields, read } = settings();
  let secret = "";

  async function action() {
    const definition = { ...read(), format: format.value };
    const endpoint = await api.call("POST", "webhooks", definition).catch(explainLoss(LOST_ADDITION));
    secret = endpoint.secret;
    created(endpoint);
    return "The endpoint is added.";
  }

  await openDialog({ title: "Add an endpoint", confirm: "Add", action }, ...fields, field("Format", format));
  if (secret) await showSigningSecret(secret);
}

/**
 * Sends only the fields that were changed, so that it undoes nobody else's edit.
 * @param {Api} api
 * @param {string} route
 * @param {Endpoint} endpoint
 */
export function editEndpoint(api, route, endpoint) {
  const { fields, read } = settings(endpoint);
  const before = new Map(Object.entries(read()).map(([name, value]) => [name, JSON.stringify(value)]));

  async function action() {
    const changes = Object.entries(read()).filter(([name, value]) => JSON.stringify(value) !== before.get(name));
    if (changes.length === 0) return "Nothing was changed.";
    await api.call("PATCH", route, Object.fromEntries(changes));
    return `Saved the endpoint’s ${new Intl.ListFormat("en").format(changes.map(([name]) => name))}.`;
  }

  return openDialog({ title: "Edit the endpoint", confirm: "Save", action }, ...fields);
}

/**
 * @param {Api} api
 * @param {string} route
 */
export async function rotateSecret(api, route) {
  const overlap = select({ 0: "Stops at once", 3600: "Lasts an hour", 86400: "Lasts a day", 604800: "Lasts a week" });
  overlap.value = "86400";
  let secret = "";

  async function action() {
    const request = { overlap_seconds: Number(overlap.value) };
    ({ secret } = await api.call("POST", `${route}/rotate`, request).catch(explainLoss(LOST_ROTATION)));
    return "The secret is rotated.";
  }

  const choice = field("The old secret", overlap, OVERLAP_HINT);
  await openDialog({ title: "Rotate the secret", confirm: "Rotate", action }, choice);
  if (secret) await showSigningSecret(secret);
}

/**
 * @param {Api} api
 * @param {string} route
 * @param {Endpoint} endpoint
 * @returns {Promise<boolean>} whether it was deleted
 */
export async function deleteEndpoint(api, route, { url }) {
  let deleted = false;

  async function action() {
    await api.call("DELETE", route);
    deleted = true;
    return `Deleted the endpoint ${url}.`;
  }

  await openDialog(
    { title: "Delete this endpoint?", confirm: "Delete endpoint", action },
    h("p", {}, "Nothing more is sent to ", h("code", {}, url), ". Its backlog and its log are deleted too."),
  );
  return deleted;
}

/** @param {string} secret */
function showSigningSecret(secret) {
  const hint = "Your receiver verifies deliveries with it. It is not shown again.";
  return showSecret({ title: "Copy the signing secret", secret, hint });
}

/**
 * The answer is the only copy of a new secret, so its loss needs more than the usual words.
 * @param {string} advice
 */
function explainLoss(advice) {
  return (/** @type {unknown} */ error) => {
    throw error instanceof Unanswered ? new Error(`${error.message} ${advice}`) : error;
  };
}

/** @param {Endpoint} [endpoint] */
function settings(endpoint) {
  const url = input({ type: "url", required: true, placeholder: "https://example.com/hooks", value: endpoint?.url });
  const description = input({ value: endpoint?.description });
  const events = textArea({}, formatNames(endpoint?.events ?? [], BETWEEN_EVENTS));
  const channels = textArea({}, formatNames(endpoint?.channels ?? [], BETWEEN_CHANNELS));
  const headers = textArea({ placeholder: endpoint?.header_names.map((name) => `${name}: (kept)`).join("\n") });
  const noHeaders = input({ type: "checkbox", change: () => (headers.disabled = noHeaders.checked) });

  function read() {
    if (!/^https?:\/\//i.test(url.value)) throw new FieldError(url, "The URL must start with https:// or http://.");
    return {
      url: url.value,
      description: description.value,
      events: parseNames(events.value, BETWEEN_EVENTS),
      channels: parseNames(channels.value, BETWEEN_CHANNELS),
      headers: noHeaders.checked ? {} : headersOf(headers),
    };
  }

  const fields = [
    field("URL", url),
    field("Description", description),
    field("Events", events, EVENTS_HINT),
    field("Channels", channels, "Such as orders, private-*. Empty for all channels."),
    field("Headers", headers, "Name: value, one a line. They are never shown again, and replace any earlier ones."),
    Boolean(endpoint?.header_names.length) && h("label", { class: "row" }, noHeaders, "Remove its headers"),
  ];
  return { fields, read };
}

/**
 * @param {HTMLTextAreaElement} control
 * @returns {Record<string, string> | undefined} nothing if none is given
 */
function headersOf(control) {
  const pairs = control.value.split("\n").flatMap((line, index) => {
    if (!line.trim()) return [];
    const [, name, value] = /^([^\s:]+):\s*(.*)$/.exec(line.trim()) ?? [];
    if (!name) throw new FieldError(control, `Line ${index + 1} of the headers must have the form Name: value.`);
    return [[name, value]];
  });
  return pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
}
