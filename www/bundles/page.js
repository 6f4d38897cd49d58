// Generated from www/src by `npm run bundle`.
(() => {
  // www/src/page/connection-recovery.js
  var FIRST_PAUSE_MS = 1e3;
  var LONGEST_PAUSE_MS = 3e4;
  function bridgeError(message, details) {
    return Object.assign(new Error(message), { status: 0 }, details);
  }
  function asBridgeError(error) {
    return bridgeError(String(error?.message ?? error), { status: error?.status ?? 0, code: error?.code, cause: error });
  }
  function isNews(replay, event) {
    if (event === "tabwire:gap") replay.heard = replay.received = 0;
    const isInHistory = !/^(pusher:|tabwire:|client-)/.test(event);
    if (!isInHistory) return true;
    if (++replay.received <= replay.heard) return false;
    replay.heard = replay.received;
    return true;
  }
  function epochOf(cursor) {
    return cursor.split("-")[0];
  }
  function pause(failures) {
    return Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
  }

  // www/src/page/connection.js
  var REPLAY_MS = 5e3;
  var BridgeConnection = class {
    #appUrl;
    #options;
    /** @type {EventSource | undefined} */
    #source;
    /** @type {Session | undefined} */
    #session;
    /** Fires "change" when a session begins or the connection is closed. */
    #signals = new EventTarget();
    /**
     * By channel. The sign-in is under the empty name.
     * @type {Map<string, Wish>}
     */
    #wishes = /* @__PURE__ */ new Map();
    /**
     * The latest POST about each channel, which the next one must not overtake.
     * @type {Map<string, Promise<unknown>>}
     */
    #turns = /* @__PURE__ */ new Map();
    #cursor = "";
    #failures = 0;
    #isClosed = false;
    /**
     * @param {string | URL} appUrl
     * @param {Tabwire.ConnectOptions} options
     */
    constructor(appUrl, options) {
      this.#appUrl = new URL(appUrl, document.baseURI).href.replace(/\/$/, "");
      this.#options = options;
      this.#open();
    }
    get socketId() {
      return this.#session?.socket_id;
    }
    /** @type {Tabwire.Connection["subscribe"]} */
    subscribe(channel, listener) {
      const { authorize } = this.#options;
      const sign = (socket_id) => authorize && /^(private|presence)-/.test(channel) ? authorize({ socket_id, channel_name: channel }) : {};
      return this.#wish(channel, { route: "subscribe", channel, sign, listener });
    }
    /** @type {Tabwire.Connection["signin"]} */
    signin(authenticate) {
      return this.#wish("", { route: "signin", sign: (socket_id) => authenticate({ socket_id }) });
    }
    /** @type {Tabwire.Connection["unsubscribe"]} */
    async unsubscribe(channel) {
      this.#wishes.get(channel)?.resolve();
      this.#wishes.delete(channel);
      const session = this.#session;
      if (!session) return;
      await this.#inTurn(channel, () => this.#post(session, "unsubscribe", { channel })).catch((error) => {
        if (error.status !== 404) throw error;
      });
    }
    /** @type {Tabwire.Connection["publish"]} */
    async publish(channel, event, data) {
      while (!this.#session) {
        if (this.#isClosed) throw bridgeError("the connection is closed");
        await new Promise((resolve) => this.#signals.addEventListener("change", resolve, { once: true }));
      }
      const session = this.#session;
      await this.#inTurn(channel, () => this.#post(session, "publish", { channel, event, data }));
    }
    close() {
      this.#isClosed = true;
      this.#session = void 0;
      this.#source?.close();
      for (const wish of this.#wishes.values()) wish.reject(bridgeError("the connection is closed"));
      this.#wishes.clear();
      this.#signals.dispatchEvent(new Event("change"));
    }
    #open() {
      if (this.#isClosed) return;
      const resume = this.#cursor && `&last_event_id=${encodeURIComponent(this.#cursor)}`;
      const { withCredentials } = this.#options;
      const source = new EventSource(`${this.#appUrl}/sse?format=envelope${resume}`, { withCredentials });
      source.addEventListener("message", (event) => this.#receive(event));
      source.addEventListener("error", () => {
        this.#session = void 0;
        if (source.readyState !== source.CLOSED) return;
        setTimeout(() => this.#open(), pause(this.#failures++));
        this.#options.onError?.(bridgeError(`${this.#appUrl}/sse could not be opened; trying again`));
      });
      this.#source = source;
    }
    /** @param {MessageEvent<string>} event */
    #receive({ data, lastEventId }) {
      const message = JSON.parse(data);
      if (message.event === "pusher:connection_established") return this.#greet(JSON.parse(message.data), lastEventId);
      this.#cursor = lastEventId;
      const details = /^(pusher|tabwire):/.test(message.event) ? JSON.parse(message.data) : {};
      if (message.event === "pusher:error" && details.code === 4009) {
        this.close();
        return this.#options.onError?.(bridgeError(details.message, { code: "terminated" }));
      }
      for (const channel of details.channels ?? [message.channel ?? details.channel]) {
        const wish = this.#wishes.get(channel?.startsWith("#server-to-user-") ? "" : channel);
        if (wish?.replay && !isNews(wish.replay, message.event)) continue;
        (wish?.listener ?? this.#options.onMessage)?.({ ...message, channel });
      }
    }
    /**
     * @param {Session} session
     * @param {string} id The stream's cursor, which heartbeats keep fresh; or the head, if the history was lost.
     */
    #greet(session, id) {
      const since = !this.#cursor || epochOf(id) === epochOf(this.#cursor) ? id : this.#cursor;
      this.#cursor = id;
      this.#session = session;
      this.#failures = 0;
      for (const [name, wish] of this.#wishes) {
        if (wish.wasGranted) wish.replay = { since, heard: 0, ...wish.replay, received: 0 };
        void this.#request(session, name, wish);
      }
      this.#signals.dispatchEvent(new Event("change"));
    }
    /**
     * @param {string} name
     * @param {Omit<Wish, "resolve" | "reject">} wanted
     * @returns {Promise<void>}
     */
    #wish(name, wanted) {
      return new Promise((resolve, reject) => {
        if (this.#isClosed) throw bridgeError("the connection is closed");
        const earlier = this.#wishes.get(name);
        earlier?.resolve();
        const wish = { ...wanted, replay: earlier?.replay, resolve, reject };
        this.#wishes.set(name, wish);
        if (this.#session) void this.#request(this.#session, name, wish);
      });
    }
    /**
     * Asks for a wish until it is granted, refused or withdrawn, or its session ends.
     * @param {Session} session
     * @param {string} name
     * @param {Wish} wish
     */
    async #request(session, name, wish) {
      const isCurrent = () => this.#session === session && this.#wishes.get(name) === wish;
      const attempt = async () => {
        const credentials = await wish.sign(session.socket_id);
        const body = { ...credentials, channel: wish.channel, last_event_id: wish.replay?.since };
        if (isCurrent()) await this.#post(session, wish.route, body);
      };
      for (let failures = 0; isCurrent(); failures++) {
        const error = await this.#inTurn(name, attempt).then(() => void 0, asBridgeError);
        if (!isCurrent()) return;
        if (!error) {
          wish.wasGranted = true;
          setTimeout(() => isCurrent() && delete wish.replay, REPLAY_MS);
          return wish.resolve();
        }
        error.channel = wish.channel;
        const isPassing = [404, 408, 429].includes(error.status) || error.status >= 500;
        if (wish.wasGranted && !isPassing) this.#options.onError?.(error);
        if (!isPassing && (error.status !== 0 || !wish.wasGranted)) {
          this.#wishes.delete(name);
          return wish.reject(error);
        }
        await new Promise((resolve) => setTimeout(resolve, pause(failures)));
      }
    }
    /**
     * @param {string} name
     * @param {() => Promise<void>} task
     */
    #inTurn(name, task) {
      const turn = (this.#turns.get(name) ?? Promise.resolve()).then(task, task);
      this.#turns.set(name, turn);
      return turn.finally(() => this.#turns.get(name) === turn && this.#turns.delete(name));
    }
    /**
     * @param {Session} session
     * @param {string} route
     * @param {object} body
     */
    async #post({ token }, route, body) {
      const request = { method: "POST", body: JSON.stringify({ ...body, token }) };
      const response = await fetch(`${this.#appUrl}/${route}`, request).catch((error) => {
        throw asBridgeError(error);
      });
      const { error: code, message = `${route} answered ${response.status}` } = await response.json().catch(() => ({}));
      if (!response.ok) throw bridgeError(message, { status: response.status, code });
    }
  };

  // www/src/page/control.js
  var HOLD_MS = 2e3;
  var PING_MS = 5e3;
  var ANSWER_MS = 1e4;
  var Control = class {
    /** @type {ServiceWorkerContainer | undefined} */
    #container;
    #failure = "the worker does not control this page yet";
    /**
     * Resolves when streams may be opened. It is undefined once they may.
     * @type {Promise<void> | undefined}
     */
    hold;
    /** Whether this script has a worker of its own to look after. */
    isInCharge = false;
    /** @param {string | undefined} workerUrl With none, it talks to whichever worker controls the page. */
    constructor(workerUrl) {
      this.ready = this.#takeControl(workerUrl).then(
        () => true,
        (error) => {
          this.#failure = error.message;
          console.warn(`Tabwire: ${error.message}. Streams use the browser's own connections.`);
          return false;
        }
      );
      if (!this.#container || !workerUrl) return;
      this.isInCharge = true;
      setInterval(() => this.tell({ tabwire: "ping" }), PING_MS);
      if (!this.#container.controller) {
        const late = new Promise((resolve) => setTimeout(resolve, HOLD_MS));
        this.hold = Promise.race([this.ready, late]).then(() => this.hold = void 0);
      }
    }
    /** @param {string | undefined} workerUrl */
    async #takeControl(workerUrl) {
      if (!isSecureContext) throw new Error("service workers need HTTPS or localhost");
      const container = this.#container = navigator.serviceWorker;
      if (!container) throw new Error("this browser, or its private mode, has no service workers");
      if (!workerUrl) {
        if (container.controller) return;
        throw new Error("no worker controls this page");
      }
      const controlled = new Promise((resolve) => container.addEventListener("controllerchange", resolve));
      const registering = container.register(workerUrl).catch((error) => {
        throw new Error(`${workerUrl} could not be registered (${error.message})`);
      });
      if (container.controller?.scriptURL === workerUrl) return void registering.catch(() => {
      });
      await Promise.race([controlled, registering.then(claim)]);
      if (!container.controller) await controlled;
    }
    /**
     * Sends a command once the worker is in control, and gives its answer.
     * @param {{ tabwire: string, [name: string]: unknown }} message
     */
    async ask(message) {
      await this.hold;
      if (!this.#container?.controller) throw new Error(this.#failure);
      return ask(this.#container.controller, message);
    }
    /** @param {{ tabwire: string, [name: string]: unknown }} message */
    tell(message) {
      this.#container?.controller?.postMessage(message, []);
    }
  };
  async function claim(registration) {
    if (!location.href.startsWith(registration.scope)) {
      throw new Error(`this page is outside the worker's scope, ${registration.scope}`);
    }
    await ask(await activated(registration), { tabwire: "claim" });
  }
  function activated({ installing, waiting, active }) {
    const worker = installing ?? waiting ?? active;
    return new Promise((resolve, reject) => {
      const check = () => {
        if (worker?.state === "activated") resolve(worker);
        else if (!worker || worker.state === "redundant")
          reject(new Error("the worker failed to install, or was removed"));
      };
      worker?.addEventListener("statechange", check);
      check();
    });
  }
  function ask(worker, message) {
    const { port1, port2 } = new MessageChannel();
    return new Promise((resolve, reject) => {
      setTimeout(reject, ANSWER_MS, new DOMException(`${worker.scriptURL} did not answer`, "TimeoutError"));
      port1.addEventListener("message", ({ data }) => data.error ? reject(new Error(data.error)) : resolve(data.value));
      port1.start();
      worker.postMessage(message, [port2]);
    }).finally(() => port1.close());
  }

  // www/src/page/event-source.js
  var CURSOR_NOTICE = "tabwire:cursor";
  var MAX_REOPENS = 5;
  function wrapEventSource(Native, control) {
    const { CONNECTING, OPEN, CLOSED } = Native;
    const adopters = /* @__PURE__ */ new Set();
    class EventSource2 extends EventTarget {
      #url;
      #withCredentials;
      /** @type {number} */
      #readyState = CONNECTING;
      /** @type {InstanceType<typeof Native> | undefined} */
      #inner;
      #types = /* @__PURE__ */ new Set(["open", "message", "error", CURSOR_NOTICE]);
      /** @type {Map<string, Function>} */
      #handlers = /* @__PURE__ */ new Map();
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
            }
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
        if (!this.#isOnGateway && this.#readyState === OPEN) {
          control.tell({ tabwire: "cursor", url: this.#inner?.url, cursor: this.#cursor });
        }
        this.#isOnGateway = false;
        this.#enter(CONNECTING, "error");
      }
      /** Either the server refused the stream, which is final, or the worker was stopped under it. */
      async #onClosed() {
        const inner = this.#inner;
        const shouldReopen = this.#reopens++ < MAX_REOPENS && await this.#shouldReopen();
        if (this.#inner !== inner) return;
        if (shouldReopen) return this.#reopen();
        this.#enter(CLOSED, "error");
        this.close();
      }
      #adopt = async () => {
        const inner = this.#inner;
        const shouldReopen = inner && !this.#isOnGateway && await this.#shouldReopen();
        if (shouldReopen && this.#inner === inner && !this.#isOnGateway) this.#reopen();
      };
      /** A worker that is stopped or replaced never answers, but the next one will. */
      async #shouldReopen() {
        const question = () => control.ask({ tabwire: "should-reopen", url: this.#inner?.url });
        return question().catch((error) => error.name === "TimeoutError" && question()).catch(() => false);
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
    Object.setPrototypeOf(EventSource2.prototype, Native.prototype);
    Object.assign(EventSource2, { CONNECTING, OPEN, CLOSED });
    return {
      EventSource: (
        /** @type {typeof Native} */
        /** @type {unknown} */
        EventSource2
      ),
      adoptAll: () => adopters.forEach((adopt) => adopt())
    };
  }

  // www/src/page/main.js
  function install() {
    const script = (
      /** @type {HTMLScriptElement | null} */
      document.currentScript
    );
    const named = script?.dataset.worker;
    const workerUrl = named ? new URL(named, document.baseURI) : new URL("sw.js", script?.src || location.origin);
    const control = new Control(named === "" ? void 0 : workerUrl.href);
    const adoptAll = control.isInCharge ? takeOverStreams(control) : () => {
    };
    const enabled = new BroadcastChannel("tabwire:enabled");
    enabled.addEventListener("message", adoptAll);
    window.tabwire = {
      ready: control.ready,
      status: () => control.ask({ tabwire: "status" }).catch((error) => {
        return { state: "unavailable", reason: error.message, upstreams: 0, memoryBytes: 0, keys: [] };
      }),
      // With no gateway there is nothing to reset, and a logout must not fail for that.
      async reset() {
        if ((await tabwire.status()).upstreams > 0) await control.ask({ tabwire: "reset" });
      },
      disable: () => control.ask({ tabwire: "disable" }),
      async enable() {
        await control.ask({ tabwire: "enable" });
        enabled.postMessage(null);
        adoptAll();
      },
      connect: (appUrl, options = {}) => new BridgeConnection(appUrl, options)
    };
  }
  function takeOverStreams(control) {
    const wrapped = wrapEventSource(window.EventSource, control);
    window.EventSource = wrapped.EventSource;
    if (control.hold) holdFetchedStreams(control.hold);
    return wrapped.adoptAll;
  }
  function holdFetchedStreams(hold) {
    const original = window.fetch;
    const holding = async (input, init) => {
      const request = input instanceof Request ? input : void 0;
      const isGet = (init?.method ?? request?.method ?? "GET").toUpperCase() === "GET";
      if (isGet && new Headers(init?.headers ?? request?.headers).get("accept")?.includes("text/event-stream"))
        await hold;
      return original(input, init);
    };
    window.fetch = holding;
    void hold.then(() => window.fetch === holding && (window.fetch = original));
  }
  if (!Object.hasOwn(window, "tabwire")) install();
})();
