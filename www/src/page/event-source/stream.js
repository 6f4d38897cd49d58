// One `EventSource` of the app's.
//
// The app's object is the browser's own, and makes the connection itself, whenever it can. But that can be neither
// started late nor opened again. So on a first visit, or once its worker has died, a second one makes the connection,
// and its events are copied to the app's.
import { markId } from "../mark.js";

/** The gateway sends these to this script alone: as ids go by, and before the first event of each name. */
const CURSOR_NOTICE = "tabwire:cursor";
const TYPE_NOTICE = "tabwire:type";

/** Few apps listen for a bridge's greeting, and on a quiet stream nothing else has an id. */
const BRIDGE_GREETING = "pusher:connection_established";

/** How often in a row a stream is reopened without getting through. */
const MAX_REOPENS = 5;

const CONNECTING = 0;
const OPEN = 1;
const CLOSED = 2;

// Taken before a framework can wrap it, so that the framework does not see this script's listeners.
const { addEventListener } = EventTarget.prototype;

/**
 * The browser's `EventSource`, as it was before it was patched.
 * @typedef {object} Native
 * @property {typeof EventSource} Class
 * @property {(source: EventSource) => number} readyState
 * @property {(source: EventSource) => string} url
 * @property {(source: EventSource) => void} close
 */

export class Stream {
  #native;
  #gateway;
  #onClosed;
  /** @type {EventSource | undefined} */
  #connection;
  #types = new Set(["open", "message", "error", CURSOR_NOTICE, TYPE_NOTICE, BRIDGE_GREETING]);
  #cursor = "";
  /**
   * The worker that serves the current response, if a gateway does.
   * @type {ServiceWorker | null}
   */
  #servedBy = null;
  #reopens = 0;
  #wentOutEarly = false;
  #isStopped = false;
  #isClosed = false;

