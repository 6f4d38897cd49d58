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
    const wait = asksForStream(input, init) && hold.waitToStream();
    return wait ? fetchAfter(wait, input, init) : proceed();
  });
  void ready.then(restore);

  /** @type {(wait: Promise<unknown>, ...args: Parameters<typeof fetch>) => Promise<Response>} */
  async function fetchAfter(wait, input, init) {
    // The caller may change its arguments once the call has returned.
    const request = new Request(input, init);
    if (!request.signal.aborted) await Promise.race([wait, nextEvent(request.signal, "abort")]);
    return original(request);
  }
}

/**
 * @param {unknown} input
 * @param {RequestInit} [init]
 */
function asksForStream(input, init) {
  const request = input instanceof Request ? input : undefined;
  try {
    const isGet = (init?.method ?? request?.method ?? "GET").toUpperCase() === "GET";
    return isGet && new Headers(init?.headers ?? request?.headers).get("accept")?.includes("text/event-stream");
  } catch {
    // `fetch` has its own way to refuse bad arguments.
    return false;
  }
}
