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
    const call = describeFetch(input, init);
    const wait = call?.asksForStream && call.method === "GET" && hold.waitToStream();
    return wait ? requestAfter(wait, input, init).then(original) : proceed();
  });
  void ready.then(restore);
}

/**
 * The request that `fetch` would make of its arguments, once `wait` is over or the request is aborted.
 * @type {(wait: Promise<unknown> | undefined, ...args: Parameters<typeof fetch>) => Promise<Request>}
 */
export async function requestAfter(wait, input, init) {
  // The caller may change its arguments once the call has returned.
  const request = new Request(input, init);
  if (wait && !request.signal.aborted) await Promise.race([wait, nextEvent(request.signal, "abort")]);
  return request;
}

/**
 * Reads the arguments of `fetch` without using any up. Gives nothing for bad ones, which `fetch` has its way to refuse.
 * @param {unknown} input
 * @param {RequestInit} [init]
 */
export function describeFetch(input, init) {
  const request = input instanceof Request ? input : undefined;
  try {
    const headers = init?.headers ?? request?.headers;
    const accept = headers && !("next" in headers) ? new Headers(headers).get("accept") : null;
    return {
      method: (init?.method ?? request?.method ?? "GET").toUpperCase(),
      url: new URL(request?.url ?? String(input), document.baseURI),
      asksForStream: accept?.includes("text/event-stream"),
      outlivesPage: init?.keepalive ?? request?.keepalive,
    };
  } catch {
    return undefined;
  }
}
