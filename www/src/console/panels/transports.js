// The tester's two clients. Each reports every frame, and takes the same requests.
import { failureOf, Refused, request, ROOT, socketUrl, TIMEOUT_MS, Unanswered } from "../api.js";
import { reason } from "../format.js";
import { GREETING, readEvents } from "../sse.js";

/** @import { EventSourceMessage as Message } from "eventsource-parser" */

/**
 * @typedef {object} Observer
 * @property {(title: string, text: string) => void} sent
 * @property {(title: string, text: string) => void} received
 * @property {(title: string, text: string) => void} refused like `received`, for an error
 * @property {(socketId: string) => void} greeted
 * @property {(why: string) => void} closed called once
 */

/**
 * @typedef {object} Client its requests settle with the bridge's answer
 * @property {(action: "subscribe" | "unsubscribe" | "signin", data: object) => Promise<void>} request
 * @property {(channel: string, event: string, data: string) => Promise<void>} publish
 * @property {() => void} close
 */

const ERRORS = ["pusher:error", "pusher:subscription_error"];

/** @type {Record<string, string | undefined>} */
const ACKNOWLEDGEMENTS = {
  "pusher:subscribe": "pusher_internal:subscription_succeeded",
  "pusher:signin": "pusher:signin_success",
};

/**
 * @param {string} key
 * @param {Observer} observer
 * @returns {Client}
 */
export function connectSocket(key, observer) {
  const socket = new WebSocket(socketUrl(key));
  /** @type {{ event: string, resolve: () => void, reject: (error: Error) => void } | undefined} */
  let awaited;

  observer.sent("Upgrade to WebSocket", socket.url);
  socket.addEventListener("message", ({ data: text }) => {
    const { event, data } = JSON.parse(text);
    if (ERRORS.includes(event)) {
      observer.refused(event, text);
      awaited?.reject(new Refused(400, messageOf(data)));
      return;
    }
    observer.received(event, text);
    if (event === awaited?.event) awaited?.resolve();
    if (event === GREETING) observer.greeted(JSON.parse(data).socket_id);
    if (event === "pusher:ping") send({ event: "pusher:pong", data: {} });
  });
  socket.addEventListener("close", (close) => {
    const why = `Code ${close.code} ${close.reason}`.trim();
    awaited?.reject(new Error(`The connection closed. ${why}.`));
    observer.closed(why);
  });

  /** @param {{ event: string, channel?: string, data: unknown }} frame */
  function send(frame) {
    const text = JSON.stringify(frame);
    socket.send(text);
    observer.sent(frame.event, text);
  }

  /**
   * The protocol does not acknowledge every frame. A ping follows those, since any error comes before its pong.
   * @param {Parameters<typeof send>[0]} frame
   * @returns {Promise<void>}
   */
  function exchange(frame) {
    const acknowledgement = ACKNOWLEDGEMENTS[frame.event];
    send(frame);
    if (!acknowledgement) send({ event: "pusher:ping", data: {} });
    return new Promise((resolve, reject) => {
      awaited = { event: acknowledgement ?? "pusher:pong", resolve, reject };
      setTimeout(reject, TIMEOUT_MS, new Unanswered("POST"));
    });
  }

  return {
    request: (action, data) => exchange({ event: `pusher:${action}`, data }),
    publish: (channel, event, data) => exchange({ event, channel, data }),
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
  const base = new URL(`app/${encodeURIComponent(key)}/`, ROOT);
  const closing = new AbortController();
  let token = "";

  async function read() {
    const url = new URL(envelope ? "sse?format=envelope" : "sse", base);
    observer.sent("GET sse", url.href);
    const headers = { accept: "text/event-stream" };
    const response = await request(url, { method: "GET", headers, signal: closing.signal });
    report("GET", response, response.ok ? "" : await response.text());
    await readEvents(response, {
      onEvent: receive,
      onComment: (text) => observer.received("Comment", `: ${text}`),
      onRetry: (delay) => observer.received("Retry", `retry: ${delay}`),
    });
    return "The bridge ended the stream";
  }

  /** @param {Message} message */
  function receive(message) {
    const { event = "message", data } = envelope ? JSON.parse(message.data) : message;
    if (ERRORS.includes(event)) observer.refused(event, linesOf(message));
    else observer.received(event, linesOf(message));
    if (event !== GREETING) return;
    const greeting = JSON.parse(data);
    token = greeting.token;
    observer.greeted(greeting.socket_id);
  }

  /**
   * @param {string} route
   * @param {object} data
   */
  async function post(route, data) {
    const body = JSON.stringify({ token, ...data });
    observer.sent(`POST ${route}`, body);
    const headers = { "content-type": "application/json" };
    const init = { method: "POST", headers, body, signal: AbortSignal.timeout(TIMEOUT_MS) };
    const response = await request(new URL(route, base), init);
    report("POST", response, await response.text());
  }

  /**
   * Logs an answer, and throws if it is no success.
   * @param {string} method
   * @param {Response} response
   * @param {string} body
   */
  function report(method, { ok, status }, body) {
    if (ok) return observer.received(`Status ${status}`, body);
    observer.refused(`Status ${status}`, body);
    throw failureOf(method, status, body);
  }

  read().then(observer.closed, (error) => observer.closed(closing.signal.aborted ? "By the tester" : reason(error)));
  return {
    request: post,
    publish: (channel, event, data) => post("publish", { channel, event, data }),
    close: () => closing.abort(),
  };
}

/**
 * The words of an error frame. Its data is an object, or the JSON of one.
 * @param {string | { message?: string, error?: string }} data
 */
function messageOf(data) {
  const { message, error } = typeof data === "string" ? JSON.parse(data) : data;
  return message ?? error;
}

/**
 * An event as a stream writes it.
 * @param {Message} message
 */
function linesOf({ id, event, data }) {
  const lines = [id && `id: ${id}`, event && `event: ${event}`, ...data.split("\n").map((line) => `data: ${line}`)];
  return lines.filter(Boolean).join("\n");
}
