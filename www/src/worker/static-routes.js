// Lets navigations, scripts, images and the like bypass the worker, in browsers that have static routing.
import { worker } from "./scope.js";

/** The build puts these around the gateway. */
const FIRST_LINE = /^\/\*! Tabwire gateway /;
const LAST_LINE = /\/\*! End of Tabwire gateway \*\/\s*$/;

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
  if (worker.tabwireProxy) return !worker.tabwireProxy.composed;
  const response = await fetch(worker.location.href, {
    cache: "no-cache",
    signal: AbortSignal.timeout(FETCH_TIMEOUT_MS),
  });
  const script = await response.text();
  return FIRST_LINE.test(script) && LAST_LINE.test(script);
}
