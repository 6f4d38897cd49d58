// The gateway's own requests: upstreams, and POSTs to a bridge's link.
import { worker } from "./scope.js";

const LAST_EVENT_ID = "last-event-id";

/** Above the time that a bridge allows an app's auth endpoint. */
const POST_TIMEOUT_MS = 30_000;

/** How long a request that only looks for the cause of a failure may wait for a head. */
const TRIAL_TIMEOUT_MS = 10_000;

/** WebKit hands over megabytes at a time, and WebAssembly's memory never shrinks. */
const SLICE_BYTES = 256 << 10;

/**
 * A page's request, as the engine keeps it.
 * @typedef {RequestInit & { url: string, headers: [string, string][], likeEventSource: boolean }} Template
 */

/** One request for a stream. */
export class Upstream {
  #abort = new AbortController();
  #template;
  #cursor;
  /** @type {Promise<void> | undefined} */
  #pause;
  #resume = () => {};

  /**
   * @param {Template} template
   * @param {string} cursor The bytes of a `Last-Event-ID`, one character for each.
   */
  constructor(template, cursor) {
    this.#template = template;
    this.#cursor = cursor;
  }

  /**
   * @param {Request | undefined} original The page's own request.
   * @param {string | undefined} offer A further type to accept.
   */
  async send(original, offer) {
    const headers = this.#headers(original);
    if (offer) headers.append("accept", offer);
    return fetchLike(this.#template, { headers, signal: this.#abort.signal });
  }

  /**
   * @param {Response} response
   * @param {(bytes: Uint8Array) => void} onChunk
   */
  async read({ body }, onChunk) {
    const reader = body?.getReader();
    for (let chunk; (chunk = (await reader?.read())?.value); await this.#pause) {
      for (let start = 0; start < chunk.length; start += SLICE_BYTES) {
        onChunk(chunk.subarray(start, start + SLICE_BYTES));
      }
    }
  }

  /** @param {boolean} isPaused */
  pause(isPaused) {
    if (isPaused) this.#pause = new Promise((resolve) => (this.#resume = resolve));
    else this.#resume();
  }

  abort() {
    this.#abort.abort();
    this.#resume();
  }

  /**
   * Script is not told why a request failed. Across origins, plainer requests for the same URL can tell.
   * @param {boolean} mustTellCors Whether it matters that CORS was the cause.
   * @returns {Promise<"cursor" | "cors" | "network">}
   */
  async diagnose(mustTellCors) {
    const template = this.#template;
    const isSameOrigin = new URL(template.url).origin === worker.origin;
    if (isSameOrigin || template.redirect !== "follow" || this.#abort.signal.aborted) return "network";
    // A browser sends `Last-Event-ID` across origins freely, but a worker needs a preflight.
    if (this.#cursor && (await isAnswered(template))) return "cursor";
    const mayBeCors = mustTellCors && template.likeEventSource;
    return mayBeCors && (await isAnswered({ ...template, mode: "no-cors" })) ? "cors" : "network";
  }

  /** @param {Request | undefined} original */
  #headers(original) {
    const headers = new Headers(this.#template.headers);
    if (!/[\x80-\xff]/.test(this.#cursor) || !original?.headers.has(LAST_EVENT_ID)) {
      if (this.#cursor) headers.set(LAST_EVENT_ID, this.#cursor);
      return headers;
    }
    // In WebKit, script can copy a `Last-Event-ID` that is not ASCII, but cannot set one.
    const copy = new Headers(original.headers);
    for (const name of original.headers.keys()) if (name !== LAST_EVENT_ID && !headers.has(name)) copy.delete(name);
    return copy;
  }
}

/**
 * POSTs to a link with the credentials of a stream. The status is 0 if that failed.
 * @param {string} url
 * @param {Template} template
 * @param {object} changes
 * @returns {Promise<{ status: number, refused: unknown[] }>}
 */
export async function postChanges(url, template, changes) {
  const headers = template.headers.filter(([name]) => name !== "accept" && name !== "content-type");
  const init = { method: "POST", headers, body: JSON.stringify(changes), signal: AbortSignal.timeout(POST_TIMEOUT_MS) };
  try {
    const response = await fetchLike({ ...template, url }, init);
    return { status: response.status, refused: response.status === 200 ? [...(await response.json()).refused] : [] };
  } catch {
    return { status: 0, refused: [] };
  }
}

/**
 * Sends the request with no cursor, and reads nothing.
 * @param {Template} template
 */
async function isAnswered(template) {
  const trial = new AbortController();
  const timer = setTimeout(() => trial.abort(), TRIAL_TIMEOUT_MS);
  try {
    return Boolean(await fetchLike(template, { signal: trial.signal }));
  } catch {
    return false;
  } finally {
    clearTimeout(timer);
    trial.abort();
  }
}

/**
 * It makes no `Request`, since WebKit cannot abort one that has been garbage-collected.
 * @param {Template} template
 * @param {RequestInit} changes
 */
function fetchLike(template, changes) {
  // Through the HTTP cache, a second GET of a URL waits for the first to end.
  return fetch(template.url, { ...template, cache: "no-store", ...changes });
}
