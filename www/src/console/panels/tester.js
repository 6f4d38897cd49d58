import { fill, h } from "../dom.js";
import { Log } from "../log.js";
import { badge, button, card, field, form, input, Notice, select } from "../widgets.js";
import { kindOf } from "./channels.js";
import { connectSocket, connectStream } from "./transports.js";

/** @import { Api } from "../api.js" */
/** @import { Tone } from "../widgets.js" */
/** @import { Client, Observer } from "./transports.js" */
/** @typedef {{ client: Client, socketId: string }} Connection */

/**
 * @param {Api} api
 * @param {string} key the app's public key
 * @returns {import("../main.js").Panel}
 */
export function testerPanel(api, key) {
  const log = new Log("Frames", "Connect to see every frame, in both directions.");
  const transport = select({ sse: "SSE", envelope: "SSE, envelope format", websocket: "WebSocket" });
  const toggle = h("button", { class: "primary" }, "Connect");
  const state = h("span", { role: "status" }, badge("Not connected"));
  const requests = requestCard(api);
  /** @type {Client | undefined} */
  let client;

  /** @type {(label: string, tone: Tone) => (title: string, body?: string) => void} */
  const logAs = (label, tone) => (title, body) => log.add({ time: new Date(), label, tone, title, body });

  /** @type {Observer} */
  const observer = {
    sent: logAs("↑ Sent", "accent"),
    received: logAs("↓ Received", "good"),
    greeted(socketId) {
      fill(state, badge("Connected", "good"));
      requests.use(client && { client, socketId });
    },
    closed(why) {
      logAs("Closed", "neutral")(why);
      use(undefined);
    },
  };

  /** @param {Client | undefined} next */
  function use(next) {
    client = next;
    requests.use(undefined);
    transport.disabled = Boolean(next);
    toggle.classList.toggle("primary", !next);
    fill(toggle, next ? "Disconnect" : "Connect");
    fill(state, badge(next ? "Connecting" : "Not connected"));
  }

  function connectOrClose() {
    if (client) client.close();
    else if (transport.value === "websocket") use(connectSocket(key, observer));
    else use(connectStream(key, observer, transport.value === "envelope"));
  }

  const connection = card("Connection", state, form(connectOrClose, field("Transport", transport), toggle));
  const clear = button("Clear", () => log.replace([]), "small");
  return {
    title: "Tester",
    summary: "Connect as a client would, and watch the wire.",
    element: h(
      "div",
      { class: "split" },
      h("div", { class: "stack" }, connection, requests.element),
      card("Frames", clear, log.element),
    ),
  };
}

/**
 * The form for what a connected client can ask. The bridge signs for it, in place of the app's auth endpoint.
 * @param {Api} api
 */
function requestCard(api) {
  const action = select({
    subscribe: "Subscribe",
    unsubscribe: "Unsubscribe",
    publish: "Client event",
    signin: "Sign in",
  });
  const channel = input({ required: true, placeholder: "orders" });
  const user = input({ required: true, value: "console" });
  const event = input({ required: true, value: "client-typing" });
  const data = h("textarea", { class: "mono", rows: 2, spellcheck: "false" }, "{}");
  const notice = new Notice();
  /** @type {Connection | undefined} */
  let connection;

  const joinsPresence = () => action.value === "subscribe" && kindOf(channel.value.trim()) === "presence";
  const parts = [
    { label: "Channel", control: channel, needed: () => action.value !== "signin" },
    { label: "User ID", control: user, needed: () => action.value === "signin" || joinsPresence() },
    { label: "Event", control: event, needed: () => action.value === "publish" },
    { label: "Data", control: data, needed: () => action.value === "publish" },
  ].map((part) => ({ ...part, element: field(part.label, part.control) }));

  function showNeeded() {
    for (const { control, element, needed } of parts) element.hidden = control.disabled = !needed();
  }

  async function send() {
    if (!connection) return;
    const { client, socketId } = connection;
    const name = channel.value.trim();
    const signed = async (/** @type {object} */ request) => {
      const { auth } = await api.call("POST", "authorize", { socket_id: socketId, ...request });
      return { ...request, auth };
    };
    if (action.value === "publish") return client.publish(name, event.value.trim(), data.value);
    if (action.value === "unsubscribe") return client.request("unsubscribe", { channel: name });
    if (action.value === "signin") {
      return client.request("signin", await signed({ user_data: JSON.stringify({ id: user.value }) }));
    }
    const request = {
      channel: name,
      channel_data: joinsPresence() ? JSON.stringify({ user_id: user.value }) : undefined,
    };
    return client.request("subscribe", ["public", "user"].includes(kindOf(name)) ? request : await signed(request));
  }

  const controls = h(
    "fieldset",
    { class: "stack", disabled: true, "aria-label": "Request", input: showNeeded },
    field("Action", action),
    ...parts.map((part) => part.element),
    h("button", { class: "primary" }, "Send"),
  );
  showNeeded();
  return {
    element: card(
      "Request",
      null,
      form(() => notice.report(send), controls, notice.element),
    ),
    /** @param {Connection | undefined} next */
    use(next) {
      connection = next;
      controls.disabled = !next;
    },
  };
}
