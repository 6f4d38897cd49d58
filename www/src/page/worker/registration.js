// Brings the page under a worker: the one that its scope has, or else ours. It never replaces the app's.
import { nextEvent, sleep } from "../time.js";
import { resolveUrl } from "../url.js";
import { AppTurn } from "./app-turn.js";
import { ask, expectGateway } from "./messages.js";

/**
 * @typedef {object} WorkerChoice
 * @property {string} url
 * @property {string} [scope]
 * @property {boolean} isNamed The site chose this URL, so it replaces a gateway that has another.
 */

/** An app that removes or replaces our worker, and reloads each time, must not be kept in that loop. */
const REGISTRATIONS_PER_TAB = 3;
const REGISTRATIONS_KEY = "tabwire:registrations";

/** How long another page's registration may take to show its worker, before it counts as abandoned. */
const OTHER_PAGE_MS = 5000;

/**
 * Resolves once a worker controls the page, and rejects with the reason why none will.
 * @param {ServiceWorkerContainer} container
 * @param {WorkerChoice} choice
 * @param {Promise<unknown>} controlled Resolves when the page's controller changes.
 * @param {(worker: ServiceWorker) => void} onUnexpectedClaim Hears that the app's worker is to claim the page for us.
 */
export async function takeControl(container, choice, controlled, onUnexpectedClaim) {
  if (!container.controller && new URL(document.URL).username) {
    throw new Error("a worker cannot take control of a page whose address holds a user name");
  }
  const turn = new AppTurn(container, choice.url);
  const appsTurn = container.controller ? undefined : turn.letAppGoFirst();
  let registration = await pageRegistration(container);
  if (!registration) await appsTurn;
  if (!registration || mayNeedOurs(registration, choice)) {
    // A worker that is not ours never answers, and the app must not wait for the lock meanwhile.
    const rival = registration && newestWorker(registration);
    if (rival) await expectGateway(rival);
    registration = await turn.exclusively((register) => registerUnlessTaken(container, choice, register));
  }
  // WebKit never reports the changes of state that happen before a busy page has received the registration.
  // So each wait for one also ends when the page is claimed.
  if (registration.active?.scriptURL !== choice.url && newestWorker(registration)?.scriptURL === choice.url) {
    await Promise.race([activation(registration), controlled]);
  }
  const worker = await Promise.race([activeWorker(registration), controlled.then(() => null)]);
  if (!worker || container.controller) return;

  // A page that was loaded past the worker, as by a hard reload, has to ask to be claimed.
  if (worker.state === "activated" && worker.scriptURL !== choice.url) onUnexpectedClaim(worker);
  await Promise.race([controlled, ask(worker, { tabwire: "claim" })]);
  await controlled;
}

/**
 * The registration whose scope holds this page.
 * @param {ServiceWorkerContainer} container
 */
export function pageRegistration(container) {
  return container.getRegistration(resolveUrl(location.href));
}

/**
 * Whether it has no worker, or one that is to be replaced if it is a gateway.
 * @param {ServiceWorkerRegistration} registration
 * @param {WorkerChoice} choice
 */
function mayNeedOurs(registration, { url, isNamed }) {
  const worker = newestWorker(registration);
  return !worker || (isNamed && worker.scriptURL !== url);
}

/**
 * @param {ServiceWorkerContainer} container
 * @param {WorkerChoice} choice
 * @param {ServiceWorkerContainer["register"]} register
 */
async function registerUnlessTaken(container, choice, register) {
  const registration = await pageRegistration(container);
  // Firefox shows a registration with no worker while a page without this script is asking for one.
  if (registration && !newestWorker(registration)) {
    await Promise.race([nextEvent(registration, "updatefound"), sleep(OTHER_PAGE_MS)]);
  }
  if (registration && !mayNeedOurs(registration, choice)) return registration;
  const worker = registration && newestWorker(registration);
  if (worker) await expectGateway(worker);
  return registerOurs(choice, register);
}

/**
 * @param {WorkerChoice} choice
 * @param {ServiceWorkerContainer["register"]} register
 */
async function registerOurs({ url, scope }, register) {
  const earlier = Number(withSessionStorage((storage) => storage.getItem(REGISTRATIONS_KEY)));
  if (earlier >= REGISTRATIONS_PER_TAB) throw new Error(`something on this site keeps removing or replacing ${url}`);
  const registration = await register(trusted(url), { scope: scope && resolveUrl(scope) }).catch((error) => {
    throw new Error(`${url} could not be registered (${error.message})`);
  });
  if (!resolveUrl(location.href).startsWith(registration.scope)) {
    throw new Error(`this page is outside the worker's scope, ${registration.scope}`);
  }
  withSessionStorage((storage) => storage.setItem(REGISTRATIONS_KEY, String(earlier + 1)));
  return registration;
}

/**
 * Storage may be blocked or full, and the count is only a safeguard.
 * @param {(storage: Storage) => unknown} use
 */
function withSessionStorage(use) {
  try {
    return use(sessionStorage) ?? 0;
  } catch {
    return 0;
  }
}

/**
 * The URL as Trusted Types wants it. Where our policy is not allowed, the page's default policy may still accept it.
 * @param {string} url
 * @returns {string}
 */
function trusted(url) {
  try {
    const policy = /** @type {any} */ (window).trustedTypes?.createPolicy("tabwire", { createScriptURL: () => url });
    return policy?.createScriptURL(url) ?? url;
  } catch {
    return url;
  }
}

/**
 * In WebKit `registration.active` may never be set, if the page was busy at that moment.
 * @param {ServiceWorkerRegistration} registration
 */
async function activeWorker(registration) {
  while (!registration.active) {
    const worker = await activation(registration);
    if (worker.state === "activated") return worker;
  }
  return registration.active;
}

/**
 * Waits until the newest worker is activated or has given way to another, and gives the one that is left.
 * @param {ServiceWorkerRegistration} registration
 */
async function activation(registration) {
  const worker = survivor(registration);
  while (worker.state !== "activated" && isAlive(worker)) await nextEvent(worker, "statechange");
  return survivor(registration);
}

/** @param {ServiceWorkerRegistration} registration */
function survivor({ installing, waiting, active }) {
  const worker = [installing, waiting, active].find(isAlive);
  if (!worker) throw new Error("the worker failed to install, or was removed");
  return worker;
}

/** @param {ServiceWorker | null} worker */
function isAlive(worker) {
  return worker !== null && worker.state !== "redundant";
}

/** @param {ServiceWorkerRegistration} registration */
function newestWorker({ installing, waiting, active }) {
  return installing ?? waiting ?? active;
}
