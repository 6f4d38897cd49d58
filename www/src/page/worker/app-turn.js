// A scope holds one worker. If the app is about to register its own, ours would make that look like an update, and
// many apps reload for one. So on a first visit the app goes first.
import { patchMethod } from "../patch.js";
import { nextEvent, sleep } from "../time.js";

/** Workbox registers on `load`, from a script that it may fetch only then. */
const AFTER_LOAD_MS = 1000;
const LONGEST_TURN_MS = 2000;

/** Resolves once the app has registered a worker, or shows no sign that it will. Call it before the app runs. */
export async function letAppRegisterFirst() {
  /** @type {Promise<unknown>[]} */
  const calls = [];
  let stopWatching = () => {};
  const called = new Promise((resolve) => {
    stopWatching = patchMethod(ServiceWorkerContainer.prototype, "register", (_self, _args, proceed) => {
      const registering = proceed();
      resolve(calls.push(registering));
      // A promise of its own, so that a failure which the app ignores is still reported as unhandled.
      return registering.then();
    });
  });
  await Promise.race([called, likelyTimeToRegister(), sleep(LONGEST_TURN_MS)]);
  await Promise.allSettled(calls);
  stopWatching();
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
