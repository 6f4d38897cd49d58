import { patchMethod } from "./patch.js";
import { nextEvent } from "./time.js";

/**
 * Makes a GET of a stream by `fetch` wait for the worker, as an `EventSource` does. Afterwards `fetch` is put back.
 * @param {import("./worker/gateway.js").Gateway} gateway
 */
export function holdFetchedStreams({ hold, ready }) {
  if (!hold) return;
  const original = window.fetch;
  const restore = patchMethod(window, "fetch", (_self, [input, init], proceed) => {
    const wait = getsStream(input, init) && hold.waitToStream();
    return wait ? fetchAfter(wait, original, input, init) : proceed();
  });
  void ready.then(restore);
}

/**
 * Gives `send` the request that `fetch` would make of its arguments, once `wait` is over or the request is aborted.
 * @param {Promise<unknown>} wait
 * @param {typeof fetch} send
 * @param {RequestInfo | URL} input
 * @param {RequestInit} [init]
 */
async function fetchAfter(wait, send, input, init) {
  // The caller may change its arguments once the call has returned.
  const request = new Request(input, init);
  // WebKit loses the link from the caller's signal to the request's at its next garbage collection.
  const signal = init?.signal === undefined && input instanceof Request ? input.signal : init?.signal;
  if (!request.signal.aborted) await Promise.race([wait, nextEvent(request.signal, "abort")]);
  return send(request, { signal, referrer: request.referrer, referrerPolicy: request.referrerPolicy });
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
