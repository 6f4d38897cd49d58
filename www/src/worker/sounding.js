// Finds out whether the site's requests still get a connection. gateway-wasm/src/engine/source/slots.rs says why.
import { worker } from "./scope.js";

const LATE_MS = 3000;

/** A server that has been busy answers all its requests at about the same time, in any order. */
const OVERTAKEN_MS = 1000;

/** Where nothing can overtake a request, only a wait that hardly any server would cause shows a stall. */
const HOPELESS_MS = 12_000;

let isSounding = false;
let isWanted = false;

/**
 * Asks for the head of the worker's own script, if any page is open that may have a stream of the browser's.
 * @param {import("./native-pages.js").NativePages} nativePages
 * @param {boolean} hasOnePool Whether requests without credentials wait for the same connections as others.
 * @param {() => void} onStall Called again and again until the answer has come.
 */
export async function sound(nativePages, hasOnePool, onStall) {
  const clients = await worker.clients.matchAll({ type: "all" });
  isWanted = clients.some(({ id }) => nativePages.has(id));
  if (isSounding) return;
  isSounding = true;
  while (isWanted) {
    isWanted = false;
    const answer = askHead("same-origin").catch(() => {});
    /** @param {Promise<unknown>} other */
    const isLaterThan = (other) => Promise.race([answer.then(() => false), other.then(() => true)]).catch(() => false);
    // The server itself may be slow. But a request without credentials has a pool of connections of its own, so if one
    // of those overtakes this, it is the pool that is full.
    while (await isLaterThan(sleep(LATE_MS))) {
      const proof = hasOnePool ? sleep(HOPELESS_MS) : askHead("omit").then(() => sleep(OVERTAKEN_MS));
      if (await isLaterThan(proof)) onStall();
    }
  }
  isSounding = false;
}

/** @param {RequestCredentials} credentials */
function askHead(credentials) {
  return fetch(worker.location.href, { method: "HEAD", cache: "no-store", redirect: "manual", credentials });
}

/** @param {number} ms */
function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
