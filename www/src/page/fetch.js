// Patches `fetch`, for GETs of streams alone.
import { markId } from "./mark.js";
import { patchMethod } from "./patch.js";
import { nextEvent } from "./time.js";

/**
 * On a page that no worker controls yet, such a request waits for one, as an `EventSource` does. One that a worker
 * could take for an `EventSource` is marked.
 * @param {import("./worker/gateway.js").Gateway} gateway
 */
export function installFetch(gateway) {
  const original = window.fetch;
  const restore = patchMethod(window, "fetch", (_self, [input, init], proceed) => {
    const needsMark = (init?.cache ?? input?.cache) === "no-store";
    const isOurs = (needsMark || gateway.hold?.isOver === false) && getsStream(input, init);
    return isOurs ? fetchAfter(gateway.hold?.waitToStream(), original, input, init) : proceed();
  });
  void gateway.ready.then((isReady) => isReady || restore());
}

/**
 * Gives `send` the request that `fetch` would make of its arguments, once `wait` is over or the request is aborted.
 * @param {Promise<unknown> | undefined} wait
 * @param {typeof fetch} send
 * @param {RequestInfo | URL} input
 * @param {RequestInit} [init]
 */
async function fetchAfter(wait, send, input, init) {
  // The caller may change its arguments once the call has returned.
  const request = new Request(input, init);
  // WebKit loses the link from the caller's signal to the request's at its next garbage collection.
  const signal = init?.signal === undefined && input instanceof Request ? input.signal : init?.signal;
  if (wait && !request.signal.aborted) await Promise.race([wait, nextEvent(request.signal, "abort")]);
  return send(marked(request), { signal, referrer: request.referrer, referrerPolicy: request.referrerPolicy });
}

/**
 * The gateway must not end a `fetch` in the belief that it will reconnect. The fragment never reaches a server.
 * @param {Request} request
 */
function marked(request) {
  if (request.cache !== "no-store") return request;
  return new Request(`${request.url.split("#")[0]}#tabwire=fetch:${markId()}`, request);
}

/**
 * Reads the arguments of `fetch` without using any up. Bad ones are left for `fetch` to refuse.
 * @param {unknown} input
 * @param {RequestInit} [init]
 */
function getsStream(input, init) {
  const request = input instanceof Request ? input : undefined;
  try {
    const method = init?.method ?? request?.method ?? "GET";
    const headers = init?.headers ?? request?.headers;
    const accept = headers && !("next" in headers) ? new Headers(headers).get("accept") : null;
    return method.toUpperCase() === "GET" && accept?.includes("text/event-stream");
  } catch {
    return false;
  }
}