  /**
   * @param {{ native: Native, gateway: import("../worker/gateway.js").Gateway, onClosed: (stream: Stream) => void }} page
   * @param {{ url: string, withCredentials: boolean, newTarget: Function }} request
   */
  constructor({ native, gateway, onClosed }, { url, withCredentials, newTarget }) {
    this.#native = native;
    this.#gateway = gateway;
    this.#onClosed = onClosed;
    this.url = new URL(url, document.baseURI).href;
    this.withCredentials = withCredentials;
    const hold = gateway.hold?.waitToStream();
    /** Whether the app's object was made by the browser's constructor. */
    this.isGenuine = !hold;
    /**
     * The object that the app holds.
     * @type {EventTarget}
     */
    this.source = hold ? Reflect.construct(EventTarget, [], newTarget) : this.#connect(url, newTarget);
    void hold?.then(() => this.#reconnect());
  }

  /** @returns {number} */
  get readyState() {
    if (this.#isClosed) return CLOSED;
    return this.#connection ? this.#native.readyState(this.#connection) : CONNECTING;
  }

  close() {
    this.#isClosed = true;
    this.#disconnect();
    this.#onClosed(this);
  }

  /**
   * Every event that the app hears must be heard here too, for its id.
   * @param {string} type
   */
  listenFor(type) {
    this.#types.add(type);
    if (this.#connection) addEventListener.call(this.#connection, type, this.#onEvent, true);
  }

  /** Called before `window.stop()`, which ends the page's connections for good. */
  expectStop() {
    this.#isStopped = true;
    if (!this.#connection) this.#fail();
  }

  /** Moves it if it went out before the page had a gateway. With no cursor it stays, since a reconnect may lose events. */
  moveIfEarly() {
    if (this.#wentOutEarly && this.#cursor) void this.moveToGateway();
  }

  /** Moves a stream that the browser serves to the gateway. To the app this is an ordinary reconnect. */
  async moveToGateway() {
    const connection = this.#connection;
    if (!connection || this.#servedBy) return;
    const question = { tabwire: "should-reopen", url: this.#native.url(connection) };
    const isWanted = await this.#gateway.ask(question).catch(() => false);
    if (!isWanted || this.#connection !== connection || this.#servedBy) return;
    const wasOpen = this.readyState === OPEN;
    this.#disconnect();
    if (wasOpen) this.source.dispatchEvent(new Event("error"));
    this.#reconnect();
  }

  /**
   * The fragment gives the gateway an id for the stream, and the cursor to start from. It never reaches a server.
   * @param {string} url
   * @param {Function} [newTarget]
   */
  #connect(url, newTarget = this.#native.Class) {
    const marked = `${url.split("#")[0].trim()}#tabwire=page:${markId()}:${encodeURIComponent(this.#cursor)}`;
    const init = { withCredentials: this.withCredentials };
    /** @type {EventSource} */
    const connection = Reflect.construct(this.#native.Class, [marked, init], newTarget);
    this.#connection = connection;
    this.#wentOutEarly = !this.#gateway.controller;
    for (const type of this.#types) this.listenFor(type);
    return connection;
  }

  #reconnect() {
    if (!this.#isClosed) this.#connect(this.url);
  }

  #disconnect() {
    const connection = this.#connection;
    if (connection && this.#native.readyState(connection) === CONNECTING) {
      // WebKit does not tell a worker of a request that is cancelled before its answer.
      this.#gateway.tell({ tabwire: "closed-early", url: this.#native.url(connection) });
    }
    if (connection) this.#native.close(connection);
    this.#connection = undefined;
    this.#servedBy = null;
  }

  #fail() {
    if (this.#isClosed) return;
    this.close();
    this.source.dispatchEvent(new Event("error"));
  }

  /** @param {Event} event */
  #onEvent = (event) => {
    const connection = this.#connection;
    if (!connection || event.target !== connection || !event.isTrusted) return;
    // A server may name its own events "open" and "error".
    if (event instanceof MessageEvent) this.#onMessage(event);
    else if (event.type === "open") this.#isStopped = false;
    else if (this.readyState === CLOSED) this.#onEnded(connection);
    else this.#onInterrupted(connection);

    if (event.type === CURSOR_NOTICE || event.type === TYPE_NOTICE) event.stopImmediatePropagation();
    else if (connection !== this.source) this.source.dispatchEvent(copy(event));
  };

  /** @param {MessageEvent<string>} event */
  #onMessage({ type, data, lastEventId }) {
    const hadCursor = this.#cursor !== "";
    this.#cursor = lastEventId;
    if (type === CURSOR_NOTICE) this.#servedBy ??= this.#gateway.controller;
    else if (type === TYPE_NOTICE) this.listenFor(data);
    if (!hadCursor) this.moveIfEarly();
    this.#reopens = 0;
  }

  /** @param {EventSource} connection */
  #onInterrupted(connection) {
    // The next attempt may go through a gateway that has not seen how far this stream got.
    if (!this.#servedBy && this.#cursor) {
      this.#gateway.tell({ tabwire: "cursor", url: this.#native.url(connection), cursor: this.#cursor });
    }
    this.#servedBy = null;
  }

  /**
   * The browser has given up. Chromium does that when a worker dies, and then the app sees this as a reconnect.
   * @param {EventSource} connection
   */
  #onEnded(connection) {
    const servedBy = this.#servedBy;
    const mayBeLost = !this.#isStopped && (servedBy || this.#gateway.isChanging);
    if (!mayBeLost || ++this.#reopens > MAX_REOPENS) return this.close();
    this.#disconnect();
    void this.#wasLost(this.#native.url(connection), servedBy).then((wasLost) => {
      if (wasLost) this.#reconnect();
      else this.#fail();
    });
  }

  /**
   * @param {string} url
   * @param {ServiceWorker | null} servedBy
   */
  async #wasLost(url, servedBy) {
    if (servedBy && servedBy !== this.#gateway.controller) return true;
    // A worker that does not answer is being stopped or replaced.
    return this.#gateway.ask({ tabwire: "was-lost", url }).catch(() => true);
  }
}

/** @param {Event} event */
function copy(event) {
  if (!(event instanceof MessageEvent)) return new Event(event.type);
  const { type, data, origin, lastEventId } = event;
  return new MessageEvent(type, { data, origin, lastEventId });
}
