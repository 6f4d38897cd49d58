// The page's `EventSource`: a native one inside, which can be started late and replaced without the app noticing.

/** Sent by the gateway at the start of a response and as ids go by, for this script alone. */
const CURSOR_NOTICE = "tabwire:cursor";

/** How often in a row a stream is reopened without getting through. */
const MAX_REOPENS = 5;

/**
 * @param {typeof EventSource} Native
 * @param {import("./control.js").Control} control
 */
export function wrapEventSource(Native, control) {
  const { CONNECTING, OPEN, CLOSED } = Native;

  /**
   * For each stream that is not closed, a function that moves it to the gateway.
   * @type {Set<() => void>}
   */
  const adopters = new Set();

  class EventSource extends EventTarget {
    #url;
    #withCredentials;
    /** @type {number} */
    #readyState = CONNECTING;
    /** @type {InstanceType<typeof Native> | undefined} */
    #inner;
    #types = new Set(["open", "message", "error", CURSOR_NOTICE]);
    /** @type {Map<string, Function>} */
    #handlers = new Map();
    #cursor = "";
    #isOnGateway = false;
    #reopens = 0;

    /**
     * @param {string | URL} url
     * @param {EventSourceInit} [init]
     */
    constructor(url, init) {
      super();
      if (arguments.length === 0) throw new TypeError("EventSource needs a URL");
      try {
        this.#url = new URL(url, document.baseURI).href;
      } catch {
        throw new DOMException(`EventSource cannot be opened to '${url}': the URL is invalid`, "SyntaxError");
      }
      this.#withCredentials = Boolean(init?.withCredentials);
      adopters.add(this.#adopt);
      if (control.hold) void control.hold.then(() => this.#open());
      else this.#open();
    }

    get url() {
      return this.#url;
    }

    get withCredentials() {
      return this.#withCredentials;
    }

    get readyState() {
      return this.#readyState;
    }

    close() {
      this.#readyState = CLOSED;
      this.#inner?.close();
      adopters.delete(this.#adopt);
    }

    /** @param {Parameters<EventTarget["addEventListener"]>} args */
    addEventListener(...args) {
      super.addEventListener(...args);
      this.#types.add(String(args[0]));
      this.#inner?.addEventListener(args[0], this.#forward);
    }

    static {
      for (const type of ["open", "message", "error"]) {
        Object.defineProperty(this.prototype, `on${type}`, {
          configurable: true,
          enumerable: true,
          /** @this {EventSource} */
          get() {
            return this.#handlers.get(type) ?? null;
          },
          /** @this {EventSource} */
          set(handler) {
            if (typeof handler === "function") {
              this.#handlers.set(type, handler);
              this.addEventListener(type, this.#callHandler);
            } else {
              this.#handlers.delete(type);
              this.removeEventListener(type, this.#callHandler);
            }
          },
        });
      }
    }

    /** @param {Event} event */
    #callHandler = (event) => this.#handlers.get(event.type)?.call(this, event);

    /** The fragment gives the gateway an id for the stream, and the cursor to start from. It never reaches a server. */
    #open() {
      if (this.#readyState === CLOSED) return;
      this.#inner?.close();
      const id = `${Date.now()}-${Math.random().toString(36).slice(2)}`;
      const mark = `#tabwire=page:${id}:${encodeURIComponent(this.#cursor)}`;
      const url = this.#url.startsWith("http") ? this.#url.split("#")[0] + mark : this.#url;
      this.#inner = new Native(url, { withCredentials: this.#withCredentials });
      this.#isOnGateway = false;
      for (const type of this.#types) this.#inner.addEventListener(type, this.#forward);
    }

    /** @param {Event} event */
    #forward = (event) => {
      // A server may name its own events "open" and "error".
      if (event instanceof MessageEvent) this.#onMessage(event);
      else if (event.type === "open") this.#enter(OPEN, "open");
      else if (this.#inner?.readyState === CLOSED) void this.#onClosed();
      else this.#onInterrupted();
    };

    /** @param {MessageEvent} event */
    #onMessage({ type, data, origin, lastEventId }) {
      this.#cursor = lastEventId;
      this.#reopens = 0;
      if (type === CURSOR_NOTICE) this.#isOnGateway = true;
      else this.dispatchEvent(new MessageEvent(type, { data, origin, lastEventId }));
    }

    #onInterrupted() {
      // The reconnect may go through the gateway, which has not seen how far this connection got.
      if (!this.#isOnGateway && this.#readyState === OPEN) {
        control.tell({ tabwire: "cursor", url: this.#inner?.url, cursor: this.#cursor });
      }
      this.#isOnGateway = false;
      this.#enter(CONNECTING, "error");
    }

    /** Either the server refused the stream, which is final, or the worker was stopped under it. */
    async #onClosed() {
      const inner = this.#inner;
      const shouldReopen = this.#reopens++ < MAX_REOPENS && (await this.#shouldReopen());
      if (this.#inner !== inner) return;
      if (shouldReopen) return this.#reopen();
      this.#enter(CLOSED, "error");
      this.close();
    }

    #adopt = async () => {
      const inner = this.#inner;
      const shouldReopen = inner && !this.#isOnGateway && (await this.#shouldReopen());
      if (shouldReopen && this.#inner === inner && !this.#isOnGateway) this.#reopen();
    };

    /** A worker that is stopped or replaced never answers, but the next one will. */
    async #shouldReopen() {
      const question = () => control.ask({ tabwire: "should-reopen", url: this.#inner?.url });
      return question()
        .catch((error) => error.name === "TimeoutError" && question())
        .catch(() => false);
    }

    /** To the app this is an ordinary reconnect. */
    #reopen() {
      if (this.#readyState === OPEN) this.#enter(CONNECTING, "error");
      this.#open();
    }

    /**
     * @param {number} readyState
     * @param {string} type
     */
    #enter(readyState, type) {
      if (this.#readyState === CLOSED) return;
      this.#readyState = readyState;
      this.dispatchEvent(new Event(type));
    }
  }

  // This gives it the constants and the string tag, and keeps `instanceof` true for code that saved the native class.
  Object.setPrototypeOf(EventSource.prototype, Native.prototype);
  Object.assign(EventSource, { CONNECTING, OPEN, CLOSED });

  return {
    EventSource: /** @type {typeof Native} */ (/** @type {unknown} */ (EventSource)),
    adoptAll: () => adopters.forEach((adopt) => adopt()),
  };
}
