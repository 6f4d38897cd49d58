// Lets navigations, scripts, images and the like bypass the worker, in browsers that have static routing.
import { worker } from "./scope.js";

/** The build puts these around the gateway. */
const FIRST_LINE = /^\/\*! Tabwire gateway /;
const LAST_LINE = /\/\*! End of Tabwire gateway \*\/\s*$/;

/** The worker cannot take control before this request ends, and open streams may leave it no connection. */
const FETCH_TIMEOUT_MS = 1000;

/**
 * Such a route hides requests from every `fetch` listener of the worker, so by default it needs proof that ours is the
 * only one.
 * @param {ExtendableEvent & { addRoutes?: (rules: object) => Promise<void> }} event
 * @param {unknown} isWanted The setting `staticRoutes`.
 */
export async function addStaticRoutes(event, isWanted) {
  if (!event.addRoutes) return;
  try {
    if ((isWanted ?? (await holdsOnlyGateway())) !== true) return;
    // A stream, like any other `fetch`, has no destination.
    await event.addRoutes({ condition: { not: { requestDestination: "" } }, source: "network" });
  } catch (error) {
    console.warn(`Tabwire: static routes could not be added (${error}), so every request passes through the worker.`);
  }
}

async function holdsOnlyGateway() {
  const script = await (await fetchOwnScript()).text();
  return FIRST_LINE.test(script) && LAST_LINE.test(script);
}

/** The browser has just put it in the HTTP cache, unless its server forbids that. */
function fetchOwnScript() {
  const url = worker.location.href;
  const download = () => fetch(url, { cache: "no-store", signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  return fetch(url, { cache: "only-if-cached", mode: "same-origin" }).catch(download);
}
