// Patches `fetch`. A request that is not marked goes to the browser's own, with the app's own arguments.
import { patchMethod } from "../../page/patch.js";
import { exchange, isHttp } from "./exchange.js";
import { observe, shouldMark } from "./marks.js";
import { STREAM_TYPE } from "./routes.js";

export function patchFetch() {
  patchMethod(window, "fetch", (_self, [input, init], proceed) => {
    const call = describe(input, init);
    if (!call) return proceed();
    const isMarked = Boolean(shouldMark(call));
    /** @type {Promise<Response>} */
    const answer = isMarked ? fetchMarked(input, init, call.asksForStream) : proceed();
    const hear = observe(call, isMarked);
    answer.then(hear, () => hear());
    // A promise of its own, so that a failure which the app ignores is still reported as unhandled.
    return answer.then();
  });
}

/** @param {Headers} headers */
export function asksForStream(headers) {
  return STREAM_TYPE.test(headers.get("accept") ?? "") || /grpc-web|connect\+/.test(headers.get("content-type") ?? "");
}

/** @type {(input: RequestInfo | URL, init: RequestInit | undefined, asksForStream: boolean) => Promise<Response>} */
async function fetchMarked(input, init, asksForStream) {
  const request = new Request(input, init);
  const own = init?.signal === undefined && input instanceof Request ? input.signal : init?.signal;
  return exchange({ request, signal: own ?? request.signal, asksForStream });
}

/**
 * Reads the arguments without using any up. Gives nothing for a request that cannot be carried, or for bad arguments,
 * which `fetch` has its way to refuse.
 * @param {unknown} input
 * @param {RequestInit} [init]
 * @returns {import("./marks.js").Call | undefined}
 */
function describe(input, init) {
  const request = input instanceof Request ? input : undefined;
  /** @type {(name: keyof RequestInit & keyof Request) => any} */
  const option = (name) => init?.[name] ?? request?.[name];
  try {
    const url = new URL(request?.url ?? String(input), document.baseURI);
    const method = (option("method") ?? "GET").toUpperCase();
    const headers = option("headers");
    const isOneShot = init?.body instanceof ReadableStream || (headers && "next" in headers);
    const isSpecial = option("keepalive") || option("integrity") || option("mode") === "no-cors" || method === "HEAD";
    if (isOneShot || isSpecial || !isHttp(url)) return undefined;
    return { method, url, asksForStream: Boolean(headers) && asksForStream(new Headers(headers)) };
  } catch {
    return undefined;
  }
}
