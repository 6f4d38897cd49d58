// Generated from www/src by `npm run bundle`.
(() => {
  // www/src/page/time.js
  var FIRST_PAUSE_MS = 1e3;
  var LONGEST_PAUSE_MS = 3e4;
  function sleep(milliseconds) {
    return new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
  function nextEvent(target, type) {
    return new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));
  }
  async function sleepUnlessOnline(milliseconds) {
    const done = new AbortController();
    const online = new Promise((resolve) => window.addEventListener("online", resolve, { signal: done.signal }));
    await Promise.race([sleep(milliseconds), online]);
    done.abort();
  }
  function backOff(failures) {
    return Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
  }

  // www/src/page/url.js
  function resolveUrl(url2, base = document.baseURI) {
    return Object.assign(new URL(url2, base), { username: "", password: "" }).href;
  }

  // www/src/page/worker/hold.js
  var HARMLESS_STREAMS = 5;
  var CROWDED_HOLD_MS = 1e4;
  var Hold = class {
    #milliseconds;
    #settled;
    /** @type {Promise<unknown> | undefined} */
    #wait;
    #streams = 0;
    isOver = false;
    /**
     * @param {Promise<unknown>} settled Resolves when the worker has control, or never will.
     * @param {number} milliseconds The longest wait, counted from the first one.
     */
    constructor(settled, milliseconds) {
      this.#milliseconds = milliseconds;
      this.#settled = settled.then(() => this.isOver = true);
    }
    /** Gives a promise to wait for, or nothing if there is no need to wait. */
    wait() {
      if (this.isOver) return void 0;
      this.#wait ??= Promise.race([this.#settled, sleep(this.#milliseconds)]).then(() => this.isOver = true);
      return this.#wait;
    }
    /** Like `wait`, for a request that will keep its connection. */
    waitToStream() {
      const wait = this.wait();
      if (!wait || ++this.#streams <= HARMLESS_STREAMS) return wait;
      return Promise.all([wait, Promise.race([this.#settled, sleep(CROWDED_HOLD_MS)])]);
    }
  };

  // www/src/page/worker/messages.js
  var ANSWER_MS = 1e4;
  function ask(worker2, command) {
    const { port1, port2 } = new MessageChannel();
    return new Promise((resolve, reject) => {
      const silence = `the service worker ${worker2.scriptURL} is not Tabwire's, or does not answer`;
      setTimeout(reject, ANSWER_MS, new DOMException(silence, "TimeoutError"));
      port1.addEventListener("message", ({ data }) => {
        if (data?.error) reject(new Error(data.error));
        else resolve(data?.value);
      });
      port1.start();
      worker2.postMessage(command, [port2]);
    }).finally(() => port1.close());
  }
  async function expectGateway(worker2) {
    const status = await ask(worker2, { tabwire: "status" });
    if (!status?.state) throw new Error(`the service worker ${worker2.scriptURL} is not Tabwire's`);
  }

  // www/src/page/patch.js
  function patchMethod(owner, name, around) {
    const original = owner[name];
    const patched = new Proxy(original, {
      apply: (_, self, args) => around(self, args, () => Reflect.apply(original, self, args))
    });
    owner[name] = patched;
    return () => {
      if (owner[name] === patched) owner[name] = original;
    };
  }
  function patchAttribute(prototype, name, find) {
    const { get, set } = (
      /** @type {PropertyDescriptor} */
      Object.getOwnPropertyDescriptor(prototype, name)
    );
    const patch = (accessor, redirect) => accessor && new Proxy(accessor, {
      apply(_, self, args) {
        const other = find(self);
        return other ? redirect(other, args[0]) : Reflect.apply(accessor, self, args);
      }
    });
    Object.defineProperty(prototype, name, {
      get: patch(get, (other) => other[name]),
      set: patch(set, (other, value) => other[name] = value)
    });
  }
  function patchConstructor(name, construct) {
    const patched = new Proxy(window[name], { construct: (_, args, newTarget) => construct(args, newTarget) });
    patched.prototype.constructor = patched;
    Object.assign(window, { [name]: patched });
  }

  // www/src/page/worker/app-turn.js
  var AFTER_LOAD_MS = 1e3;
  var LONGEST_TURN_MS = 2e3;
  var LOCK = "tabwire:register";
  var AppTurn = class {
    #container;
    #register;
    #ourUrl;
    #hasCalled;
    /**
     * Make it before the app runs.
     * @param {ServiceWorkerContainer} container
     * @param {string} ourUrl
     */
    constructor(container, ourUrl) {
      this.#container = container;
      this.#register = container.register.bind(container);
      this.#ourUrl = ourUrl;
      this.#hasCalled = new Promise((resolve) => {
        patchMethod(ServiceWorkerContainer.prototype, "register", (_self, [url2, options], proceed) => {
          resolve(void 0);
          return navigator.locks.request(LOCK, async () => {
            await this.#makeWay(url2, options?.scope).catch(() => {
            });
            return proceed();
          });
        });
      });
    }
    /** Resolves once the app has asked to register a worker, or shows no sign that it will. */
    async letAppGoFirst() {
      await Promise.race([this.#hasCalled, likelyTimeToRegister(), sleep(LONGEST_TURN_MS)]);
    }
    /**
     * Runs `work` while no page with this script can register a worker. It gets the browser's own `register`.
     * @template T
     * @param {(register: ServiceWorkerContainer["register"]) => Promise<T>} work
     * @returns {Promise<T>}
     */
    async exclusively(work) {
      return navigator.locks.request(LOCK, () => work(this.#register));
    }
    /**
     * @param {string | URL} url
     * @param {string | undefined} scope
     */
    async #makeWay(url2, scope2) {
      const appUrl = resolveUrl(String(url2));
      const appScope = scope2 === void 0 ? resolveUrl("./", appUrl) : resolveUrl(scope2);
      const registration = await this.#container.getRegistration(appScope);
      if (registration?.scope !== appScope || appUrl === this.#ourUrl) return;
      const { installing, waiting, active } = registration;
      const urls = [installing, waiting, active].flatMap((worker2) => worker2?.scriptURL ?? []);
      if (urls.length > 0 && urls.every((one) => one === this.#ourUrl)) await registration.unregister();
    }
  };
  async function likelyTimeToRegister() {
    await headParsed();
    if (!document.querySelector("link[rel~=manifest]")) return;
    if (document.readyState !== "complete") await nextEvent(window, "load");
    await sleep(AFTER_LOAD_MS);
  }
  async function headParsed() {
    if (document.body || document.readyState !== "loading") return;
    let observer;
    await new Promise((resolve) => {
      observer = new MutationObserver(() => document.body && resolve(void 0));
      observer.observe(document.documentElement, { childList: true });
    });
    observer?.disconnect();
  }

  // www/src/page/worker/registration.js
  var REGISTRATIONS_PER_TAB = 3;
  var REGISTRATIONS_KEY = "tabwire:registrations";
  var OTHER_PAGE_MS = 5e3;
  async function takeControl(container, choice, controlled, onUnexpectedClaim) {
    if (!container.controller && new URL(document.URL).username) {
      throw new Error("a worker cannot take control of a page whose address holds a user name");
    }
    const turn = new AppTurn(container, choice.url);
    const appsTurn = container.controller ? void 0 : turn.letAppGoFirst();
    let registration = await pageRegistration(container);
    if (!registration) await appsTurn;
    if (!registration || mayNeedOurs(registration, choice)) {
      const rival = registration && newestWorker(registration);
      if (rival) await expectGateway(rival);
      registration = await turn.exclusively((register2) => registerUnlessTaken(container, choice, register2));
    }
    if (registration.active?.scriptURL !== choice.url && newestWorker(registration)?.scriptURL === choice.url) {
      await Promise.race([activation(registration), controlled]);
    }
    const worker2 = await Promise.race([activeWorker(registration), controlled.then(() => null)]);
    if (!worker2 || container.controller) return;
    if (worker2.state === "activated" && worker2.scriptURL !== choice.url) onUnexpectedClaim(worker2);
    await Promise.race([controlled, ask(worker2, { tabwire: "claim" })]);
    await controlled;
  }
  function pageRegistration(container) {
    return container.getRegistration(resolveUrl(location.href));
  }
  function mayNeedOurs(registration, { url: url2, isNamed }) {
    const worker2 = newestWorker(registration);
    return !worker2 || isNamed && worker2.scriptURL !== url2;
  }
  async function registerUnlessTaken(container, choice, register2) {
    const registration = await pageRegistration(container);
    if (registration && !newestWorker(registration)) {
      await Promise.race([nextEvent(registration, "updatefound"), sleep(OTHER_PAGE_MS)]);
    }
    if (registration && !mayNeedOurs(registration, choice)) return registration;
    const worker2 = registration && newestWorker(registration);
    if (worker2) await expectGateway(worker2);
    return registerOurs(choice, register2);
  }
  async function registerOurs({ url: url2, scope: scope2 }, register2) {
    const earlier = Number(withSessionStorage((storage) => storage.getItem(REGISTRATIONS_KEY)));
    if (earlier >= REGISTRATIONS_PER_TAB) throw new Error(`something on this site keeps removing or replacing ${url2}`);
    const registration = await register2(trusted(url2), { scope: scope2 && resolveUrl(scope2) }).catch((error) => {
      throw new Error(`${url2} could not be registered (${error.message})`);
    });
    if (!resolveUrl(location.href).startsWith(registration.scope)) {
      throw new Error(`this page is outside the worker's scope, ${registration.scope}`);
    }
    withSessionStorage((storage) => storage.setItem(REGISTRATIONS_KEY, String(earlier + 1)));
    return registration;
  }
  function withSessionStorage(use) {
    try {
      return use(sessionStorage) ?? 0;
    } catch {
      return 0;
    }
  }
  function trusted(url2) {
    try {
      const policy = (
        /** @type {any} */
        window.trustedTypes?.createPolicy("tabwire", { createScriptURL: () => url2 })
      );
      return policy?.createScriptURL(url2) ?? url2;
    } catch {
      return url2;
    }
  }
  async function activeWorker(registration) {
    while (!registration.active) {
      const worker2 = await activation(registration);
      if (worker2.state === "activated") return worker2;
    }
    return registration.active;
  }
  async function activation(registration) {
    const worker2 = survivor(registration);
    while (worker2.state !== "activated" && isAlive(worker2)) await nextEvent(worker2, "statechange");
    return survivor(registration);
  }
  function survivor({ installing, waiting, active }) {
    const worker2 = [installing, waiting, active].find(isAlive);
    if (!worker2) throw new Error("the worker failed to install, or was removed");
    return worker2;
  }
  function isAlive(worker2) {
    return worker2 !== null && worker2.state !== "redundant";
  }
  function newestWorker({ installing, waiting, active }) {
    return installing ?? waiting ?? active;
  }

  // www/src/page/worker/gateway.js
  var DEFAULT_HOLD_MS = 3e3;
  var PING_MS = 5e3;
  var CHANGE_MS = 2e3;
  var UPDATE_POLL_MS = 250;
  var GATEWAY = /* @__PURE__ */ Symbol.for("tabwire.gateway");
  function pageGateway() {
    return window.tabwire && Reflect.get(window.tabwire, GATEWAY);
  }
  var Gateway = class extends EventTarget {
    /** @type {ServiceWorkerContainer | undefined} */
    #container;
    /** @type {ServiceWorkerRegistration | undefined} */
    #registration;
    /**
     * The controller, once it has answered as a gateway.
     * @type {ServiceWorker | undefined}
     */
    #worker;
    /**
     * Why there is no gateway, once that is known.
     * @type {string | undefined}
     */
    #failure;
    /** @type {Promise<boolean> | undefined} */
    #verdict;
    /** @type {ServiceWorker | undefined} */
    #unexpectedClaimer;
    #changedAt = -Infinity;
    #holdMs;
    #enabled = new BroadcastChannel("tabwire:enabled");
    /** @type {Hold | undefined} */
    hold;
    /** Whether `WebSocket` is patched, by this copy of the code or by another. */
    carriesPusher = false;
    /**
     * @param {import("./registration.js").WorkerChoice | undefined} choice With none, nothing is registered.
     * @param {number} [holdMs]
     */
    constructor(choice, holdMs) {
      super();
      this.hasChosenHold = holdMs !== void 0;
      this.#holdMs = holdMs ?? DEFAULT_HOLD_MS;
      this.#enabled.addEventListener("message", () => this.dispatchEvent(new Event("enabled")));
      const controlled = this.#takeControl(choice).then(
        () => true,
        (error) => this.#standAside(error.message)
      );
      if (choice && this.#container && !this.#container.controller) this.hold = new Hold(controlled, this.#holdMs);
      this.ready = controlled.then((isControlled) => isControlled && this.#latestVerdict());
    }
    get isSupported() {
      return this.#container !== void 0;
    }
    /** The worker that a request would now go through, unless it is known to hold no gateway. */
    get controller() {
      return this.#failure ? null : this.#container?.controller ?? null;
    }
    /** Whether one worker is giving way to another. */
    get isChanging() {
      return Boolean(this.#registration?.waiting) || performance.now() < this.#changedAt + CHANGE_MS;
    }
    /**
     * Sends a command, and gives its answer.
     * @param {Command} command
     */
    async ask(command) {
      await this.hold?.wait();
      if (!this.controller) throw new Error(this.#failure ?? "the worker does not control this page yet");
      return ask(this.controller, command);
    }
    /** Whether a stream that is opened now would be served by a gateway. It waits out a first visit and an update. */
    async isServing() {
      await this.hold?.wait();
      if (this.controller && !this.#worker) await Promise.race([this.#verdict, sleep(this.#holdMs)]);
      const deadline = performance.now() + this.#holdMs;
      while (this.#worker) {
        const status = await ask(this.#worker, { tabwire: "status" }).catch(() => void 0);
        if (status?.state !== "updating" || performance.now() > deadline) return status?.state === "on";
        await sleep(UPDATE_POLL_MS);
        await this.#verdict;
      }
      return false;
    }
    /**
     * Whether the streams of a bridge's app take a connection each, as they do if it has no link or a rule says so.
     * @param {string} appUrl
     */
    async cannotShare(appUrl) {
      const { keys } = await this.ask({ tabwire: "status" });
      const streamUrl = new URL(`${appUrl}/sse`).href;
      const modes = keys.filter(({ url: url2 }) => url2.startsWith(streamUrl)).map(({ mode }) => mode);
      return modes.length > 0 && !modes.includes("link");
    }
    async enable() {
      await this.ask({ tabwire: "enable" });
      this.#enabled.postMessage(null);
      this.dispatchEvent(new Event("enabled"));
    }
    /** @param {Command} command */
    tell(command) {
      this.#worker?.postMessage(command, []);
    }
    /** @param {import("./registration.js").WorkerChoice | undefined} choice */
    async #takeControl(choice) {
      if (!isSecureContext) throw new Error("service workers need HTTPS or localhost");
      const container = navigator.serviceWorker;
      if (!container) throw new Error("this browser, or its private mode, has no service workers");
      this.#container = container;
      setInterval(() => this.tell({ tabwire: "ping" }), PING_MS);
      const controlled = new Promise((resolve) => {
        container.addEventListener("controllerchange", (event) => resolve(this.#onChange(event)));
      });
      if (container.controller) this.#identify();
      if (choice) await takeControl(container, choice, controlled, (worker2) => this.#unexpectedClaimer = worker2);
      else if (!container.controller) throw new Error("no worker controls this page");
    }
    /** @param {Event} event */
    #onChange(event) {
      if (this.#container?.controller === this.#unexpectedClaimer) event.stopImmediatePropagation();
      if (this.#verdict) this.#changedAt = performance.now();
      this.#identify();
    }
    #identify() {
      const container = this.#container;
      const worker2 = container?.controller;
      this.#worker = void 0;
      this.#failure = void 0;
      if (!worker2) return;
      void pageRegistration(container).then((registration) => this.#registration = registration);
      this.#verdict = expectGateway(worker2).then(
        () => container.controller === worker2 && this.#use(worker2),
        (error) => container.controller === worker2 && this.#standAside(error.message)
      );
    }
    /**
     * A worker may be replaced before it has answered.
     * @returns {Promise<boolean>}
     */
    async #latestVerdict() {
      const verdict = this.#verdict;
      const isGateway = Boolean(await verdict);
      return verdict === this.#verdict ? isGateway : this.#latestVerdict();
    }
    /** @param {ServiceWorker} worker */
    #use(worker2) {
      this.#worker = worker2;
      this.#failure = void 0;
      this.dispatchEvent(new Event("available"));
      return true;
    }
    /** @param {string} reason */
    #standAside(reason) {
      if (this.#worker) {
        console.warn(`Tabwire: ${reason}.`);
        return true;
      }
      if (!this.#failure) console.warn(`Tabwire: ${reason}. Streams use the browser's own connections.`);
      this.#failure = reason;
      return false;
    }
  };

  // www/src/page/bridge/cursors.js
  var UNKNOWN_CURSOR = "unknown";
  var Cursors = class {
    /** @type {Map<string, string>} */
    #cursors = /* @__PURE__ */ new Map();
    /**
     * The channels that the bridge has confirmed on the current stream.
     * @type {Set<string>}
     */
    #joined = /* @__PURE__ */ new Set();
    /** @param {string} channel */
    has(channel) {
      return this.#cursors.has(channel);
    }
    /**
     * The cursor to subscribe with, if the channel has missed anything.
     * @param {string} channel
     */
    resumeFrom(channel) {
      return this.#joined.has(channel) ? void 0 : this.#cursors.get(channel);
    }
    /**
     * @param {string} channel
     * @param {string} cursor Where an earlier stream left the channel.
     */
    restore(channel, cursor) {
      this.#cursors.set(channel, cursor);
    }
    /**
     * @param {string} channel
     * @param {string} [start] Where the channel starts, unless it is resuming.
     */
    confirm(channel, start = UNKNOWN_CURSOR) {
      this.#joined.add(channel);
      if (!this.#cursors.has(channel)) this.#cursors.set(channel, start);
    }
    /**
     * @param {string} cursor
     * @param {string} [channel] An event's. A heartbeat has none, and speaks for every channel that has been confirmed.
     */
    advance(cursor, channel) {
      for (const name of channel === void 0 ? this.#joined : [channel]) {
        if (this.#joined.has(name)) this.#cursors.set(name, cursor);
      }
    }
    /** @param {string} channel */
    forget(channel) {
      this.#joined.delete(channel);
      this.#cursors.delete(channel);
    }
    /** Called when the stream has ended. */
    interrupt() {
      this.#joined.clear();
    }
    entries() {
      return this.#cursors.entries();
    }
  };

  // www/src/page/bridge/errors.js
  function bridgeError(message, details) {
    return Object.assign(new Error(message), { status: 0 }, details);
  }
  function asBridgeError(error) {
    return bridgeError(String(error?.message ?? error), { status: error?.status ?? 0, code: error?.code, cause: error });
  }
  async function refusalIn(response, route) {
    const body = await response.json().catch(() => void 0);
    const { status } = response;
    return bridgeError(body?.message ?? `${route} answered ${status}`, { status, code: body?.error });
  }

  // www/src/page/bridge/http.js
  var MAX_FORMER_IDS = 16;
  async function* readStream(appUrl, { format, formerIds }, init) {
    const query = new URLSearchParams({ format });
    for (const id of formerIds) query.append("former", id);
    const response = await request(appUrl, `sse?${query}`, { ...init, headers: { accept: "text/event-stream" } });
    if (!response.body || !response.headers.get("content-type")?.startsWith("text/event-stream")) {
      throw bridgeError(`${appUrl}/sse is not an event stream`, { status: response.status });
    }
    const reader = response.body.getReader();
    const leave = (event) => event.persisted && reader.cancel().catch(() => {
    });
    window.addEventListener("pagehide", leave);
    try {
      for await (const block of blocksOf(reader)) {
        if (init.signal.aborted) return;
        yield block;
      }
    } finally {
      window.removeEventListener("pagehide", leave);
      reader.cancel().catch(() => {
      });
    }
  }
  async function* blocksOf(reader) {
    const decoder = new TextDecoder();
    let unfinished = "";
    for (; ; ) {
      const chunk = await reader.read().catch(() => void 0);
      if (!chunk?.value) return;
      const blocks = (unfinished + decoder.decode(chunk.value, { stream: true })).split("\n\n");
      unfinished = blocks.pop() ?? "";
      yield* blocks.map(parse);
    }
  }
  async function post(appUrl, route, body, init) {
    const response = await request(appUrl, route, { ...init, method: "POST", body: JSON.stringify(body) });
    await response.arrayBuffer().catch(() => {
    });
  }
  function withFormerId(formerIds, socketId) {
    return [...formerIds, socketId].slice(-MAX_FORMER_IDS);
  }
  async function request(appUrl, route, init) {
    const response = await fetch(`${appUrl}/${route}`, init).catch((error) => {
      throw asBridgeError(error);
    });
    if (!response.ok) throw await refusalIn(response, route.split("?")[0]);
    return response;
  }
  function parse(text) {
    return { data: /^data: (.*)$/s.exec(text)?.[1] };
  }

  // www/src/page/bridge/listeners.js
  var CACHE_CHANNEL = /^(private-encrypted-|private-|presence-large-|presence-)?cache-/;
  var Listeners = class {
    #channel;
    /** @type {Set<Listener>} */
    #listeners = /* @__PURE__ */ new Set();
    /**
     * What each new listener has yet to hear.
     * @type {Map<Listener, Tabwire.Message[]>}
     */
    #unheard = /* @__PURE__ */ new Map();
    /** @type {{ count?: number, members?: Record<string, unknown> } | undefined} */
    #confirmation;
    /** @type {Tabwire.Message | undefined} */
    #cached;
    /** @type {Tabwire.Message | undefined} */
    #count;
    /** @param {string} channel */
    constructor(channel) {
      this.#channel = channel;
    }
    get isEmpty() {
      return this.#listeners.size === 0;
    }
    /** @param {Listener} listener */
    add(listener) {
      if (this.#listeners.has(listener)) return;
      this.#listeners.add(listener);
      if (!this.#confirmation) return;
      const data = JSON.stringify(this.#confirmation);
      const confirmation = { event: "pusher:subscription_succeeded", channel: this.#channel, data };
      const opening = [confirmation, this.#cached, this.#count].filter((message) => message !== void 0);
      this.#unheard.set(listener, opening);
      queueMicrotask(() => this.#catchUp(listener));
    }
    /** @param {Listener} [listener] With none, all of them leave. */
    remove(listener) {
      if (listener) this.#listeners.delete(listener);
      else this.#listeners.clear();
    }
    /** @param {Tabwire.Message} message */
    deliver(message) {
      this.#remember(message);
      for (const listener of Array.from(this.#listeners)) {
        this.#catchUp(listener);
        if (this.#listeners.has(listener)) notify(listener, { ...message });
      }
    }
    /** @param {Listener} listener */
    #catchUp(listener) {
      const opening = this.#unheard.get(listener) ?? [];
      this.#unheard.delete(listener);
      for (const message of opening) if (this.#listeners.has(listener)) notify(listener, { ...message });
    }
    /** @param {Tabwire.Message} message */
    #remember(message) {
      const { event } = message;
      if (event === "pusher:subscription_succeeded") this.#confirmation = JSON.parse(message.data);
      else if (event === "pusher:subscription_count") this.#count = message;
      else if (event === "tabwire:gap") this.#cached = void 0;
      else if (/^(pusher:member_|tabwire:members$)/.test(event)) this.#updateRoster(event, JSON.parse(message.data));
      else if (CACHE_CHANNEL.test(this.#channel) && !event.startsWith("client-")) this.#cached = message;
    }
    /**
     * @param {string} event
     * @param {{ id: string, info: unknown, count?: number, removed?: string[] }} change
     */
    #updateRoster(event, { id, info, count, removed = [] }) {
      const roster = this.#confirmation;
      if (!roster?.members) return;
      const members = new Map(Object.entries(roster.members));
      if (event === "pusher:member_added") members.set(id, info);
      for (const gone of event === "pusher:member_removed" ? [id] : removed) members.delete(gone);
      roster.members = Object.fromEntries(members);
      roster.count = count ?? members.size;
    }
  };
  function notify(listener, value) {
    try {
      listener?.(value);
    } catch (error) {
      reportError(error);
    }
  }

  // www/src/page/bridge/subscription.js
  var Subscription = class {
    wasGranted = false;
    /** @type {() => void} */
    resolve = () => {
    };
    /** @type {(error: Tabwire.BridgeError) => void} */
    reject = () => {
    };
    /**
     * @param {string | undefined} channel A sign-in has none.
     * @param {(socketId: string) => object | Promise<object>} sign Gives the request's credentials.
     */
    constructor(channel, sign) {
      this.channel = channel;
      this.sign = sign;
      this.listeners = new Listeners(channel ?? "");
      this.outcome = new Promise((resolve, reject) => {
        this.resolve = resolve;
        this.reject = reject;
      });
    }
  };

  // www/src/page/bridge/connection.js
  var SIGN_IN = "#server-to-user-";
  var TERMINATED = 4009;
  var Connection = class extends EventTarget {
    #appUrl = "";
    #options;
    /** @type {Tabwire.ConnectionState} */
    #state = "connecting";
    /** @type {Session | undefined} */
    #session;
    /** @type {string[]} */
    #formerIds = [];
    /** @type {Map<string, Subscription>} */
    #subscriptions = /* @__PURE__ */ new Map();
    #cursors = new Cursors();
    /**
     * The latest POST about each channel, which the next one must not overtake.
     * @type {Map<string, Promise<unknown>>}
     */
    #turns = /* @__PURE__ */ new Map();
    /** @type {AbortController | undefined} */
    #stream;
    /**
     * @param {string | URL} appUrl
     * @param {Tabwire.ConnectOptions} [options]
     */
    constructor(appUrl, options = {}) {
      super();
      this.#options = options;
      if (typeof document === "undefined") return;
      this.#appUrl = resolveUrl(appUrl).replace(/\/$/, "");
      void this.#stayConnected();
    }
    get state() {
      return this.#state;
    }
    get socketId() {
      return this.#session?.socket_id;
    }
    /** @type {Tabwire.Connection["subscribe"]} */
    async subscribe(channel, listener, { signal } = {}) {
      this.#expectOpen();
      if (signal?.aborted) return;
      const { authorize } = this.#options;
      const sign = (socket_id) => authorize && /^(private|presence)-/.test(channel) ? authorize({ socket_id, channel_name: channel }) : {};
      const subscription = this.#subscriptions.get(channel) ?? this.#add(channel, new Subscription(channel, sign));
      const own = signal ? (message) => listener(message) : listener;
      subscription.listeners.add(own ?? this.#options.onMessage);
      signal?.addEventListener("abort", () => this.unsubscribe(channel, own).catch((error) => this.#report(error)));
      await subscription.outcome;
    }
    /** @type {Tabwire.Connection["unsubscribe"]} */
    async unsubscribe(channel, listener) {
      const subscription = this.#subscriptions.get(channel);
      subscription?.listeners.remove(listener);
      await Promise.resolve();
      if (!subscription?.listeners.isEmpty || this.#subscriptions.get(channel) !== subscription) return;
      this.#drop(channel);
      subscription.resolve();
      const session = this.#session;
      if (!session) return;
      await this.#inTurn(channel, () => this.#post(session, "unsubscribe", { channel })).catch((error) => {
        if (error.status !== 404 && this.#session === session) throw error;
      });
    }
    /** @type {Tabwire.Connection["signin"]} */
    async signin(authenticate) {
      this.#expectOpen();
      this.#subscriptions.get(SIGN_IN)?.resolve();
      await this.#add(SIGN_IN, new Subscription(void 0, (socket_id) => authenticate({ socket_id }))).outcome;
    }
    /** @type {Tabwire.Connection["publish"]} */
    async publish(channel, event, data) {
      while (!this.#session) {
        this.#expectOpen();
        await nextEvent(this, "statechange");
      }
      const session = this.#session;
      await this.#inTurn(channel, () => this.#post(session, "publish", { channel, event, data }));
    }
    close() {
      this.#session = void 0;
      this.#stream?.abort();
      for (const { reject } of this.#subscriptions.values()) reject(bridgeError("the connection is closed"));
      this.#subscriptions.clear();
      this.#enter("closed");
    }
    async #stayConnected() {
      for (let failures = 0; this.#state !== "closed"; failures++) {
        await this.#read().catch((error) => {
          const { message, status, code } = asBridgeError(error);
          const details = { status, code, cause: error };
          this.#report(bridgeError(`${this.#appUrl}/sse could not be opened (${message}); trying again`, details));
        });
        if (this.#session) {
          failures = 0;
          this.#formerIds = withFormerId(this.#formerIds, this.#session.socket_id);
          this.#session = void 0;
          this.#cursors.interrupt();
          this.#enter("reconnecting");
        }
        await sleepUnlessOnline(backOff(failures));
      }
    }
    /** Reads one stream to its end. */
    async #read() {
      const stream = this.#stream = new AbortController();
      const { signal } = stream;
      const gateway2 = pageGateway();
      if (gateway2 && !await gateway2.isServing()) {
        for (const type of ["available", "enabled"]) {
          gateway2.addEventListener(type, () => stream.abort(), { signal });
        }
      }
      const credentials = this.#options.withCredentials ? "include" : "same-origin";
      const messages = readStream(
        this.#appUrl,
        { format: "cursors", formerIds: this.#formerIds },
        { credentials, signal }
      );
      try {
        for await (const { data } of messages) if (data !== void 0) this.#receive(data);
      } catch (error) {
        if (!signal.aborted) throw error;
      } finally {
        stream.abort();
      }
    }
    /** @param {string} data */
    #receive(data) {
      const { cursor, ...message } = JSON.parse(data);
      if (message.event === "tabwire:cursor") return cursor && this.#cursors.advance(cursor);
      const details = /^(pusher|tabwire):/.test(message.event) ? protocolData(message) : {};
      if (message.event === "pusher:connection_established" && !message.channel) return this.#greet(details);
      if (message.event === "pusher:error" && details.code === TERMINATED) {
        notify(this.#options.onError, bridgeError(details.message, { code: "terminated" }));
        return this.close();
      }
      for (const channel of details.channels ?? [message.channel ?? details.channel]) {
        this.#route({ ...message, channel }, cursor);
      }
    }
    /**
     * @param {Tabwire.Message} message
     * @param {string | undefined} cursor
     */
    #route(message, cursor) {
      if (message.channel === void 0) return notify(this.#options.onMessage, message);
      const name = nameOf(message.channel);
      const subscription = this.#subscriptions.get(name);
      if (!subscription) return;
      if (message.event === "pusher:subscription_succeeded") this.#cursors.confirm(name, cursor);
      else if (cursor) this.#cursors.advance(cursor, name);
      if (name === SIGN_IN) notify(this.#options.onMessage, message);
      else subscription.listeners.deliver(message);
      this.#resolveIfResumable(name, subscription);
    }
    /**
     * A POST's answer can overtake the confirmation on the stream. Until that gives a cursor, a cut would lose events.
     * @param {string} name
     * @param {Subscription} subscription
     */
    #resolveIfResumable(name, subscription) {
      if (subscription.wasGranted && this.#cursors.has(name)) subscription.resolve();
    }
    /** @param {Session} session */
    #greet(session) {
      this.#session = session;
      const signIn = this.#subscriptions.get(SIGN_IN);
      if (signIn) void this.#request(session, SIGN_IN, signIn);
      for (const [name, subscription] of this.#subscriptions) {
        if (subscription !== signIn) void this.#request(session, name, subscription);
      }
      this.#enter("connected");
    }
    /**
     * @param {string} name
     * @param {Subscription} subscription
     */
    #add(name, subscription) {
      this.#subscriptions.set(name, subscription);
      if (this.#session) void this.#request(this.#session, name, subscription);
      return subscription;
    }
    /** @param {string} name */
    #drop(name) {
      this.#subscriptions.delete(name);
      this.#cursors.forget(name);
    }
    /**
     * Asks for a subscription until it is granted, refused or withdrawn, or its session ends.
     * @param {Session} session
     * @param {string} name
     * @param {Subscription} subscription
     */
    async #request(session, name, subscription) {
      const { channel } = subscription;
      const isCurrent = () => this.#session === session && this.#subscriptions.get(name) === subscription;
      const attempt = async () => {
        const credentials = await subscription.sign(session.socket_id);
        if (channel?.startsWith("presence-")) await Promise.allSettled([this.#turns.get(SIGN_IN)]);
        const body = { ...credentials, channel, last_event_id: this.#cursors.resumeFrom(name) };
        if (isCurrent()) await this.#post(session, name === SIGN_IN ? "signin" : "subscribe", body);
      };
      for (let failures = 0; isCurrent(); failures++) {
        const error = await this.#inTurn(name, attempt).then(() => void 0, asBridgeError);
        if (!isCurrent()) return;
        if (!error) {
          subscription.wasGranted = true;
          return this.#resolveIfResumable(name, subscription);
        }
        error.channel = channel;
        const isTemporary = [404, 408, 429].includes(error.status) || error.status >= 500;
        if (subscription.wasGranted && !isTemporary) this.#report(error);
        if (!isTemporary && (error.status !== 0 || !subscription.wasGranted)) {
          this.#drop(name);
          return subscription.reject(error);
        }
        await sleep(backOff(failures));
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
    #post({ token }, route, body) {
      return post(this.#appUrl, route, { ...body, token });
    }
    /** @param {Tabwire.ConnectionState} state */
    #enter(state) {
      if (this.#state === state || this.#state === "closed") return;
      this.#state = state;
      this.dispatchEvent(new Event("statechange"));
    }
    /** @param {Tabwire.BridgeError} error */
    #report(error) {
      if (this.#state !== "closed") notify(this.#options.onError, error);
    }
    #expectOpen() {
      if (this.#state === "closed") throw bridgeError("the connection is closed");
    }
  };
  function nameOf(channel) {
    return channel.startsWith(SIGN_IN) ? SIGN_IN : channel;
  }
  function protocolData({ data }) {
    try {
      return JSON.parse(data) ?? {};
    } catch {
      return {};
    }
  }

  // www/src/page/handlers.js
  var { addEventListener, removeEventListener } = EventTarget.prototype;
  function defineHandlers(holder, target, types) {
    for (const type of types) {
      let handler = null;
      const listener = (event) => handler?.call(target, event);
      Object.defineProperty(holder, `on${type}`, {
        configurable: true,
        get: () => handler,
        set(value) {
          handler = typeof value === "function" ? value : null;
          (handler ? addEventListener : removeEventListener).call(target, type, listener);
        }
      });
    }
    return holder;
  }

  // www/src/page/mark.js
  function markId() {
    return `${Date.now()}-${Math.random().toString(36).slice(2)}`;
  }

  // www/src/page/event-source/stream.js
  var CURSOR_NOTICE = "tabwire:cursor";
  var TYPE_NOTICE = "tabwire:type";
  var BRIDGE_GREETING = "pusher:connection_established";
  var MAX_REOPENS = 5;
  var CONNECTING = 0;
  var OPEN = 1;
  var CLOSED = 2;
  var { addEventListener: addEventListener2 } = EventTarget.prototype;
  var Stream = class {
    #native;
    #gateway;
    #onClosed;
    /** @type {EventSource | undefined} */
    #connection;
    #types = /* @__PURE__ */ new Set(["open", "message", "error", CURSOR_NOTICE, TYPE_NOTICE, BRIDGE_GREETING]);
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
    constructor({ native, gateway: gateway2, onClosed }, { url: url2, withCredentials, newTarget }) {
      this.#native = native;
      this.#gateway = gateway2;
      this.#onClosed = onClosed;
      this.url = new URL(url2, document.baseURI).href;
      this.withCredentials = withCredentials;
      const hold2 = gateway2.hold?.waitToStream();
      this.isGenuine = !hold2;
      this.source = hold2 ? Reflect.construct(EventTarget, [], newTarget) : this.#connect(url2, newTarget);
      void hold2?.then(() => this.#reconnect());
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
      if (this.#connection) addEventListener2.call(this.#connection, type, this.#onEvent, true);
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
    #connect(url2, newTarget = this.#native.Class) {
      const marked2 = `${url2.split("#")[0].trim()}#tabwire=page:${markId()}:${encodeURIComponent(this.#cursor)}`;
      const init = { withCredentials: this.withCredentials };
      const connection = Reflect.construct(this.#native.Class, [marked2, init], newTarget);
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
        this.#gateway.tell({ tabwire: "closed-early", url: this.#native.url(connection) });
      }
      if (connection) this.#native.close(connection);
      this.#connection = void 0;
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
    async #wasLost(url2, servedBy) {
      if (servedBy && servedBy !== this.#gateway.controller) return true;
      return this.#gateway.ask({ tabwire: "was-lost", url: url2 }).catch(() => true);
    }
  };
  function copy(event) {
    if (!(event instanceof MessageEvent)) return new Event(event.type);
    const { type, data, origin, lastEventId } = event;
    return new MessageEvent(type, { data, origin, lastEventId });
  }

  // www/src/page/event-source/install.js
  var EVENT_TYPES = ["open", "message", "error"];
  var streams = /* @__PURE__ */ new WeakMap();
  var handlers = /* @__PURE__ */ new WeakMap();
  function installEventSource(gateway2) {
    const open = /* @__PURE__ */ new Set();
    const page = { native: nativeParts(), gateway: gateway2, onClosed: (stream) => open.delete(stream) };
    let hasStandIns = false;
    patchPrototype();
    patchConstructor("EventSource", (args, newTarget) => {
      if (args.length === 0 || !isHttp(args[0])) return Reflect.construct(page.native.Class, args, newTarget);
      const request2 = { url: String(args[0]), withCredentials: Boolean(args[1]?.withCredentials), newTarget };
      const stream = new Stream(page, request2);
      streams.set(stream.source, stream);
      open.add(stream);
      if (!stream.isGenuine) {
        handlers.set(stream.source, defineHandlers({}, stream.source, EVENT_TYPES));
        if (!hasStandIns) watchListeners(EventTarget.prototype);
        hasStandIns = true;
      }
      return stream.source;
    });
    patchMethod(window, "stop", (_self, _args, proceed) => {
      for (const stream of open) stream.expectStop();
      return proceed();
    });
    gateway2.addEventListener("available", () => open.forEach((stream) => stream.moveIfEarly()));
    gateway2.addEventListener("enabled", () => open.forEach((stream) => void stream.moveToGateway()));
  }
  function nativeParts() {
    const { readyState, url: url2, close } = Object.getOwnPropertyDescriptors(EventSource.prototype);
    return {
      Class: EventSource,
      readyState: (source) => readyState.get?.call(source) ?? EventSource.CLOSED,
      url: (source) => url2.get?.call(source) ?? "",
      close: (source) => close.value?.call(source)
    };
  }
  function patchPrototype() {
    const { prototype } = EventSource;
    for (const name of ["url", "withCredentials", "readyState"]) {
      patchAttribute(prototype, name, (source) => streams.get(source));
    }
    for (const type of EVENT_TYPES) patchAttribute(prototype, `on${type}`, (source) => handlers.get(source));
    patchMethod(prototype, "close", (source, _args, proceed) => {
      const stream = streams.get(source);
      return stream ? stream.close() : proceed();
    });
    Object.defineProperty(prototype, "addEventListener", {
      configurable: true,
      writable: true,
      // It looks the inherited method up at each call, since a framework may yet replace that.
      value: function addEventListener3(...args) {
        return EventTarget.prototype.addEventListener.apply(this, args);
      }
    });
    watchListeners(prototype);
  }
  function watchListeners(prototype) {
    for (const name of ["addEventListener", "when"].filter((method) => Object.hasOwn(prototype, method))) {
      patchMethod(prototype, name, (target, [type], proceed) => {
        streams.get(target)?.listenFor(String(type));
        return proceed();
      });
    }
  }
  function isHttp(url2) {
    try {
      return /^https?:$/.test(new URL(url2, document.baseURI).protocol);
    } catch {
      return false;
    }
  }

  // www/src/page/fetch.js
  function installFetch(gateway2) {
    const original = window.fetch;
    const restore = patchMethod(window, "fetch", (_self, [input, init], proceed) => {
      const needsMark = (init?.cache ?? input?.cache) === "no-store";
      const isOurs = (needsMark || gateway2.hold?.isOver === false) && getsStream(input, init);
      return isOurs ? fetchAfter(gateway2.hold?.waitToStream(), original, input, init) : proceed();
    });
    void gateway2.ready.then((isReady) => isReady || restore());
  }
  async function fetchAfter(wait, send, input, init) {
    const request2 = new Request(input, init);
    const signal = init?.signal === void 0 && input instanceof Request ? input.signal : init?.signal;
    if (wait && !request2.signal.aborted) await Promise.race([wait, nextEvent(request2.signal, "abort")]);
    return send(marked(request2), { signal, referrer: request2.referrer, referrerPolicy: request2.referrerPolicy });
  }
  function marked(request2) {
    if (request2.cache !== "no-store") return request2;
    return new Request(`${request2.url.split("#")[0]}#tabwire=fetch:${markId()}`, request2);
  }
  function getsStream(input, init) {
    const request2 = input instanceof Request ? input : void 0;
    try {
      const method = init?.method ?? request2?.method ?? "GET";
      const headers = init?.headers ?? request2?.headers;
      const accept = headers && !("next" in headers) ? new Headers(headers).get("accept") : null;
      return method.toUpperCase() === "GET" && accept?.includes("text/event-stream");
    } catch {
      return false;
    }
  }

  // www/src/page/push/database.js
  function transact(database, store, makeRequest, parameters) {
    return new Promise((resolve, reject) => {
      const opening = indexedDB.open(database, 1);
      opening.addEventListener("upgradeneeded", () => opening.result.createObjectStore(store, parameters));
      opening.addEventListener("error", () => reject(opening.error));
      opening.addEventListener("success", () => {
        const transaction = opening.result.transaction(store, "readwrite");
        const request2 = makeRequest(transaction.objectStore(store));
        transaction.addEventListener("complete", () => resolve(request2.result));
        transaction.addEventListener("abort", () => reject(transaction.error));
        opening.result.close();
      });
    });
  }

  // www/src/page/push/device.js
  var DATABASE = "tabwire-push";
  var STORE = "device";
  var loadDevice = () => transact(DATABASE, STORE, (store) => store.get(STORE));
  var saveDevice = (device) => transact(DATABASE, STORE, (store) => store.put(device, STORE));
  async function register(device, subscription, { token, interests }) {
    const body = { token: btoa(JSON.stringify(subscription)), interests, replaces: device.id };
    const { id } = await call("POST", `${device.api}/devices/web`, body, token);
    await saveDevice({ ...device, id, endpoint: subscription.endpoint, interests: interests ?? device.interests });
    return id;
  }
  async function call(method, url2, body, token) {
    const response = await fetch(url2, {
      method,
      headers: token ? { authorization: `Bearer ${token}` } : {},
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(1e4)
    });
    if (response.ok) return response.json();
    const refusal = await response.json().catch(() => ({}));
    throw new Error(refusal.message ?? `the bridge answered ${response.status}`);
  }
  function keyOf({ options }) {
    const bytes = new Uint8Array(options.applicationServerKey ?? []);
    return btoa(String.fromCharCode(...bytes)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  }

  // www/src/page/push/api.js
  function createPush(findRegistration) {
    const isSupported = "PushManager" in window && "Notification" in window && "locks" in navigator;
    const inTurn = async (change) => navigator.locks.request("tabwire-push", change);
    return {
      isSupported,
      async subscribe(options) {
        if (!isSupported) throw new Error("this browser has no Web Push here");
        if (!options?.appId) throw new TypeError("push.subscribe() needs an appId");
        if (Notification.permission !== "granted" && await Notification.requestPermission() !== "granted") {
          throw new DOMException("the user has not allowed notifications", "NotAllowedError");
        }
        const registration = await findRegistration({ create: true });
        if (!registration) throw new Error("no gateway controls this page, so nothing would show a notification");
        return inTurn(() => subscribe(registration.pushManager, options));
      },
      // With no device there is nothing to do, and a logout must not fail for that.
      signOut: async () => isSupported ? inTurn(() => signOut(findRegistration)) : void 0,
      unsubscribe: async () => isSupported ? inTurn(() => unsubscribe(findRegistration)) : void 0
    };
  }
  async function subscribe(pushManager, { appId, bridge = "/", token, interests }) {
    const api = `${resolveUrl(String(bridge)).replace(/\/$/, "")}/device_api/v1/instances/${encodeURIComponent(appId)}`;
    const { vapidPublicKey: key } = await call("GET", `${api}/web-vapid-public-key`);
    const stored = await loadDevice();
    const existing = await pushManager.getSubscription();
    const isShared = existing !== null && (existing.endpoint !== stored?.endpoint || stored.isShared);
    if (existing && keyOf(existing) !== key) {
      if (isShared) throw new Error("this site already subscribes with another key; set it as push.vapid_private_key");
      await existing.unsubscribe();
    }
    const subscription = await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key });
    const device = { ...stored?.api === api && stored, api, key, isShared, endpoint: subscription.endpoint };
    await saveDevice(device);
    return register(device, subscription, { token, interests });
  }
  async function signOut(findRegistration) {
    const device = await loadDevice();
    if (!device) return;
    const registration = await findRegistration({ create: false });
    if (!await tellBridge(device, "/user")) await forget(registration);
    for (const notification of await registration?.getNotifications() ?? []) {
      if (notification.data?.tabwire) notification.close();
    }
  }
  async function unsubscribe(findRegistration) {
    const device = await loadDevice();
    if (!device) return;
    if (await tellBridge(device, "") && device.isShared) await saveDevice(void 0);
    else await forget(await findRegistration({ create: false }));
  }
  function tellBridge({ api, id }, part) {
    return call("DELETE", `${api}/devices/web/${id}${part}`).then(
      () => true,
      () => false
    );
  }
  async function forget(registration) {
    await (await registration?.pushManager.getSubscription())?.unsubscribe();
    await saveDevice(void 0);
  }

  // www/src/page/install.js
  function install({ worker: worker2, hold: hold2 }) {
    if (Object.hasOwn(window, "tabwire")) return pageGateway();
    const gateway2 = new Gateway(worker2, hold2);
    if (worker2 && gateway2.isSupported) {
      installEventSource(gateway2);
      installFetch(gateway2);
    }
    window.tabwire = Object.defineProperty(createApi(gateway2), GATEWAY, { value: gateway2 });
    return gateway2;
  }
  function unavailable(reason) {
    return { state: "unavailable", reason, upstreams: 0, memoryBytes: 0, keys: [] };
  }
  function createApi(gateway2) {
    const status = () => gateway2.ask({ tabwire: "status" }).catch((error) => unavailable(error.message));
    return {
      ready: gateway2.ready,
      status,
      // With no gateway there is nothing to reset, and a logout must not fail for that.
      async reset() {
        if ((await status()).upstreams > 0) await gateway2.ask({ tabwire: "reset" });
      },
      disable: () => gateway2.ask({ tabwire: "disable" }),
      enable: () => gateway2.enable(),
      connect: (appUrl, options) => new Connection(appUrl, options),
      push: createPush(
        async ({ create }) => !create || await gateway2.ready ? pageRegistration(navigator.serviceWorker) : void 0
      )
    };
  }

  // www/src/page/pusher/host.js
  var REJOIN_MS = 3e4;
  var Host = class {
    /** Whether a socket of this page has tried the link. */
    isTried = false;
    /** Whether a stream has shown that the server is a bridge. */
    isBridge = false;
    /** Whether the latest socket to be greeted rode the link. */
    wasOnLink = false;
    /** @type {Map<string, { cursor: string, rejoinBy?: number }[]>} */
    #cursors = /* @__PURE__ */ new Map();
    /**
     * For each client that is not connected, the socket ids that it has had.
     * @type {string[][]}
     */
    #clients = [];
    /** The socket ids of the next client in line. It stays in line until a socket is greeted for it. */
    nextClient() {
      const formerIds = this.#clients.shift();
      if (formerIds) this.#clients.push(formerIds);
      return formerIds ?? [];
    }
    /**
     * @param {string[]} formerIds What `nextClient` gave.
     * @param {boolean} isOnLink
     */
    connected(formerIds, isOnLink) {
      this.isBridge ||= isOnLink;
      this.wasOnLink = isOnLink;
      this.#clients = this.#clients.filter((client) => client !== formerIds);
      for (const left of [...this.#cursors.values()].flat()) left.rejoinBy ??= Date.now() + REJOIN_MS;
    }
    /**
     * @param {string[]} formerIds
     * @param {Iterable<[channel: string, cursor: string]>} cursors
     */
    interrupted(formerIds, cursors) {
      this.#clients.push(formerIds);
      for (const left of [...this.#cursors.values()].flat()) if (!isExpired(left)) left.rejoinBy = void 0;
      for (const [channel, cursor] of cursors) {
        this.#cursors.set(channel, [...this.#cursors.get(channel) ?? [], { cursor }]);
      }
    }
    /**
     * Where a broken socket left this channel, if one did.
     * @param {string} channel
     */
    takeCursor(channel) {
      const [left, ...others] = this.#cursors.get(channel) ?? [];
      if (others.length > 0) this.#cursors.set(channel, others);
      else this.#cursors.delete(channel);
      return left && isExpired(left) ? UNKNOWN_CURSOR : left?.cursor;
    }
  };
  function isExpired({ rejoinBy = Infinity }) {
    return Date.now() > rejoinBy;
  }

  // www/src/page/pusher/frames.js
  function parseFrame(text) {
    try {
      return Object(JSON.parse(String(text)));
    } catch {
      return {};
    }
  }
  function dataOf({ data }) {
    return typeof data === "string" ? parseFrame(data) : data ?? {};
  }
  function gapFrame(channel) {
    const addressee = channel.startsWith("private-encrypted-") ? void 0 : channel;
    return JSON.stringify({ event: "tabwire:gap", channel: addressee, data: JSON.stringify({ channels: [channel] }) });
  }

  // www/src/page/pusher/replay.js
  var Replay = class {
    #host;
    #cursors = new Cursors();
    /**
     * The channels that the client has asked for, and not left.
     * @type {Set<string>}
     */
    #wanted = /* @__PURE__ */ new Set();
    /** @type {string | undefined} */
    #socketId;
    #awaitsPong = false;
    /** @param {import("./host.js").Host} host */
    constructor(host) {
      this.#host = host;
      this.formerIds = host.nextClient();
    }
    /**
     * Takes a frame from the client, and gives the frame to send on a stream.
     * @param {string} text
     */
    outgoing(text) {
      const frame = parseFrame(text);
      const data = dataOf(frame);
      const { channel } = data;
      if (frame.event === "pusher:ping") this.#awaitsPong = true;
      if (frame.event === "pusher:unsubscribe") {
        this.#wanted.delete(channel);
        this.#cursors.forget(channel);
        this.#host.takeCursor(channel);
      }
      if (frame.event !== "pusher:subscribe") return text;
      const left = this.#wanted.has(channel) ? void 0 : this.#host.takeCursor(channel);
      if (left) this.#cursors.restore(channel, left);
      this.#wanted.add(channel);
      const cursor = this.#cursors.resumeFrom(channel);
      return cursor ? JSON.stringify({ ...frame, data: { ...data, last_event_id: cursor } }) : text;
    }
    /**
     * Takes what the bridge sent, and gives the frames for the client.
     * @param {string} text
     * @param {boolean} isOnLink A WebSocket has no replay, so there a channel that comes back is told of a gap.
     * @returns {string[]}
     */
    incoming(text, isOnLink) {
      const frame = parseFrame(text);
      const { event, channel, cursor } = frame;
      if (event === "pusher_internal:subscription_succeeded" && channel && this.#wanted.has(channel)) {
        const hasGap = !isOnLink && this.#cursors.resumeFrom(channel) !== void 0;
        if (hasGap) this.#cursors.forget(channel);
        this.#cursors.confirm(channel, cursor);
        return hasGap && this.#host.isBridge ? [text, gapFrame(channel)] : [text];
      }
      if (cursor) this.#cursors.advance(cursor, channel);
      if (event === "tabwire:cursor") return [];
      if (event === "tabwire:gap" && channel) return [gapFrame(channel)];
      if (event === "pusher:pong") this.#awaitsPong = false;
      if (event === "pusher:connection_established" && !this.#socketId) {
        this.#socketId = dataOf(frame).socket_id;
        this.#host.connected(this.formerIds, isOnLink);
      }
      return [text];
    }
    /** The client has closed the socket. It means to stay away, unless it has given up waiting for a pong. */
    closed() {
      if (this.#awaitsPong) this.broke();
    }
    /** The socket has ended, and the client will open another. */
    broke() {
      if (!this.#socketId) return;
      this.#host.interrupted(withFormerId(this.formerIds, this.#socketId), this.#cursors.entries());
    }
  };

  // www/src/page/pusher/stream-transport.js
  var FRAMES_PER_POST = 50;
  var TEXT_PER_POST = 1e4;
  var TOO_LARGE = 1009;
  var ABNORMAL = { code: 1006, reason: "", wasClean: false };
  var StreamTransport = class {
    #appUrl;
    #gateway;
    #token = "";
    #abort = new AbortController();
    /** @type {string[]} */
    #queue = [];
    /** @type {Promise<void> | undefined} */
    #sending;
    #onFrame;
    /** How it ended, as a WebSocket's close event would say. */
    ending = ABNORMAL;
    /**
     * @param {string} appUrl
     * @param {import("../worker/gateway.js").Gateway} gateway
     * @param {(frame: string) => void} onFrame
     */
    constructor(appUrl, gateway2, onFrame) {
      this.#appUrl = appUrl;
      this.#gateway = gateway2;
      this.#onFrame = onFrame;
    }
    /**
     * Reads the stream to its end.
     * @param {string[]} formerIds
     * @param {Promise<void>} timeUp When to give up, if no greeting has come.
     * @returns {Promise<Outcome>}
     */
    async run(formerIds, timeUp) {
      let isGreeted = false;
      void timeUp.then(() => isGreeted || this.#abort.abort());
      const blocks = readStream(this.#appUrl, { format: "pusher", formerIds }, { signal: this.#abort.signal });
      try {
        for await (const { data: text } of blocks) {
          if (text === void 0) continue;
          const frame = parseFrame(text);
          if (!this.#token) {
            if (!frame.token) break;
            isGreeted = true;
            if (await this.#gateway.cannotShare(this.#appUrl)) return "unshared";
            this.#token = frame.token;
          }
          if (frame.event === "tabwire:close") {
            this.ending = { ...dataOf(frame), wasClean: true };
            break;
          }
          this.#onFrame(text);
        }
      } catch {
      } finally {
        this.#abort.abort();
      }
      return this.#token ? "over" : "refused";
    }
    /** @param {string} frame */
    send(frame) {
      this.#queue.push(frame);
      this.#sending ??= this.#sendQueue();
    }
    /** As on a WebSocket, the frames that were sent first still go out. */
    async close() {
      await this.#sending;
      this.#abort.abort();
    }
    /** One POST at a time keeps the frames in order. */
    async #sendQueue() {
      await Promise.resolve();
      while (this.#queue.length > 0 && !this.#abort.signal.aborted) {
        const frames = this.#queue.splice(0, batchSize(this.#queue));
        const keepalive = frames[0].length <= TEXT_PER_POST;
        await post(this.#appUrl, "send", { token: this.#token, frames }, { keepalive }).catch(
          (error) => this.#fail(error)
        );
      }
      this.#sending = void 0;
    }
    /**
     * Nobody knows whether those frames arrived, which is what a broken WebSocket means too.
     * @param {Tabwire.BridgeError} error
     */
    #fail({ status, message }) {
      if (status === 413) {
        this.#onFrame(JSON.stringify({ event: "pusher:error", data: { message, code: TOO_LARGE } }));
        this.ending = { code: TOO_LARGE, reason: message, wasClean: true };
      }
      this.#abort.abort();
    }
  };
  function batchSize(queue) {
    let text = 0;
    const overflow = queue.findIndex((frame, index) => {
      text += frame.length;
      return index === FRAMES_PER_POST || text > TEXT_PER_POST;
    });
    return overflow === -1 ? queue.length : Math.max(overflow, 1);
  }

  // www/src/page/pusher/socket.js
  var CONNECTING2 = 0;
  var OPEN2 = 1;
  var CLOSING = 2;
  var CLOSED2 = 3;
  var RETRY_MS = 5e3;
  var FIRST_SOCKET_MS = 1500;
  var GREETING_MS = 5e3;
  var FINAL_CODES = { first: 4001, last: 4099 };
  var PusherSocket = class extends EventTarget {
    #route;
    #replay;
    /** @type {StreamTransport | WebSocket | undefined} */
    #transport;
    /** @type {number} */
    #readyState = CONNECTING2;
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
      if (this.#readyState === CONNECTING2) throw new DOMException("The socket is still connecting", "InvalidStateError");
      if (this.#readyState !== OPEN2) return;
      const withCursor = this.#replay.outgoing(text);
      this.#transport?.send(this.#isOnLink ? withCursor : text);
    }
    /**
     * @param {number} [code]
     * @param {string} [reason]
     */
    close(code, reason = "") {
      if (this.#readyState >= CLOSING) return;
      const ending = this.#readyState === OPEN2 ? { code: code ?? 1005, reason, wasClean: true } : ABNORMAL;
      this.#readyState = CLOSING;
      this.#replay.closed();
      void Promise.resolve(this.#transport?.close(code, reason)).then(
        () => setTimeout(() => this.#announceClose(ending))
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
      const { appUrl, host, gateway: gateway2 } = this.#route;
      const timeUp = host.isTried || gateway2.hasChosenHold ? void 0 : sleep(FIRST_SOCKET_MS);
      const serving = gateway2.isServing();
      const isServing = await (timeUp ? Promise.race([serving, timeUp]) : serving);
      host.isTried = true;
      if (this.#readyState !== CONNECTING2) return "over";
      if (!isServing) return "unshared";
      const stream = new StreamTransport(appUrl, gateway2, (frame) => this.#receive(frame));
      this.#transport = stream;
      const outcome = await stream.run(this.#replay.formerIds, timeUp ?? sleep(GREETING_MS));
      if (outcome === "unshared") host.isBridge = true;
      if (outcome === "over") this.#end(stream.ending);
      return outcome;
    }
    /** With `mayReturn`, a greeting shows that the bridge is back, and the stream gets one more chance to replay. */
    #useWebSocket({ mayReturn = false } = {}) {
      if (this.#readyState !== CONNECTING2) return;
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
        const isGreeting = this.#readyState === CONNECTING2 && parseFrame(data).event === "pusher:connection_established";
        if (!isGreeting || !mayReturn) return this.#receive(data);
        Object.assign(socket, { onerror: null, onclose: null, onmessage: null }).close();
        if (await this.#useStream() !== "over") this.#useWebSocket();
      };
    }
    /** @param {string} frame */
    #receive(frame) {
      if (this.#readyState === CONNECTING2) {
        this.#readyState = OPEN2;
        this.dispatchEvent(new Event("open"));
      }
      if (this.#readyState !== OPEN2) return;
      const { origin } = new URL(this.url);
      for (const data of this.#replay.incoming(frame, this.#isOnLink)) {
        if (this.#readyState === OPEN2) this.dispatchEvent(new MessageEvent("message", { data, origin }));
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
      this.#readyState = CLOSED2;
      this.dispatchEvent(new CloseEvent("close", { code, reason, wasClean }));
    }
  };

  // www/src/page/pusher/install.js
  var hosts = /* @__PURE__ */ new Map();
  function carryPusherSockets(gateway2) {
    if (gateway2.carriesPusher || !gateway2.isSupported) return;
    gateway2.carriesPusher = true;
    const Native = WebSocket;
    patchConstructor("WebSocket", (args, newTarget) => {
      const openWebSocket = () => Reflect.construct(Native, args, newTarget);
      const isPlain = args[1] === void 0 && newTarget.prototype === Native.prototype;
      return isPlain ? openSocket(gateway2, String(args[0]), openWebSocket) : openWebSocket();
    });
  }
  function openSocket(gateway2, url2, openWebSocket) {
    const match = /^ws(s?:\/\/([^/?#:@]+|\[[^\]]+\])(?::\d+)?((?:\/[^?#]*)?\/app\/[^/?#]+))\?protocol=7(&|$)/.exec(url2);
    if (!match) return openWebSocket();
    const [, address, hostname, path] = match;
    if (hostname.endsWith(".pusher.com")) return openWebSocket();
    const host = hosts.get(hostname + path) ?? new Host();
    hosts.set(hostname + path, host);
    Object.setPrototypeOf(PusherSocket.prototype, WebSocket.prototype);
    return new PusherSocket({ url: url2, appUrl: `http${address}`, host, gateway: gateway2, openWebSocket });
  }

  // www/src/page/main.js
  var script = (
    /** @type {HTMLScriptElement | null} */
    document.currentScript
  );
  var { worker, scope, hold, pusher } = script?.dataset ?? {};
  var url = worker ? resolveUrl(worker) : resolveUrl("sw.js", script?.src || location.origin);
  var gateway = install({
    worker: worker === "" ? void 0 : { url, scope, isNamed: worker !== void 0 },
    hold: /^\d+$/.test(hold ?? "") ? Number(hold) : void 0
  });
  if (gateway && pusher !== void 0) carryPusherSockets(gateway);
})();
