// Generated from www/src by `npm run bundle`.
(() => {
  // www/src/worker/scope.js
  var worker = (
    /** @type {ServiceWorkerGlobalScope & typeof globalThis} */
    /** @type {unknown} */
    self
  );

  // www/src/worker/commands.js
  async function answer(command, supervisor2, updates2) {
    const url = String(command.url);
    switch (command.tabwire) {
      case "ping":
        return void 0;
      case "claim":
        await worker.clients.claim();
        return true;
      case "take-over":
        return updates2.takeOver();
      case "make-way":
        return updates2.expectSuccessor();
      case "status":
        await supervisor2.started();
        return supervisor2.status();
      case "reset":
        return supervisor2.ask((gateway) => gateway.reset());
      case "disable":
        return supervisor2.setDisabled(true);
      case "enable":
        return supervisor2.setDisabled(false);
      case "should-reopen":
        return supervisor2.ask((gateway) => gateway.wouldServe(url));
      case "was-lost":
        return supervisor2.ask((gateway) => !gateway.hasSeen(url));
      case "cursor":
        return supervisor2.saveCursor(url, String(command.cursor));
      default:
        throw new Error(`this worker has no command "${command.tabwire}"`);
    }
  }

  // www/src/worker/expectation.js
  var HEADER = "tabwire-expect";
  function expectsStream(request) {
    return request.headers.has(HEADER);
  }
  function forward(request) {
    if (!expectsStream(request)) return fetch(request);
    const headers = new Headers(request.headers);
    headers.delete(HEADER);
    return fetch(request, { headers, referrer: request.referrer, referrerPolicy: request.referrerPolicy });
  }

  // www/src/worker/static-routes.js
  var FIRST_LINE = /^\/\*! Tabwire gateway /;
  var LAST_LINE = /\/\*! End of Tabwire gateway \*\/\s*$/;
  var FETCH_TIMEOUT_MS = 1e3;
  async function addStaticRoutes(event, isWanted) {
    if (!event.addRoutes) return;
    try {
      if ((isWanted ?? await holdsOnlyGateway()) !== true) return;
      await event.addRoutes({ condition: { not: { requestDestination: "" } }, source: "network" });
    } catch (error) {
      console.warn(`Tabwire: static routes could not be added (${error}), so every request passes through the worker.`);
    }
  }
  async function holdsOnlyGateway() {
    if (worker.tabwireProxy) return !worker.tabwireProxy.composed;
    const response = await fetch(worker.location.href, {
      cache: "no-cache",
      signal: AbortSignal.timeout(FETCH_TIMEOUT_MS)
    });
    const script = await response.text();
    return FIRST_LINE.test(script) && LAST_LINE.test(script);
  }

  // www/src/worker/reply.js
  var ERROR_DELAY_MS = 50;
  var Reply = class {
    /** @type {(response: Response | Promise<Response>) => void} */
    #respond = () => {
    };
    /** @type {ReadableStreamDefaultController<Uint8Array> | undefined} */
    #body;
    #isCancelled = false;
    /**
     * Where `resume` is stored when the response ends.
     * @type {string | undefined}
     */
    mark;
    /** @type {import("./store.js").Resume} */
    resume = { cursor: "" };
    /**
     * Called once, when the reader has taken all that was written.
     * @type {(() => void) | undefined}
     */
    onCaughtUp;
    /**
     * @param {FetchEvent} event
     * @param {boolean} isLikeEventSource
     */
    constructor(event, isLikeEventSource) {
      this.request = event.request;
      this.isLikeEventSource = isLikeEventSource;
      event.respondWith(new Promise((resolve) => this.#respond = resolve));
    }
    get isOpen() {
      return this.#body !== void 0;
    }
    /**
     * A browser may call `pull` or `cancel` from inside a write, so what follows from them waits for a microtask.
     * @param {ResponseInit} head
     * @param {() => void} onCancel
     */
    open(head, onCancel) {
      const source = {
        start: (controller) => this.#body = controller,
        pull: () => {
          if (this.onCaughtUp) queueMicrotask(this.onCaughtUp);
          this.onCaughtUp = void 0;
        },
        cancel: () => {
          this.#isCancelled = true;
          queueMicrotask(onCancel);
        }
      };
      const body = new ReadableStream(source, new ByteLengthQueuingStrategy({ highWaterMark: 0 }));
      try {
        this.#respond(new Response(body, head));
      } catch {
        this.#respond(new Response(body, { headers: { "content-type": "text/event-stream" } }));
      }
    }
    /**
     * Returns how many earlier bytes the reader had yet to take.
     * @param {Uint8Array} bytes
     */
    write(bytes) {
      if (!this.#body || this.#isCancelled) return 0;
      const behind = -(this.#body.desiredSize ?? 0);
      this.#body.enqueue(bytes);
      return behind;
    }
    close() {
      if (!this.#body) this.fail();
      else if (!this.#isCancelled) this.#body.close();
    }
    fail() {
      if (!this.#body) this.#respond(Response.error());
      else setTimeout(() => this.#body?.error(new TypeError("network error")), ERROR_DELAY_MS);
    }
    /** @param {Response | Promise<Response>} response */
    answer(response) {
      this.#respond(response);
    }
    /**
     * WebKit applies the CORS check to a worker's redirect.
     * @param {string} location
     */
    redirect(location) {
      const cors = { "access-control-allow-origin": worker.origin, "access-control-allow-credentials": "true" };
      this.#respond(new Response(null, { status: 307, headers: { location, ...cors } }));
    }
    /** Ends it in the way that makes its client ask again. */
    interrupt() {
      const { method, redirect, url } = this.request;
      if (!this.isOpen && method === "GET" && redirect === "follow") this.redirect(url);
      else if (this.isLikeEventSource) this.close();
      else this.fail();
    }
  };

  // www/src/worker/host.js
  var Host = class {
    /** @type {Map<number, Reply>} */
    #replies = /* @__PURE__ */ new Map();
    /** @type {Map<number, AbortController>} */
    #fetches = /* @__PURE__ */ new Map();
    #supervisor;
    #store;
    #updates;
    isAbandoned = false;
    /**
     * @param {Supervisor} supervisor
     * @param {import("./store.js").Store} store
     * @param {import("./updates.js").Updates} updates
     */
    constructor(supervisor2, store, updates2) {
      this.#supervisor = supervisor2;
      this.#store = store;
      this.#updates = updates2;
    }
    /** Closes every upstream, and makes every stream reconnect at its cursor. */
    abandon() {
      this.isAbandoned = true;
      for (const upstream of this.#fetches.keys()) this.abortFetch(upstream);
      for (const stream of this.#replies.keys()) void this.#end(stream, (reply) => reply.interrupt());
    }
    get isSuccessorWanted() {
      return this.#updates.isSuccessorWanted;
    }
    madeWay() {
      this.#updates.remindSuccessor();
    }
    /** @param {number} upstream */
    beginFetch(upstream) {
      const controller = new AbortController();
      this.#fetches.set(upstream, controller);
      return controller.signal;
    }
    /** @param {number} upstream */
    abortFetch(upstream) {
      const controller = this.#fetches.get(upstream);
      queueMicrotask(() => controller?.abort());
      this.endFetch(upstream);
    }
    /** @param {number} upstream */
    endFetch(upstream) {
      this.#fetches.delete(upstream);
    }
    /** @type {(stream: number, mark: string) => Promise<void>} */
    async load(stream, mark) {
      const stored = await this.#store.take(mark).catch(this.#supervisor.onStorageError);
      this.#tell((gateway) => gateway.loaded(stream, stored?.cursor, stored?.retry));
    }
    /** @param {string} mark */
    forget(mark) {
      this.#store.forget(mark).catch(this.#supervisor.onStorageError);
    }
    /** @type {(stream: number, mark: string) => void} */
    track(stream, mark) {
      const reply = this.#replies.get(stream);
      if (reply) reply.mark = mark;
    }
    /** @type {(stream: number, cursor: string, retry?: number) => void} */
    progress(stream, cursor, retry) {
      const reply = this.#replies.get(stream);
      if (reply) reply.resume = { cursor, retry };
    }
    /** @type {(stream: number, event: FetchEvent, isLikeEventSource: boolean) => void} */
    take(stream, event, isLikeEventSource) {
      this.#replies.set(stream, new Reply(event, isLikeEventSource));
    }
    /** @param {number} stream */
    request(stream) {
      return this.#replies.get(stream)?.request;
    }
    /** @type {(stream: number, statusText: string, headers: [string, string][]) => void} */
    open(stream, statusText, headers) {
      const reply = this.#replies.get(stream);
      reply?.open({ statusText, headers }, () => {
        if (this.#replies.get(stream) !== reply) return;
        this.#replies.delete(stream);
        this.#tell((gateway) => gateway.left(stream));
      });
    }
    /**
     * @param {number} stream
     * @param {Uint8Array} view A part of the instance's memory.
     * @returns {number} How many earlier bytes the reader had yet to take.
     */
    write(stream, view) {
      return this.#replies.get(stream)?.write(view.slice()) ?? 0;
    }
    /** @param {number} stream */
    awaitReader(stream) {
      const reply = this.#replies.get(stream);
      if (reply) reply.onCaughtUp = () => this.#tell((gateway) => gateway.caughtUp(stream));
    }
    /** @param {number} stream */
    close(stream) {
      void this.#end(stream, (reply) => reply.close());
    }
    /** @param {number} stream */
    fail(stream) {
      void this.#end(stream, (reply) => reply.fail());
    }
    /** @type {(stream: number, status: number, headers: [string, string][], body: string) => void} */
    answer(stream, status, headers, body) {
      void this.#end(stream, (reply) => reply.answer(new Response(body, { status, headers })));
    }
    /** @type {(stream: number, response: Response) => void} */
    relay(stream, response) {
      if (response.headers.has("location")) void this.#end(stream, (reply) => reply.answer(response));
      else this.#remove(stream)?.answer(response);
    }
    /** @type {(stream: number, url: string) => void} */
    redirect(stream, url) {
      this.#remove(stream)?.redirect(url);
    }
    /** @param {number} stream */
    forward(stream) {
      const reply = this.#remove(stream);
      reply?.answer(forward(reply.request));
    }
    /**
     * Stores the stream's cursor, and only then lets its reader see the end and reconnect.
     * @param {number} stream
     * @param {(reply: Reply) => void} end
     */
    async #end(stream, end) {
      const reply = this.#remove(stream);
      if (!reply) return;
      if (reply.mark) await this.#store.save(reply.mark, reply.resume).catch(this.#supervisor.onStorageError);
      try {
        end(reply);
      } catch {
        reply.fail();
      }
    }
    /** @param {number} stream */
    #remove(stream) {
      const reply = this.#replies.get(stream);
      this.#replies.delete(stream);
      return reply;
    }
    /** @param {(gateway: Gateway) => void} call */
    #tell(call) {
      if (!this.isAbandoned) this.#supervisor.tell(call);
    }
  };

  // www/src/worker/report.js
  var FIRST_REPORT_MS = 2e3;
  var INTERVAL_MS = 3e4;
  var TIMEOUT_MS = 2e4;
  var MAX_COUNT = 65535;
  function startReporting(url, readStatus, onAnswer) {
    let reported = { guesses: 0, stalls: 0, stepAsides: 0 };
    async function report() {
      setTimeout(report, INTERVAL_MS);
      const { streams, upstreams, carried, counters } = readStatus();
      const counts = {
        streams,
        // All that the proxy carries is on one connection.
        connections: upstreams - carried + Math.min(carried, 1),
        guesses: counters.guesses - reported.guesses,
        stalls: counters.stalls - reported.stalls,
        step_asides: counters.stepAsides - reported.stepAsides
      };
      const answer2 = await post(url, counts).catch((error) => console.warn(`Tabwire: a report failed (${error}).`));
      if (!answer2) return;
      reported = counters;
      if (typeof answer2.enabled === "boolean") await onAnswer(answer2.enabled);
    }
    setTimeout(report, FIRST_REPORT_MS);
  }
  async function post(url, counts) {
    const bounded = Object.entries(counts).map(([name, count]) => [name, Math.max(0, Math.min(count, MAX_COUNT))]);
    const response = await fetch(url, {
      method: "POST",
      body: JSON.stringify(Object.fromEntries(bounded)),
      credentials: "omit",
      referrerPolicy: "no-referrer",
      signal: AbortSignal.timeout(TIMEOUT_MS)
    });
    if (!response.ok) throw new Error(`status ${response.status}`);
    return await response.json().catch(() => void 0) ?? {};
  }

  // www/src/worker/store.js
  var DATABASE = "tabwire";
  var FORMAT = 1;
  var SETTINGS = "settings";
  var MARKS = "marks";
  var MARK_LIFETIME_MS = 30 * 24 * 3600 * 1e3;
  var Store = class {
    /** @type {Promise<IDBDatabase> | undefined} */
    #database;
    /** @param {Setting} name */
    async setting(name) {
      return Boolean(await this.#transact(SETTINGS, "readonly", (table) => table.get(name)));
    }
    /**
     * @param {Setting} name
     * @param {boolean} value
     */
    async set(name, value) {
      await this.#transact(SETTINGS, "readwrite", (table) => table.put(value, name));
    }
    /**
     * @param {string} mark
     * @param {Resume} resume
     */
    async save(mark, resume) {
      await this.#transact(MARKS, "readwrite", (table) => table.put(resume, mark));
    }
    /**
     * Removes the record as it reads it, since the stream is about to move on.
     * @param {string} mark
     * @returns {Promise<Resume | undefined>}
     */
    async take(mark) {
      const resume = await this.#transact(MARKS, "readonly", (table) => table.get(mark));
      if (resume) await this.forget(mark);
      return resume;
    }
    /** @param {string} mark */
    async forget(mark) {
      await this.#transact(MARKS, "readwrite", (table) => table.delete(mark));
    }
    async forgetExpired() {
      const expired = IDBKeyRange.upperBound(String(Date.now() - MARK_LIFETIME_MS));
      await this.#transact(MARKS, "readwrite", (table) => table.delete(expired));
    }
    /**
     * Gives the request's result once it is committed.
     * @param {string} name
     * @param {IDBTransactionMode} mode
     * @param {(table: IDBObjectStore) => IDBRequest} makeRequest
     */
    async #transact(name, mode, makeRequest) {
      this.#database ??= open();
      const transaction = (await this.#database).transaction(name, mode);
      const request = makeRequest(transaction.objectStore(name));
      await new Promise((resolve, reject) => {
        transaction.addEventListener("complete", resolve);
        transaction.addEventListener("abort", () => reject(transaction.error));
      });
      return request.result;
    }
  };
  function open() {
    return new Promise((resolve, reject) => {
      const request = indexedDB.open(DATABASE, FORMAT);
      request.addEventListener("upgradeneeded", () => {
        for (const name of [SETTINGS, MARKS]) request.result.createObjectStore(name);
      });
      request.addEventListener("success", () => {
        const database = request.result;
        database.addEventListener("versionchange", () => database.close());
        resolve(database);
      });
      request.addEventListener("error", () => {
        const newer = `the database "${DATABASE}" has a newer format than ${FORMAT}, which this worker reads`;
        reject(request.error?.name === "VersionError" ? newer : request.error);
      });
    });
  }

  // www/src/worker/supervisor.js
  var STORAGE_WAIT_MS = 5e3;
  var MAX_TRAPS = 3;
  var ENABLED_CHANNEL = "tabwire:enabled";
  var Supervisor = class {
    #config;
    #updates;
    #store = new Store();
    /** @type {{ gateway: Gateway, host: Host } | undefined} */
    #instance;
    /**
     * Resolves once the settings are known, or storage has failed.
     * @type {Promise<void> | undefined}
     */
    #loading;
    /**
     * A page sets `disabled`, and the answer to a report sets `switchedOff`.
     * @type {Record<import("./store.js").Setting, boolean> | undefined}
     */
    #settings;
    /** @type {string | undefined} */
    #storageFailure;
    /**
     * Why no instance can run.
     * @type {string | undefined}
     */
    #failure;
    #traps = 0;
    /**
     * @param {any} config
     * @param {import("./updates.js").Updates} updates
     */
    constructor(config2, updates2) {
      this.#config = config2;
      this.#updates = updates2;
    }
    start() {
      this.#loading ??= this.#load();
      if (this.#instance || this.#failure) return;
      let exports;
      try {
        exports = instantiate();
      } catch (error) {
        const hint = "a Content-Security-Policy on the worker's script must allow 'wasm-unsafe-eval'";
        return this.#giveUp(`WebAssembly did not start (${error}); ${hint}`);
      }
      try {
        const host = new Host(this, this.#store, this.#updates);
        this.#instance = { gateway: new exports.Gateway(this.#config, host), host };
      } catch (error) {
        return this.#giveUp(String(error));
      }
      this.#applySettings();
    }
    async started() {
      this.start();
      await this.#loading;
    }
    /**
     * Returns whether the gateway answers the request.
     * @param {FetchEvent} event
     */
    fetch(event) {
      this.start();
      return this.tell((gateway) => gateway.fetch(event));
    }
    noteActivity() {
      this.tell((gateway) => gateway.noteActivity());
    }
    /**
     * Calls the gateway if it is running.
     * @template T
     * @param {(gateway: Gateway) => T} call
     */
    tell(call) {
      try {
        return this.#instance && call(this.#instance.gateway);
      } catch (error) {
        this.#onTrap(error);
        return void 0;
      }
    }
    /**
     * Starts the gateway and calls it, or rejects with the reason why there is none.
     * @template T
     * @param {(gateway: Gateway) => T} call
     */
    async ask(call) {
      await this.started();
      if (this.#failure) throw new Error(this.#failure);
      return this.tell(call);
    }
    /** @returns {GatewayStatus} */
    status() {
      this.start();
      const status = this.tell((gateway) => gateway.status()) ?? unavailable(this.#failure);
      status.counters.stepAsides += this.#traps;
      if (status.state === "disabled" && this.#settings?.switchedOff) status.reason = "a report's answer switched it off";
      return status;
    }
    /** @param {boolean} isDisabled */
    async setDisabled(isDisabled) {
      await this.started();
      const failure = this.#failure ?? this.#storageFailure;
      if (failure) throw new Error(failure);
      await this.#change("disabled", isDisabled);
    }
    /**
     * Keeps the cursor of an `EventSource` that the browser has been serving.
     * @param {string} url
     * @param {string} cursor
     */
    async saveCursor(url, cursor) {
      const mark = await this.ask((gateway) => gateway.storageKey(url));
      const bytes = Array.from(new TextEncoder().encode(cursor), (byte) => String.fromCharCode(byte));
      if (mark) await this.#store.save(mark, { cursor: bytes.join("") });
    }
    /** @param {unknown} error */
    onUncaught(error) {
      if (error instanceof WebAssembly.RuntimeError) this.#onTrap(error);
    }
    /**
     * Without storage a cursor could be lost, so new streams are left to the browser. Open ones go on.
     * @param {unknown} error
     * @returns {undefined}
     */
    onStorageError = (error) => {
      this.#storageFailure = `IndexedDB is not usable (${error})`;
      this.#applySettings();
    };
    async #load() {
      const url = this.#config?.report;
      const hasReport = typeof url === "string";
      if (hasReport) startReporting(url, () => this.status(), this.#onSwitch);
      let timer;
      const late = new Promise((resolve) => {
        timer = setTimeout(() => resolve(this.onStorageError("it has not opened")), STORAGE_WAIT_MS);
      });
      await Promise.race([this.#readSettings(hasReport).catch(this.onStorageError), late]);
      clearTimeout(timer);
    }
    /** @param {boolean} hasReport */
    async #readSettings(hasReport) {
      const reads = [this.#store.setting("disabled"), hasReport && this.#store.setting("switchedOff")];
      const [disabled, switchedOff] = await Promise.all(reads);
      this.#settings = { disabled, switchedOff };
      this.#storageFailure = void 0;
      this.#applySettings();
      await this.#store.forgetExpired();
    }
    /** @param {boolean} isEnabled */
    #onSwitch = async (isEnabled) => {
      if (this.#settings?.switchedOff !== isEnabled) return;
      await this.#change("switchedOff", !isEnabled).catch(this.onStorageError);
      if (!isEnabled) return console.warn("Tabwire: the answer to a report has switched the gateway off.");
      const channel = new BroadcastChannel(ENABLED_CHANNEL);
      channel.postMessage(null);
      channel.close();
    };
    /**
     * @param {import("./store.js").Setting} name
     * @param {boolean} value
     */
    async #change(name, value) {
      await this.#store.set(name, value);
      if (this.#settings) this.#settings[name] = value;
      this.#applySettings();
    }
    #applySettings() {
      const [failure, settings] = [this.#storageFailure, this.#settings];
      if (failure) this.tell((gateway) => gateway.stepAside(failure));
      else if (settings) this.tell((gateway) => gateway.setEnabled(!settings.disabled && !settings.switchedOff));
    }
    /** @param {unknown} error */
    #onTrap(error) {
      const instance = this.#instance;
      if (!instance) return;
      this.#instance = void 0;
      instance.host.abandon();
      if (++this.#traps === MAX_TRAPS) return this.#giveUp(`the gateway has failed ${MAX_TRAPS} times (${error})`);
      console.error(`Tabwire: the gateway failed (${error}). It starts afresh, and its streams reconnect.`);
    }
    /** @param {string} reason */
    #giveUp(reason) {
      this.#failure = reason;
      console.error(`Tabwire: ${reason}. Streams use the browser's own connections.`);
    }
  };
  function unavailable(reason) {
    const counters = { proofs: 0, guesses: 0, stalls: 0, stepAsides: 1 };
    return { state: "unavailable", reason, streams: 0, upstreams: 0, carried: 0, counters, memoryBytes: 0, keys: [] };
  }

  // www/src/worker/updates.js
  var PROXY_WORKER = "/_tabwire/sw.js";
  var REMINDER_MS = 2e3;
  var Updates = class {
    #isComposed = Boolean(worker.tabwireProxy?.composed);
    #wasAskedToMakeWay = false;
    constructor() {
      if (!this.#isComposed) return;
      const skipWaiting = worker.skipWaiting.bind(worker);
      worker.skipWaiting = () => {
        worker.registration.active?.postMessage({ tabwire: "make-way" }, []);
        return skipWaiting();
      };
    }
    /** Whether open streams are to be ended for a waiting worker. */
    get isSuccessorWanted() {
      return !this.#isComposed || this.#wasAskedToMakeWay;
    }
    onInstall() {
      const active = worker.registration.active;
      const followsProxyWorker = active !== null && new URL(active.scriptURL).pathname === PROXY_WORKER;
      if (!this.#isComposed || followsProxyWorker) this.takeOver();
    }
    async onActivate() {
      if (!this.#isComposed) await worker.clients.claim();
    }
    takeOver() {
      void worker.skipWaiting();
    }
    expectSuccessor() {
      const { installing, waiting } = worker.registration;
      this.#wasAskedToMakeWay = Boolean(installing ?? waiting);
    }
    /** If a request restarts this worker just as it stops, Chromium forgets to hurry it out, for five minutes. */
    remindSuccessor() {
      const { waiting } = worker.registration;
      setTimeout(() => waiting?.postMessage({ tabwire: "take-over" }, []), REMINDER_MS);
    }
  };

  // www/src/worker/boot.js
  var config = worker.tabwireConfig;
  var updates = new Updates();
  var supervisor = new Supervisor(config, updates);
  var hasClaims = Array.isArray(config?.rules) && config.rules.some((rule) => rule?.claim);
  function mayBeStream(request) {
    if (request.destination !== "") return false;
    return hasClaims || /text\/event-stream/i.test(request.headers.get("accept") ?? "") || expectsStream(request);
  }
  worker.addEventListener("install", (event) => {
    updates.onInstall();
    event.waitUntil(addStaticRoutes(event, config?.staticRoutes));
  });
  worker.addEventListener("activate", (event) => {
    supervisor.start();
    event.waitUntil(updates.onActivate());
  });
  worker.addEventListener("fetch", (event) => {
    supervisor.noteActivity();
    if (!mayBeStream(event.request) || supervisor.fetch(event)) return;
    if (expectsStream(event.request)) event.respondWith(forward(event.request));
  });
  worker.addEventListener("message", (event) => {
    if (typeof event.data?.tabwire !== "string") return;
    event.stopImmediatePropagation();
    supervisor.noteActivity();
    const reply = answer(event.data, supervisor, updates).then(
      (value) => ({ value }),
      (error) => ({ error: String(error.message ?? error) })
    );
    event.waitUntil(reply.then((message) => event.ports[0]?.postMessage(message)));
  });
  worker.addEventListener("error", ({ error }) => supervisor.onUncaught(error));
  worker.addEventListener("unhandledrejection", ({ reason }) => supervisor.onUncaught(reason));
})();
