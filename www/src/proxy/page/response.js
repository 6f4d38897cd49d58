// Makes the `Response` of a carried answer.
import { networkError } from "./stream.js";

/** @typedef {() => Promise<Uint8Array<ArrayBuffer> | undefined>} Source Gives a body's next chunk, or nothing. */
/** @typedef {{ url: string, type: ResponseType, redirected: boolean }} Provenance */

const NULL_BODY_STATUSES = [204, 205, 304];

/** The highest that a script may give a response. A server may send more. */
const MAX_STATUS = 599;

/** What a ticket says of itself, and not of the app's answer. */
const OF_THE_TICKET = /^(tabwire-ticket|content-type|content-length|content-encoding|cache-control|vary)$/;

/**
 * @param {{ status: number, reason: string, headers: [string, string][], gzip: boolean }} head
 * @param {import("./stream.js").Stream} stream
 * @param {Pick<Response, "headers" | "statusText">} ticket It has the headers that a server or a worker on the way added.
 * @param {AbortSignal} signal
 */
export function respond(head, stream, ticket, signal) {
  const headers = new Headers([...ticket.headers].filter(([name]) => !OF_THE_TICKET.test(name)));
  for (const [name] of head.headers) headers.delete(name);
  for (const [name, value] of head.headers) headers.append(name, value);
  /** @type {Source} */
  const source = () => stream.nextChunk();
  const hasBody = !NULL_BODY_STATUSES.includes(head.status);
  const body = hasBody ? readable(head.gzip ? inflate(source) : source, () => stream.break(), signal) : null;
  // HTTP/2 has no reason phrase.
  return create(body, { status: head.status, statusText: ticket.statusText && head.reason, headers });
}

/** @param {Response} collected An answer that came from the link's path, which labels all that it gives. */
export function withoutLabel({ body, status, statusText, headers }) {
  const own = [...headers].filter(([name]) => name !== "tabwire-answer");
  return create(body, { status, statusText, headers: own });
}

/** @type {(body: ReadableStream | null, init: ResponseInit & { status: number }) => Response} */
function create(body, { status, ...init }) {
  const allowed = { ...init, status: Math.min(status, MAX_STATUS) };
  return define(new Response(NULL_BODY_STATUSES.includes(status) ? null : body, allowed), { status });
}

/**
 * Gives a response what only `fetch` can: its origin in the network, headers that cannot change, and its abort.
 * @param {Response} response
 * @param {Provenance} provenance
 * @param {AbortSignal} signal
 * @returns {Response}
 */
export function disguise(response, { url, type, redirected }, signal) {
  const provenance = { url, type, redirected };
  const copy = () => define(Response.prototype.clone.call(response), { status: response.status });
  /** @type {Record<string, unknown>} */
  const members = { ...provenance, clone: () => disguise(copy(), provenance, signal) };
  // Chromium turns the error of any body that a script feeds into a network error.
  for (const name of /** @type {const} */ (["arrayBuffer", "blob", "bytes", "json", "text"])) {
    const read = Response.prototype[name];
    if (!read) continue;
    members[name] = () => read.call(response).catch((error) => Promise.reject(signal.aborted ? signal.reason : error));
  }
  const refuse = () => {
    throw new TypeError("Headers are immutable");
  };
  define(response.headers, { append: refuse, delete: refuse, set: refuse });
  return define(response, members);
}

/** @type {<T>(object: T, members: Record<string, unknown>) => T} */
function define(object, members) {
  for (const [name, value] of Object.entries(members)) {
    Object.defineProperty(object, name, { value, configurable: true, writable: typeof value === "function" });
  }
  return object;
}

/**
 * @param {Source} source
 * @param {() => void} cancel
 * @param {AbortSignal} signal
 */
function readable(source, cancel, signal) {
  const over = new AbortController();
  /** @type {UnderlyingSource} */
  const underlying = {
    start(controller) {
      signal.addEventListener("abort", () => controller.error(signal.reason), { signal: over.signal });
    },
    async pull(controller) {
      let chunk;
      try {
        chunk = await source();
      } finally {
        if (!chunk) over.abort();
      }
      if (chunk) return controller.enqueue(chunk);
      controller.close();
      /** @type {ReadableByteStreamController} */ (controller).byobRequest?.respond(0);
    },
    cancel,
  };
  // It reads nothing ahead, since an error would drop what is queued. A browser's own bodies are byte streams, if it
  // has those.
  const type = "ReadableByteStreamController" in globalThis ? "bytes" : undefined;
  return new ReadableStream({ ...underlying, type }, { highWaterMark: 0 });
}

/**
 * As a browser does, it gives all that came before a break, and needs no trailer.
 * @param {Source} source
 * @returns {Source}
 */
function inflate(source) {
  const { readable: output, writable } = new DecompressionStream("gzip");
  const reader = output.getReader();
  const writer = writable.getWriter();
  /** @type {unknown} */
  let failure;
  let isFed = false;

  async function feed() {
    try {
      for (let chunk; (chunk = await source());) await writer.write(chunk);
    } catch (error) {
      failure = error;
    }
    // This waits until all output has been read, which a failing close would drop.
    await writer.write(new Uint8Array());
    isFed = true;
    await writer.close();
  }
  feed().catch(() => {});

  return async () => {
    const { value } = await reader.read().catch(() => (isFed ? { value: undefined } : Promise.reject(networkError())));
    if (!value && failure) throw failure;
    return value;
  };
}
