import { button, form, setAvailable, submitButton } from "../actions.js";
import { TIMEOUT_MS, Unanswered } from "../api.js";
import { fill, h } from "../dom.js";
import { Log } from "../log.js";
import { channelIn, kindOf } from "../names.js";
import { badge, card, field, input, Notice, select, textArea } from "../widgets.js";
import { connectSocket, connectStream } from "./transports.js";

/** @import { Api } from "../api.js" */
/** @import { Tone } from "../widgets.js" */
/** @import { Client, Observer } from "./transports.js" */
/** @typedef {{ client: Client, socketId: string }} Connection */

/**
 * @param {Api} api
 * @returns {import("../main.js").Panel}
 */
export function testerPanel(api) {
  const log = new Log("Frames", "Connect to see every frame, in both directions.");
  const transport = select({ sse: "SSE", envelope: "SSE, envelope format", websocket: "WebSocket" });
  const submit = submitButton("Connect");
  const notice = new Notice();
  const state = h("span", {}, badge("Not connected"));
  const requests = requestCard(api);
  /** @type {Client | undefined} */
  let client;

  /** @type {(label: string, tone: Tone) => (title: string, body?: string) => void} */
  const logAs = (label, tone) => (title, body) => log.add({ time: new Date(), label, tone, title, body });

  /** @param {Connection} [connection] */
  function use(connection) {
    client = connection?.client;
    requests.use(connection);
    transport.disabled = Boolean(connection);
    submit.classList.toggle("primary", !connection);
    fill(submit, connection ? "Disconnect" : "Connect");
    fill(state, connection ? badge("Connected", "good") : badge("Not connected"));
  }

  /**
   * @param {string} key the app's public key
   * @returns {Promise<string>}
   */
  function connect(key) {
    return new Promise((resolve, reject) => {
      const late = setTimeout(() => {
        reject(new Unanswered("GET"));
        opening.close();
      }, TIMEOUT_MS);

      /** @type {Observer} */
      const observer = {
        sent: logAs("↑ Sent", "accent"),
        received: logAs("↓ Received", "good"),
        refused: logAs("↓ Refused", "bad"),
        greeted(socketId) {
          clearTimeout(late);
          use({ client: opening, socketId });
          resolve(`Connected as socket ${socketId}.`);
        },
        closed(why) {
          clearTimeout(late);
          logAs("Closed", "warn")(why);
          reject(new Error(`Could not connect. ${why}`));
          if (client !== opening) return;
          use();
          notice.say(`The connection closed. ${why}`, "bad");
        },
      };
      const envelope = transport.value === "envelope";
      const opening =
        transport.value === "websocket" ? connectSocket(key, observer) : connectStream(key, observer, envelope);
    });
  }

  async function connectOrClose() {
    const open = client;
    if (!open) return connect((await api.get("stats")).key);
    use();
    open.close();
    return "Disconnected.";
  }

  const controls = form({ submit, action: connectOrClose, notice }, field("Transport", transport), submit);
  const clear = button("Clear", () => log.replace([]), "small");
  return {
    title: "Tester",
    summary: "Connect as a client would, and watch the wire.",
    element: h(
      "div",
      { class: "split" },
      h("div", { class: "stack" }, card("Connection", state, controls), requests.element),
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
  const data = textArea({}, "{}");
  const submit = submitButton("Send");
  const notice = new Notice();
  /** @type {Connection | undefined} */
  let connection;

  const joinsPresence = () => action.value === "subscribe" && kindOf(channelIn(channel)) === "presence";
  const parts = [
    { label: "Channel", control: channel, needed: () => action.value !== "signin" },
    { label: "User ID", control: user, needed: () => action.value === "signin" || joinsPresence() },
    { label: "Event", control: event, needed: () => action.value === "publish" },
    { label: "Data", control: data, needed: () => action.value === "publish" },
  ].map((part) => ({ ...part, element: field(part.label, part.control) }));

  function showNeeded() {
    for (const { control, element, needed } of parts) {
      element.hidden = !needed();
      control.disabled = !needed();
    }
  }

  /** @param {Connection} open */
  async function send({ client, socketId }) {
    const name = channelIn(channel);
    const signed = async (/** @type {object} */ request) => {
      const { auth } = await api.call("POST", "authorize", { socket_id: socketId, ...request });
      return { ...request, auth };
    };
    switch (action.value) {
      case "publish":
        await client.publish(name, event.value, data.value);
        return `Sent “${event.value}” to ${name}.`;
      case "unsubscribe":
        await client.request("unsubscribe", { channel: name });
        return `Unsubscribed from ${name}.`;
      case "signin":
        await client.request("signin", await signed({ user_data: JSON.stringify({ id: user.value }) }));
        return `Signed in as “${user.value}”.`;
      default: {
        const member = joinsPresence() ? JSON.stringify({ user_id: user.value }) : undefined;
        const request = { channel: name, channel_data: member };
        await client.request("subscribe", ["public", "user"].includes(kindOf(name)) ? request : await signed(request));
        return `Subscribed to ${name}.`;
      }
    }
  }

  const controls = h(
    "fieldset",
    { class: "stack", "aria-label": "Request", input: showNeeded },
    field("Action", action),
    ...parts.map((part) => part.element),
  );

  /** @param {Connection} [next] */
  function use(next) {
    connection = next;
    controls.disabled = !next;
    setAvailable(submit, Boolean(next));
    notice.say("");
  }

  showNeeded();
  use();
  const content = form({ submit, action: () => connection && send(connection), notice }, controls, submit);
  return { element: card("Request", null, content), use };
}
