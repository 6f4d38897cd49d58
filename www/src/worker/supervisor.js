// Starts the WebAssembly when it is first needed, tells it whether it is enabled, and replaces it after a trap.
import { Host } from "./host.js";
import { NativePages } from "./native-pages.js";
import { overhear } from "./overhear.js";
import { startReporting } from "./report.js";
import { worker } from "./scope.js";
import { Store } from "./store.js";

/** Streams are left to the browser for as long as storage takes beyond this to open. */
const STORAGE_WAIT_MS = 5000;

/** After this many traps, streams are left to the browser until the worker next starts. */
const MAX_TRAPS = 3;

/** The page script listens here, and moves its streams to the gateway. */
const ENABLED_CHANNEL = "tabwire:enabled";

export class Supervisor {
  #config;
  #store = new Store();
  nativePages = new NativePages(this.#store);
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

  /** @param {any} config */
  constructor(config) {
    this.#config = config;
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
      const host = new Host(this, this.#store);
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
    if (this.tell((gateway) => gateway.fetch(event))) return true;
    const { cache, method, url } = event.request;
    const mayBeEventSource = method === "GET" && cache === "no-store" && !url.includes("#tabwire=");
    if (mayBeEventSource) this.#noteNativePage(event.clientId).catch(this.onStorageError);
    return false;
  }

  /** @param {string} client */
  async #noteNativePage(client) {
    await this.started();
    // A failure may be over at any moment, or when the worker next starts.
    await this.nativePages.add(client, Boolean(this.#failure ?? this.#storageFailure));
  }

  /** @param {Request} request One that the gateway does not answer. */
  overhear(request) {
    if (!this.tell((gateway) => gateway.wantsRequests())) return;
    // A body that cannot be read is the page's concern.
    overhear(request, (text) => this.tell((gateway) => gateway.sent(text))).catch(() => {});
  }

  /**
   * Takes control of the pages that are open.
   * @param {{ isActivating: boolean }} when
   */
  async claim({ isActivating }) {
    await this.started();
    // The pages of an earlier worker pass to this one by themselves, and that worker may not have been a gateway.
    const watched = isActivating && this.#store.isNew ? [] : await clientIds(false);
    const unwatched = (await clientIds(true)).filter((id) => !watched.includes(id));
    await this.nativePages.makeEarly(unwatched).catch(this.onStorageError);
    this.#applySettings();
    await worker.clients.claim();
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
      return undefined;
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
    if (status.state === "disabled") status.disabledBy = this.#settings?.switchedOff ? "fleet" : "browser";
    if (status.disabledBy === "fleet") status.reason = "a report's answer switched it off";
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
    /** @type {ReturnType<typeof setTimeout> | undefined} */
    let timer;
    const late = new Promise((resolve) => {
      timer = setTimeout(() => resolve(this.onStorageError("it has not opened")), STORAGE_WAIT_MS);
    });
    await Promise.race([this.#readSettings(hasReport).catch(this.onStorageError), late]);
    clearTimeout(timer);
  }

  /** @param {boolean} hasReport */
  async #readSettings(hasReport) {
    const [disabled, switchedOff] = await Promise.all([
      this.#store.setting("disabled"),
      hasReport && this.#store.setting("switchedOff"),
      this.nativePages.load(),
    ]);
    this.#settings = { disabled, switchedOff };
    this.#storageFailure = undefined;
    this.#applySettings();
    await this.#store.forgetOldMarks();
  }

  /** @param {boolean} isEnabled */
  #onSwitch = async (isEnabled) => {
    if (this.#settings?.switchedOff !== isEnabled) return;
    await this.#change("switchedOff", !isEnabled).catch(this.onStorageError);
    if (!isEnabled) return console.warn("Tabwire: the answer to a report has switched the gateway off.");
    const channel = new BroadcastChannel(ENABLED_CHANNEL);
    // oxlint-disable-next-line unicorn/require-post-message-target-origin -- a BroadcastChannel takes none
    channel.postMessage(null);
    channel.close();
  };

  /**
   * @param {import("./store.js").Setting} name
   * @param {boolean} value
   */
  async #change(name, value) {
    await this.#store.set(name, value);
    if (!value) await this.nativePages.makeEarly([]);
    if (this.#settings) this.#settings[name] = value;
    this.#applySettings();
  }

  #applySettings() {
    const failure = this.#storageFailure;
    const settings = this.#settings;
    for (const client of this.nativePages.early) this.tell((gateway) => gateway.earlyPage(client));
    if (failure) this.tell((gateway) => gateway.stepAside(failure));
    else if (settings) this.tell((gateway) => gateway.setEnabled(!settings.disabled && !settings.switchedOff));
  }

  /** @param {unknown} error */
  #onTrap(error) {
    const instance = this.#instance;
    if (!instance) return;
    this.#instance = undefined;
    instance.host.abandon();
    if (++this.#traps === MAX_TRAPS) return this.#giveUp(`the gateway has failed ${MAX_TRAPS} times (${error})`);
    console.error(`Tabwire: the gateway failed (${error}). It starts afresh, and its streams reconnect.`);
  }

  /** @param {string} reason */
  #giveUp(reason) {
    this.#failure = reason;
    console.error(`Tabwire: ${reason}. Streams use the browser's own connections.`);
  }
}

/** @param {boolean} includeUncontrolled */
async function clientIds(includeUncontrolled) {
  const clients = await worker.clients.matchAll({ type: "all", includeUncontrolled });
  return clients.map(({ id }) => id);
}

/**
 * @param {string | undefined} reason
 * @returns {GatewayStatus}
 */
function unavailable(reason) {
  const counters = { proofs: 0, guesses: 0, restarts: 0, turns: 0, stalls: 0, stepAsides: 1 };
  return { state: "unavailable", reason, streams: 0, upstreams: 0, counters, memoryBytes: 0, keys: [] };
}
