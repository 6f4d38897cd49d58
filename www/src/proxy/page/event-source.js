// Patches `EventSource`. A stream that is to be marked gets a stand-in, and any other the browser's own object.
import { defineHandlers } from "../../page/handlers.js";
import { patchAttribute, patchConstructor, patchMethod } from "../../page/patch.js";
import { sleep } from "../protocol.js";
import { ownOrigin } from "./environment.js";
import { eventParser } from "./event-parser.js";
import { exchange, isHttp, refusals, send } from "./exchange.js";
import { noteUnmarked, shouldMark } from "./marks.js";
import { isProxied, NO_PROXY, troubleAt } from "./origins.js";
import { untilStop } from "./stop.js";
import { onCommand } from "./switches.js";
import { fire, nextTask } from "./tasks.js";

const EVENT_TYPES = ["open", "message", "error"];
const CONNECTING = 0;
const OPEN = 1;
const CLOSED = 2;
const FIRST_RETRY_MS = 3000;

/** A longer timeout would fire at once. */
const MAX_RETRY_MS = 2 ** 31 - 1;

/** @type {WeakMap<object, StandIn>} */
const standIns = new WeakMap();

const Native = EventSource;
const { addEventListener } = EventTarget.prototype;

export function patchEventSource() {
  // The gateway's page script may have patched it since.
  const Present = window.EventSource;
  const { prototype } = Present;
  for (const name of ["url", "withCredentials", "readyState", ...EVENT_TYPES.map((type) => `on${type}`)]) {
    patchAttribute(prototype, name, (source) => standIns.get(source));
  }
  patchMethod(prototype, "close", (source, _args, proceed) => (standIns.get(source)?.close ?? proceed)());
  patchConstructor("EventSource", (args, newTarget) => {
    const url = args.length > 0 && parse(args[0]);
    const call = url && isHttp(url) && { method: "GET", url, asksForStream: true };
    if (!call || !shouldMark(call)) {
      if (call) noteUnmarked(call);
      return Reflect.construct(Present, args, newTarget);
    }
    const source = Reflect.construct(EventTarget, [], newTarget);
    standIns.set(source, new StandIn(source, call.url.href, Boolean(args[1]?.withCredentials)));
    return source;
  });
}

/** @param {string} url The browser has its own error for a bad one. */
function parse(url) {
  try {
    return new URL(url, document.baseURI);
  } catch {
    return undefined;
  }
}

/**
 * A header's value is bytes. But WebKit encodes what a script gives it once more, so there the proxy must restore them.
 * @param {string} id
 */
function asHeader(id) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(id));
  return bytes !== id && navigator.vendor.startsWith("Apple") ? `tabwire-escaped:${encodeURIComponent(id)}` : bytes;
}

/** The processing model of the HTML standard. */
class StandIn {
  readyState = CONNECTING;
  #target;
  #origin = "";
  #lastEventId = "";
  #retry = FIRST_RETRY_MS;
  #attempt = new AbortController();
  #closed = new AbortController();
  /** The types of event that the app listens for. */
  #types = new Set(EVENT_TYPES);
  /** The browser's own object, once the stream has been left to it. @type {EventSource | undefined} */
  #native;

