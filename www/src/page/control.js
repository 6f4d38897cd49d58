// Registers the worker, and talks to it.

/** How long a new stream waits for the worker to take control before it goes out natively. */
const HOLD_MS = 2000;

/** Firefox stops a worker 30 s after its last event. A hidden tab's timer can be 15 s late. */
const PING_MS = 5000;

const ANSWER_MS = 10_000;

export class Control {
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
      },
    );
    if (!this.#container || !workerUrl) return;
    this.isInCharge = true;
    setInterval(() => this.tell({ tabwire: "ping" }), PING_MS);
    if (!this.#container.controller) {
      const late = new Promise((resolve) => setTimeout(resolve, HOLD_MS));
      this.hold = Promise.race([this.ready, late]).then(() => (this.hold = undefined));
    }
  }

  /** @param {string | undefined} workerUrl */
  async #takeControl(workerUrl) {
    if (!isSecureContext) throw new Error("service workers need HTTPS or localhost");
    // In a sandboxed frame the getter itself throws.
    const container = (this.#container = navigator.serviceWorker);
    if (!container) throw new Error("this browser, or its private mode, has no service workers");
    if (!workerUrl) {
      if (container.controller) return;
      throw new Error("no worker controls this page");
    }

    const controlled = new Promise((resolve) => container.addEventListener("controllerchange", resolve));
    const registering = container.register(workerUrl).catch((error) => {
      throw new Error(`${workerUrl} could not be registered (${error.message})`);
    });
    if (container.controller?.scriptURL === workerUrl) return void registering.catch(() => {});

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
}

/**
 * A page that was loaded past the worker, by a hard reload, has to ask to be claimed.
 * @param {ServiceWorkerRegistration} registration
 */
async function claim(registration) {
  if (!location.href.startsWith(registration.scope)) {
    throw new Error(`this page is outside the worker's scope, ${registration.scope}`);
  }
  await ask(await activated(registration), { tabwire: "claim" });
}

/**
 * @param {ServiceWorkerRegistration} registration
 * @returns {Promise<ServiceWorker>}
 */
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

/**
 * @param {ServiceWorker} worker
 * @param {object} message
 * @returns {Promise<any>}
 */
function ask(worker, message) {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve, reject) => {
    setTimeout(reject, ANSWER_MS, new DOMException(`${worker.scriptURL} did not answer`, "TimeoutError"));
    port1.addEventListener("message", ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data.value)));
    port1.start();
    worker.postMessage(message, [port2]);
  }).finally(() => port1.close());
}
