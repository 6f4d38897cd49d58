// What pusher-js gets for a `WebSocket`. It rides the link where it can, and holds a real WebSocket where it cannot.
import { defineHandlers } from "../handlers.js";
import { backOff, sleep } from "../time.js";
import { parseFrame } from "./frames.js";
import { Replay } from "./replay.js";
import { ABNORMAL, StreamTransport } from "./stream-transport.js";

const CONNECTING = 0;
const OPEN = 1;
const CLOSING = 2;
const CLOSED = 3;

/** pusher-js waits 15 s after a failed attempt. A bridge restarts in less, so one attempt lasts this long. */
const RETRY_MS = 5000;

/**
 * pusher-js turns to its other transports, on Pusher's own hosts, if it is not connected after 2 s. So a page's first
 * socket waits only this long for the worker and a greeting, which leaves a WebSocket the rest.
 */
const FIRST_SOCKET_MS = 1500;

/** A proxy that buffers would keep the greeting back for ever. */
const GREETING_MS = 5000;

/** After a close with one of these codes, pusher-js stays away. */
const FINAL_CODES = { first: 4001, last: 4099 };

/**
 * @typedef {object} Route
 * @property {string} url The WebSocket's.
 * @property {string} appUrl The same app's, over HTTP.
 * @property {import("./host.js").Host} host
 * @property {import("../worker/gateway.js").Gateway} gateway
 * @property {() => WebSocket} openWebSocket
 */

export class PusherSocket extends EventTarget {
  #route;
  #replay;
  /** @type {StreamTransport | WebSocket | undefined} */
  #transport;
  /** @type {number} */
  #readyState = CONNECTING;

  // These hide the attributes of WebSocket.prototype, which work on the browser's own objects alone.
  binaryType = "blob";
  bufferedAmount = 0;
  extensions = "";
  protocol = "";
  url;

  /** @param {Route} route */
  constructor(route) {
    super();
    this.url = route.url;
    this.#route = route;
    this.#replay = new Replay(route.host);
    defineHandlers(this, this, ["open", "message", "error", "close"]);
    void this.#connect();
  }

  get readyState() {
    return this.#readyState;
  }

  get #isOnLink() {
    return this.#transport instanceof StreamTransport;
  }

  /** @param {string} text */
  send(text) {
    if (this.#readyState === CONNECTING) throw new DOMException("The socket is still connecting", "InvalidStateError");
    if (this.#readyState !== OPEN) return;
    const withCursor = this.#replay.outgoing(text);
    this.#transport?.send(this.#isOnLink ? withCursor : text);
  }

  /**
   * @param {number} [code]
   * @param {string} [reason]
   */
  close(code, reason = "") {
    if (this.#readyState >= CLOSING) return;
    const ending = this.#readyState === OPEN ? { code: code ?? 1005, reason, wasClean: true } : ABNORMAL;
    this.#readyState = CLOSING;
    this.#replay.closed();
    void Promise.resolve(this.#transport?.close(code, reason)).then(() =>
      setTimeout(() => this.#announceClose(ending)),
    );
  }

  async #connect() {
    const { wasOnLink } = this.#route.host;
    const deadline = performance.now() + (wasOnLink ? RETRY_MS : 0);
    for (let failures = 0; ; failures++) {
      const outcome = await this.#useStream();
      if (outcome === "over") return;
      if (outcome === "unshared") return this.#useWebSocket();
      if (performance.now() >= deadline) return this.#useWebSocket({ mayReturn: wasOnLink });
      await sleep(backOff(failures));
    }
  }

  /**
   * Carries the socket on a stream, for as long as that lasts.
   * @returns {Promise<import("./stream-transport.js").Outcome>}
   */
  async #useStream() {
    const { appUrl, host, gateway } = this.#route;
    const timeUp = host.isTried || gateway.hasChosenHold ? undefined : sleep(FIRST_SOCKET_MS);
    const serving = gateway.isServing();
    const isServing = await (timeUp ? Promise.race([serving, timeUp]) : serving);
    host.isTried = true;
    if (this.#readyState !== CONNECTING) return "over";
    if (!isServing) return "unshared";

    const stream = new StreamTransport(appUrl, gateway, (frame) => this.#receive(frame));
    this.#transport = stream;
    const outcome = await stream.run(this.#replay.formerIds, timeUp ?? sleep(GREETING_MS));
    if (outcome === "unshared") host.isBridge = true;
    if (outcome === "over") this.#end(stream.ending);
    return outcome;
  }

  /** With `mayReturn`, a greeting shows that the bridge is back, and the stream gets one more chance to replay. */
  #useWebSocket({ mayReturn = false } = {}) {
    if (this.#readyState !== CONNECTING) return;
    let socket;
    try {
      socket = this.#route.openWebSocket();
    } catch {
      this.dispatchEvent(new Event("error"));
      return this.#end(ABNORMAL);
    }
    this.#transport = socket;
    socket.onerror = () => this.#readyState < CLOSING && this.dispatchEvent(new Event("error"));
    socket.onclose = (event) => this.#end(event);
    socket.onmessage = async ({ data }) => {
      const isGreeting = this.#readyState === CONNECTING && parseFrame(data).event === "pusher:connection_established";
      if (!isGreeting || !mayReturn) return this.#receive(data);
      Object.assign(socket, { onerror: null, onclose: null, onmessage: null }).close();
      if ((await this.#useStream()) !== "over") this.#useWebSocket();
    };
  }

  /** @param {string} frame */
  #receive(frame) {
    if (this.#readyState === CONNECTING) {
      this.#readyState = OPEN;
      this.dispatchEvent(new Event("open"));
    }
    if (this.#readyState !== OPEN) return;
    const { origin } = new URL(this.url);
    for (const data of this.#replay.incoming(frame, this.#isOnLink)) {
      if (this.#readyState === OPEN) this.dispatchEvent(new MessageEvent("message", { data, origin }));
    }
  }

  /** @param {{ code: number, reason: string, wasClean: boolean }} ending */
  #end(ending) {
    if (this.#readyState >= CLOSING) return;
    if (ending.code < FINAL_CODES.first || ending.code > FINAL_CODES.last) this.#replay.broke();
    this.#announceClose(ending);
  }

  /** @param {{ code: number, reason: string, wasClean: boolean }} ending */
  #announceClose({ code, reason, wasClean }) {
    this.#readyState = CLOSED;
    this.dispatchEvent(new CloseEvent("close", { code, reason, wasClean }));
  }
}
