// The page's handle on the gateway: whether there is one, and the way to talk to it.
import { sleep } from "../time.js";
import { Hold } from "./hold.js";
import { ask, expectGateway } from "./messages.js";
import { pageRegistration, takeControl } from "./registration.js";

/** @typedef {import("./messages.js").Command} Command */

const DEFAULT_HOLD_MS = 3000;

/** Firefox stops a worker 30 s after its last event. A hidden tab's timer can be 15 s late. */
const PING_MS = 5000;

/** How long after a change of worker a request may still fail for it. */
const CHANGE_MS = 2000;

const UPDATE_POLL_MS = 250;

/** The property of `window.tabwire` that holds the page's one `Gateway`, which a second copy of this code finds too. */
export const GATEWAY = Symbol.for("tabwire.gateway");

/** @returns {Gateway | undefined} */
export function pageGateway() {
  return window.tabwire && Reflect.get(window.tabwire, GATEWAY);
}

/** Fires "available" each time that a gateway takes control of the page, and "enabled" after any tab's `enable()`. */
export class Gateway extends EventTarget {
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
    /** Whether the site has said how long a first visit is to wait for the worker. */
    this.hasChosenHold = holdMs !== undefined;
    this.#holdMs = holdMs ?? DEFAULT_HOLD_MS;
    this.#enabled.addEventListener("message", () => this.dispatchEvent(new Event("enabled")));
    const controlled = this.#takeControl(choice).then(
      () => true,
      (error) => this.#standAside(error.message),
    );
    if (choice && this.#container && !this.#container.controller) this.hold = new Hold(controlled, this.#holdMs);
    this.ready = controlled.then((isControlled) => isControlled && this.#latestVerdict());
  }

  get isSupported() {
    return this.#container !== undefined;
  }

  /** The worker that a request would now go through, unless it is known to hold no gateway. */
  get controller() {
    return this.#failure ? null : (this.#container?.controller ?? null);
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
    // A worker that is not ours never answers.
    if (this.controller && !this.#worker) await Promise.race([this.#verdict, sleep(this.#holdMs)]);
    const deadline = performance.now() + this.#holdMs;
    while (this.#worker) {
      const status = await ask(this.#worker, { tabwire: "status" }).catch(() => undefined);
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
    /** @type {Tabwire.Status} */
    const { keys } = await this.ask({ tabwire: "status" });
    const streamUrl = new URL(`${appUrl}/sse`).href;
    const modes = keys.filter(({ url }) => url.startsWith(streamUrl)).map(({ mode }) => mode);
    return modes.length > 0 && !modes.includes("link");
  }

  async enable() {
    await this.ask({ tabwire: "enable" });
    // oxlint-disable-next-line unicorn/require-post-message-target-origin -- a BroadcastChannel takes none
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
    // In a sandboxed frame the getter itself throws.
    const container = navigator.serviceWorker;
    if (!container) throw new Error("this browser, or its private mode, has no service workers");
    this.#container = container;
    setInterval(() => this.tell({ tabwire: "ping" }), PING_MS);
    const controlled = new Promise((resolve) => {
      container.addEventListener("controllerchange", (event) => resolve(this.#onChange(event)));
    });
    if (container.controller) this.#identify();
    if (choice) await takeControl(container, choice, controlled, (worker) => (this.#unexpectedClaimer = worker));
    else if (!container.controller) throw new Error("no worker controls this page");
  }

  /** @param {Event} event */
  #onChange(event) {
    // Without us the app's worker would not have claimed this page, and many apps reload when one does.
    if (this.#container?.controller === this.#unexpectedClaimer) event.stopImmediatePropagation();
    // A first worker ends no stream. One that replaces another may.
    if (this.#verdict) this.#changedAt = performance.now();
    this.#identify();
  }

  #identify() {
    const container = this.#container;
    const worker = container?.controller;
    this.#worker = undefined;
    this.#failure = undefined;
    if (!worker) return;
    void pageRegistration(container).then((registration) => (this.#registration = registration));
    this.#verdict = expectGateway(worker).then(
      () => container.controller === worker && this.#use(worker),
      (error) => container.controller === worker && this.#standAside(error.message),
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
  #use(worker) {
    this.#worker = worker;
    this.#failure = undefined;
    this.dispatchEvent(new Event("available"));
    return true;
  }

  /** @param {string} reason */
  #standAside(reason) {
    // A gateway that is in control stays in use, even if its successor could not be registered.
    if (this.#worker) {
      console.warn(`Tabwire: ${reason}.`);
      return true;
    }
    if (!this.#failure) console.warn(`Tabwire: ${reason}. Streams use the browser's own connections.`);
    this.#failure = reason;
    return false;
  }
}
