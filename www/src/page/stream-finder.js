// Behind the proxy, finds the requests that are answered with a stream though their `Accept` does not ask for one, and
// marks the next ones for the gateway. The gateway leaves every other request to the browser.
import { describeFetch, fetchAfter } from "./fetch-hold.js";
import { hidesEarlyAborts, withLateAbort } from "./late-abort.js";
import { patchMethod } from "./patch.js";
import { isStreamRoute, learnRoute, routeOf } from "./stream-routes.js";

/** @typedef {import("./worker/gateway.js").Gateway} Gateway */

const MARK = "Tabwire-Expect";

/** A POST that has had no answer for this long may be a stream with a late head. */
const LATE_MS = 1000;

/** @param {Gateway} gateway */
export function findStreams(gateway) {
  watchFetch(gateway);
  watchXhr(gateway);
}

/** @param {Gateway} gateway */
function watchFetch(gateway) {
  const original = window.fetch;
  const sendWithLateAbort = withLateAbort(original);
  /**
   * When each route's oldest unanswered request was sent.
   * @type {Map<string, number>}
   */
  const waitingSince = new Map();

  patchMethod(window, "fetch", (_self, [input, init], proceed) => {
    const call = describeFetch(input, init);
    if (!call || call.outlivesPage) return proceed();
    if (call.asksForStream) {
      const wait = gateway.hold?.waitToStream();
      return admitRedirect(
        call.url,
        wait || hidesEarlyAborts() ? fetchAfter(wait, fetchStream, input, init) : proceed(),
      );
    }
    const route = routeOf(call.method, call.url);
    if (!route) return proceed();
    const isLate = performance.now() - (waitingSince.get(route) ?? Infinity) > LATE_MS;
    if (!isLate && !isStreamRoute(route)) return watch(route, proceed());
    return watch(route, admitRedirect(call.url, fetchAfter(gateway.hold?.waitToStream(), fetchMarked, input, init)));
  });

  /** @type {(request: Request, init: RequestInit) => Promise<Response>} */
  function fetchMarked(request, init) {
    if (gateway.controller) request.headers.set(MARK, "stream");
    return fetchStream(request, init);
  }

  /** @type {(request: Request, init: RequestInit) => Promise<Response>} */
  function fetchStream(request, init) {
    return gateway.controller && hidesEarlyAborts() ? sendWithLateAbort(request, init) : original(request, init);
  }

  /** @type {(route: string, answer: Promise<Response>) => Promise<Response>} */
  async function watch(route, answer) {
    const isOldest = !route.startsWith("GET ") && !waitingSince.has(route);
    if (isOldest) waitingSince.set(route, performance.now());
    try {
      const response = await answer;
      learnRoute(route, response.headers.get("content-type"));
      return response;
    } finally {
      if (isOldest) waitingSince.delete(route);
    }
  }
}

/**
 * WebKit follows a redirect that a worker makes, but leaves `redirected` false.
 * @param {URL} url
 * @param {Promise<Response>} answer
 */
async function admitRedirect(url, answer) {
  const response = await answer;
  const hasMoved = response.url !== "" && response.url !== url.href.split("#")[0];
  if (hasMoved && !response.redirected) Object.defineProperty(response, "redirected", { value: true });
  return response;
}

/** @param {Gateway} gateway */
function watchXhr(gateway) {
  /** @type {WeakMap<XMLHttpRequest, string | undefined>} */
  const routes = new WeakMap();

  patchMethod(XMLHttpRequest.prototype, "open", (xhr, args, proceed) => {
    proceed();
    const isAsync = args.length < 3 || args[2];
    routes.set(xhr, isAsync ? routeOf(String(args[0]).toUpperCase(), new URL(args[1], document.baseURI)) : undefined);
  });

  patchMethod(XMLHttpRequest.prototype, "send", (xhr, _args, proceed) => {
    const route = routes.get(xhr);
    if (route && xhr.readyState === XMLHttpRequest.OPENED) {
      if (gateway.controller && isStreamRoute(route)) xhr.setRequestHeader(MARK, "stream");
      const learn = () => learnRoute(route, xhr.getResponseHeader("content-type"));
      xhr.addEventListener("readystatechange", learn, { once: true });
    }
    proceed();
  });
}
