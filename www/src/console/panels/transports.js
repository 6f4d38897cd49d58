// The tester's two clients. Each reports every frame as it was on the wire, and takes the same requests.
import { BRIDGE, socketUrl } from "../api.js";
import { reason } from "../format.js";
import { blocks, fieldOf } from "../sse.js";

/**
 * @typedef {object} Observer
 * @property {(title: string, text: string) => void} sent
 * @property {(title: string, text: string) => void} received
 * @property {(socketId: string) => void} greeted
 * @property {(why: string) => void} closed called once
 */

/**
 * @typedef {object} Client
 * @property {(action: "subscribe" | "unsubscribe" | "signin", data: object) => Promise<void> | void} request
 * @property {(channel: string, event: string, data: string) => Promise<void> | void} publish
 * @property {() => void} close
 */

const GREETING = "pusher:connection_established";

/**
 * @param {string} key
 * @param {Observer} observer
 * @returns {Client}
 */
export function connectSocket(key, observer) {
  const socket = new WebSocket(socketUrl(key));
  observer.sent("Upgrade to WebSocket", socket.url);
  socket.addEventListener("message", ({ data: text }) => {
    const { event, data } = JSON.parse(text);
    observer.received(event, text);
    if (event === GREETING) observer.greeted(JSON.parse(data).socket_id);
    if (event === "pusher:ping") send({ event: "pusher:pong", data: {} });
  });
  socket.addEventListener("close", (close) => observer.closed(`Code ${close.code} ${close.reason}`.trim()));

  /** @param {{ event: string, channel?: string, data: unknown }} frame */
  function send(frame) {
    const text = JSON.stringify(frame);
    socket.send(text);
    observer.sent(frame.event, text);
  }

  return {
    request: (action, data) => send({ event: `pusher:${action}`, data }),
    publish: (channel, event, data) => send({ event, channel, data }),
    close: () => socket.close(1000),
  };
}

/**
 * @param {string} key
 * @param {Observer} observer
 * @param {boolean} envelope
 * @returns {Client}
 */
export function connectStream(key, observer, envelope) {
  const base = new URL(`app/${encodeURIComponent(key)}/`, BRIDGE);
  const closing = new AbortController();
  let token = "";

  async function read() {
    const url = new URL(envelope ? "sse?format=envelope" : "sse", base);
    observer.sent("GET sse", url.href);
    const response = await fetch(url, { headers: { accept: "text/event-stream" }, signal: closing.signal });
    observer.received(`Status ${response.status}`, response.ok ? "" : await response.text());
    if (!response.ok) return "The stream was refused";
    for await (const block of blocks(response)) {
      const { event, data } = eventOf(block, envelope);
      observer.received(event, block);
      if (event !== GREETING) continue;
      const greeting = JSON.parse(data);
      token = greeting.token;
      observer.greeted(greeting.socket_id);
    }
    return "The bridge ended the stream";
  }

  /**
   * @param {string} route
   * @param {object} data
   */
  async function post(route, data) {
    const body = JSON.stringify({ token, ...data });
    observer.sent(`POST ${route}`, body);
    const headers = { "content-type": "application/json" };
    const response = await fetch(new URL(route, base), { method: "POST", headers, body });
    observer.received(`Status ${response.status}`, await response.text());
  }

  read().then(observer.closed, (error) => observer.closed(closing.signal.aborted ? "By the tester" : reason(error)));
  return {
    request: post,
    publish: (channel, event, data) => post("publish", { channel, event, data }),
    close: () => closing.abort(),
  };
}

/**
 * @param {string} block
 * @param {boolean} envelope
 * @returns {{ event: string, data: string }}
 */
function eventOf(block, envelope) {
  const data = fieldOf(block, "data");
  if (data === undefined) return { event: block.startsWith(":") ? "Heartbeat" : "No event", data: "" };
  return envelope ? JSON.parse(data) : { event: fieldOf(block, "event") ?? "message", data };
}
