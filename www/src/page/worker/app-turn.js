// A scope holds one worker, and the app's comes first.
//
// Ours would make the app's look like an update: it would have to wait, and many apps reload for one. So on a first
// visit the app goes first, and whenever it registers a worker in the scope of ours, ours is removed beforehand.
import { patchMethod } from "../patch.js";
import { nextEvent, sleep } from "../time.js";
import { resolveUrl } from "../url.js";

/** Workbox registers on `load`, from a script that it may fetch only then. */
const AFTER_LOAD_MS = 1000;
const LONGEST_TURN_MS = 2000;

/** Held from a look at a scope until the registration that follows from it, in any tab. */
const LOCK = "tabwire:register";

export class AppTurn {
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
      patchMethod(ServiceWorkerContainer.prototype, "register", (_self, [url, options], proceed) => {
        resolve(undefined);
        return navigator.locks.request(LOCK, async () => {
          // Bad arguments are for the browser to refuse.
          await this.#makeWay(url, options?.scope).catch(() => {});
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
  async #makeWay(url, scope) {
    const appUrl = resolveUrl(String(url));
    const appScope = scope === undefined ? resolveUrl("./", appUrl) : resolveUrl(scope);
    const registration = await this.#container.getRegistration(appScope);
    if (registration?.scope !== appScope || appUrl === this.#ourUrl) return;
    const { installing, waiting, active } = registration;
    const urls = [installing, waiting, active].flatMap((worker) => worker?.scriptURL ?? []);
    if (urls.length > 0 && urls.every((one) => one === this.#ourUrl)) await registration.unregister();
  }
}

async function likelyTimeToRegister() {
  await headParsed();
  if (!document.querySelector("link[rel~=manifest]")) return;
  if (document.readyState !== "complete") await nextEvent(window, "load");
  await sleep(AFTER_LOAD_MS);
}

async function headParsed() {
  if (document.body || document.readyState !== "loading") return;
  /** @type {MutationObserver | undefined} */
  let observer;
  await new Promise((resolve) => {
    observer = new MutationObserver(() => document.body && resolve(undefined));
    observer.observe(document.documentElement, { childList: true });
  });
  observer?.disconnect();
}