  /**
   * @param {EventTarget} target The object that the app has.
   * @param {string} url
   * @param {boolean} withCredentials
   */
  constructor(target, url, withCredentials) {
    this.#target = target;
    this.url = url;
    this.withCredentials = withCredentials;
    defineHandlers(this, target, EVENT_TYPES);
    /** @type {EventTarget["addEventListener"]} */
    const value = (type, ...rest) => {
      this.#relay(String(type));
      return Object.getPrototypeOf(target).addEventListener.call(target, type, ...rest);
    };
    Object.defineProperty(target, "addEventListener", { value, configurable: true, writable: true });
    // While carrying was off, it has had a connection of its own.
    this.#closed.signal.onabort = onCommand((name) => name === "on" && this.#attempt.abort());
    untilStop().addEventListener("abort", () => void this.#fail(), { signal: this.#closed.signal });
    void this.#run();
  }

  close = () => {
    this.readyState = CLOSED;
    this.#closed.abort();
    this.#attempt.abort();
    this.#native?.close();
  };

  async #run() {
    while (this.readyState !== CLOSED) {
      const mayRetry = await this.#read().catch((error) => !refusals.has(error));
      this.#attempt.abort();
      await nextTask();
      if (!mayRetry) return this.#fail();
      this.#announce(CONNECTING, new Event("error"));
      await sleep(Math.min(this.#retry, MAX_RETRY_MS));
    }
  }

  /** Reads one answer to its end, and says whether it was an event stream. */
  async #read() {
    this.#attempt = new AbortController();
    const { signal } = this.#attempt;
    const headers = new Headers({ accept: "text/event-stream" });
    const cursor = asHeader(this.#lastEventId);
    if (cursor) headers.set("last-event-id", cursor);
    const credentials = this.withCredentials ? "include" : "same-origin";
    const request = new Request(this.url, { headers, credentials, cache: "no-store" });
    const blocksOf = eventParser(this.#lastEventId, (milliseconds) => (this.#retry = milliseconds));
    /** How many of the answer's next bytes were in its opening. */
    let played = 0;
    /** @type {(opening: Uint8Array, url: string) => Promise<void>} */
    const playOpening = async (opening, url) => {
      played = opening.length;
      await this.#open(url);
      await this.#dispatch(blocksOf(opening));
    };
    const asking = { request, signal, asksForStream: true, sendUnmarked: this.#sendUnmarked, playOpening };
    const response = await exchange(asking);
    const isStream = /^text\/event-stream\s*(;|$)/i.test(response.headers.get("content-type") ?? "");
    if (response.status !== 200 || !isStream) return false;

    const reader = response.body?.getReader();
    await this.#open(response.url || this.url);
    for (let chunk; (chunk = (await reader?.read())?.value); played = Math.max(played - chunk.length, 0)) {
      await this.#dispatch(blocksOf(chunk.subarray(played)));
    }
    return true;
  }

  /** @param {string} url Where the answer came from. */
  #open(url) {
    this.#origin = new URL(url).origin;
    return this.readyState === CONNECTING && this.#announce(OPEN, new Event("open"));
  }

  /** @param {Iterable<import("./event-parser.js").Block>} blocks */
  async #dispatch(blocks) {
    for (const { id, type, data } of blocks) {
      this.#lastEventId = id;
      if (data === undefined) continue;
      await this.#announce(OPEN, new MessageEvent(type, { data, origin: this.#origin, lastEventId: id }));
    }
  }

  /**
   * A script's `Last-Event-ID` needs a preflight at another origin, which an app does not expect. A proxy there answers
   * it, for a mark that names no link. With no proxy, the stream is left to the browser while it has no id to lose.
   * @type {typeof send}
   */
  #sendUnmarked = (request, signal) => {
    signal.throwIfAborted();
    const url = new URL(request.url);
    if (url.origin === ownOrigin) return send(request, signal);
    const hasProxy = isProxied(url) === true && troubleAt(url.origin) !== NO_PROXY;
    if (hasProxy && this.#lastEventId) request.headers.set("tabwire-link", "none");
    if (hasProxy || this.#lastEventId) return send(request, signal);
    this.#native = new Native(url, { withCredentials: this.withCredentials });
    this.#types.forEach((type) => this.#relay(type));
    return new Promise(() => {});
  };

  /** @param {string} type */
  #relay(type) {
    this.#types.add(type);
    if (this.#native) addEventListener.call(this.#native, type, this.#repeat);
  }

  /** @param {Event} event */
  #repeat = (event) => {
    const { type, data, origin, lastEventId } = /** @type {MessageEvent} */ (event);
    const copy = data === undefined ? new Event(type) : new MessageEvent(type, { data, origin, lastEventId });
    void this.#announce(this.#native?.readyState ?? CLOSED, copy);
  };

  /**
   * @param {number} state
   * @param {Event} event
   */
  #announce(state, event) {
    if (this.readyState === CLOSED) return undefined;
    this.readyState = state;
    fire(this.#target, event);
    return nextTask();
  }

  #fail() {
    if (this.readyState === CLOSED) return;
    this.close();
    fire(this.#target, new Event("error"));
  }
}
