// What pusher-js gets for a `WebSocket`. It rides the link where it can, and holds a real WebSocket where it cannot.
import { defineHandlers } from "../handlers.js";
import { parseFrame } from "./frames.js";
import { Replay } from "./replay.js";
import { ABNORMAL, StreamTransport } from "./stream-transport.js";

const CONNECTING = 0;
const OPEN = 1;
const CLOSING = 2;
const CLOSED = 3;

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

  /** @param {string} text */
  send(text) {
    if (this.#readyState === CONNECTING) throw new DOMException("The socket is still connecting", "InvalidStateError");
    if (this.#readyState !== OPEN) return;
    const withCursor = this.#replay.outgoing(text);
    this.#transport?.send(this.#transport instanceof StreamTransport ? String(withCursor) : text);
  }

  /**
   * @param {number} [code]
   * @param {string} [reason]
   */
  close(code, reason = "") {
    if (this.#readyState >= CLOSING) return;
    const ending = this.#readyState === OPEN ? { code: code ?? 1005, reason, wasClean: true } : ABNORMAL;
    this.#readyState = CLOSING;
    this.#replay.end(true);
    void Promise.resolve(this.#transport?.close(code, reason)).then(() =>
      setTimeout(() => this.#announceClose(ending)),
    );
  }

  async #connect() {
    const { appUrl, host, gateway } = this.#route;
    // With no gateway, each tab's stream would take one of the six connections. A WebSocket takes none.
    const isServing = await gateway.isServing();
    if (this.#readyState !== CONNECTING) return;
    if (!isServing) return this.#useWebSocket(false);

    const stream = new StreamTransport(appUrl, (frame) => {
      host.kind = "bridge";
      host.hasRefusedStream = false;
      this.#receive(frame, true);
    });
    this.#transport = stream;
    if (await stream.run(this.#replay.formerIds)) this.#end(stream.ending);
    else if (this.#readyState === CONNECTING) this.#useWebSocket(true);
  }

  /** @param {boolean} wasStreamRefused */
  #useWebSocket(wasStreamRefused) {
    const { host, openWebSocket } = this.#route;
    let socket;
    try {
      socket = openWebSocket();
    } catch {
      this.dispatchEvent(new Event("error"));
      return this.#end(ABNORMAL);
    }
    this.#transport = socket;
    socket.addEventListener("error", () => this.#readyState < CLOSING && this.dispatchEvent(new Event("error")));
    socket.addEventListener("close", (event) => this.#end(event));
    socket.addEventListener("message", ({ data }) => {
      const isGreeting = this.#readyState === CONNECTING && parseFrame(data).event === "pusher:connection_established";
      if (isGreeting && wasStreamRefused && host.kind === "bridge" && !host.hasRefusedStream) {
        // The bridge may have come back between the two attempts. One more is worth it, for the replay.
        host.hasRefusedStream = true;
        socket.close();
        return this.#end(ABNORMAL);
      }
      if (isGreeting && wasStreamRefused && host.kind === "unknown") host.kind = "other";
      this.#receive(data, false);
    });
  }

  /**
   * @param {string} frame
   * @param {boolean} canReplay
   */
  #receive(frame, canReplay) {
    if (this.#readyState === CONNECTING) {
      this.#readyState = OPEN;
      this.dispatchEvent(new Event("open"));
    }
    if (this.#readyState !== OPEN) return;
    const { origin } = new URL(this.url);
    for (const data of this.#replay.incoming(frame, canReplay)) {
      if (this.#readyState === OPEN) this.dispatchEvent(new MessageEvent("message", { data, origin }));
    }
  }

  /** @param {{ code: number, reason: string, wasClean: boolean }} ending */
  #end(ending) {
    if (this.#readyState >= CLOSING) return;
    this.#replay.end(ending.code >= FINAL_CODES.first && ending.code <= FINAL_CODES.last);
    this.#announceClose(ending);
  }

  /** @param {{ code: number, reason: string, wasClean: boolean }} ending */
  #announceClose({ code, reason, wasClean }) {
    this.#readyState = CLOSED;
    this.dispatchEvent(new CloseEvent("close", { code, reason, wasClean }));
  }
}
