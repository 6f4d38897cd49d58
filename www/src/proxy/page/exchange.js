// Sends a marked request, and turns what the proxy answers back into what the app did.
import { DECLINED, fetch, HEAD, post, randomHex, READY, sleep } from "../protocol.js";
import { isUnderAppWorker, ownOrigin } from "./environment.js";
import { exclude, markFor, shouldMark } from "./marks.js";
import { addressOf, hasLostProxy } from "./origins.js";
import { disguise, respond, withoutLabel } from "./response.js";
import { hasStreamType, noteTicket, routeOf } from "./routes.js";
import { networkError, Stream } from "./stream.js";

/**
 * @typedef {object} Asking
 * @property {Request} request As the app made it, with its body unused.
 * @property {AbortSignal} signal
 * @property {boolean} asksForStream
 * @property {typeof send} [sendUnmarked] Makes the request in place of `fetch`, if it is to have no mark.
 * @property {(opening: Uint8Array, url: string) => Promise<void>} [playOpening] Takes an event stream's first bytes
 *   before its answer is there. That answer then starts with the same bytes.
 * @property {number} [redirects] How many the page has followed by itself.
 */

/** @typedef {Pick<Response, "status" | "statusText" | "headers" | "url" | "type" | "redirected">} Notice */

/**
 * @typedef {object} Terms
 * @property {string} [id]
 * @property {string} node
 * @property {number} seconds
 * @property {{ nonce: string, length: number }} [opening]
 * @property {number} [redirect]
 * @property {boolean} [get]
 * @property {boolean} [refused]
 */

export const TICKET = "tabwire-ticket";
export const TICKET_BODY = `${TICKET}\n`;

/** A ticket's body comes with its head. An answer whose body takes longer than this is no ticket. */
const SNIFF_MS = 50;
const MAX_REDIRECTS = 20;
const COLLECT_RETRY_MS = 1000;
const BODY_HEADERS = ["content-type", "content-encoding", "content-language", "content-location"];

/** The failures that an `EventSource` does not retry. */
export const refusals = new WeakSet();

/** @param {Asking} asking */
const callOf = ({ request, asksForStream }) => ({ method: request.method, url: new URL(request.url), asksForStream });

/**
 * Does what `fetch` would, with a mark if the request is to have one.
 * @param {Asking} asking
 * @returns {Promise<Response>}
 */
export async function exchange(asking) {
  const { request, signal } = asking;
  const call = callOf(asking);
  const verdict = shouldMark(call);
  if (!(verdict === true || (await verdict))) return (asking.sendUnmarked ?? send)(request, signal);

  const mark = markFor(call, request.credentials === "include");
  const nonce = asking.playOpening && !isUnderAppWorker() && randomHex(16);
  if (nonce) mark.push(["tabwire-opening", nonce]);
  /** @param {[string, string][]} more */
  const sendMarked = (...more) => {
    const marked = request.clone();
    for (const [name, value] of [...mark, ...more]) marked.headers.set(name, value);
    return send(marked, signal);
  };
  let answer;
  try {
    answer = await sendMarked();
  } catch (error) {
    const mayBeTheMark = call.url.origin !== ownOrigin && !signal.aborted;
    if (mayBeTheMark && (await hasLostProxy(call.url.origin)) && call.method === "GET") return send(request, signal);
    throw error;
  }
  const spoilt = isUnderAppWorker() ? await findSpoiltTicket(answer) : undefined;
  if (spoilt !== undefined) {
    exclude(call);
    if (call.method === "GET") {
      if (spoilt) post(addressOf(call.url.origin), { call: "cancel", tickets: [spoilt] }).catch(() => {});
      return send(request, signal);
    }
    // The app must not get this request twice. For one that names the ticket, the proxy gives the first one's answer.
    if (spoilt) answer = await sendMarked([TICKET, spoilt]);
    if (!answer.headers.has(TICKET) && (await findSpoiltTicket(answer)) !== undefined) throw networkError();
  }
  if (!answer.headers.has(TICKET)) return answer;
  return redeem(answer, asking, nonce ? await openingIn(answer, nonce) : undefined);
}

/** @type {(notice: Notice) => Terms} */
const termsOf = ({ headers }) => JSON.parse(headers.get(TICKET) ?? "");

/**
 * The stream's first bytes, unless the ticket has none, or a server on the way has stored or changed it.
 * @param {Response} ticket
 * @param {string} nonce
 */
async function openingIn(ticket, nonce) {
  const { id, opening } = termsOf(ticket);
  if (opening?.nonce !== nonce) return undefined;
  const body = await ticket.arrayBuffer().catch(() => undefined);
  const start = (TICKET_BODY + id).length;
  return body?.byteLength === start + opening.length ? new Uint8Array(body, start) : undefined;
}

/**
 * Gives the app's answer that a notice stands for.
 * @param {Notice} first
 * @param {Asking} asking
 * @param {Uint8Array} [opening]
 * @returns {Promise<Response>}
 */
export async function redeem(first, asking, opening) {
  const { request, signal } = asking;
  for (let notice = first; ;) {
    const terms = termsOf(notice);
    if (terms.redirect) return follow(terms, notice.headers.get("location") ?? "", first, asking);
    if (!terms.id) {
      const error = networkError();
      if (terms.refused) refusals.add(error);
      throw error;
    }
    const route = routeOf(request.method, new URL(request.url));
    noteTicket(route);
    const address = { ...addressOf(new URL(request.url).origin), node: terms.node };
    const isRepeatable = request.method === "GET";
    const mayReconnect = isRepeatable && (asking.asksForStream || hasStreamType(route));
    const stream = new Stream(terms.id, { address, seconds: terms.seconds }, { signal, mayReconnect });
    if (opening) await asking.playOpening?.(opening, first.url);
    const [kind, payload] = await stream.nextFrame();
    if (kind === HEAD) {
      return disguise(respond(JSON.parse(new TextDecoder().decode(payload)), stream, notice, signal), first, signal);
    }
    if (kind !== READY && kind !== DECLINED) throw networkError();

    const { response, answer } = await collect(address, terms, kind === DECLINED, asking);
    if (answer !== "ok") {
      // A ticket that is no good from the start has been stored, and given out again.
      if (kind === READY || !(answer === "refused" || isUnderAppWorker())) throw networkError();
      if (isUnderAppWorker()) exclude(callOf(asking));
      // A second answer would not follow on from the opening of the first.
      if (isRepeatable && !opening) return send(request, signal);
      throw networkError();
    }
    if (!response.headers.has(TICKET)) return disguise(withoutLabel(response), first, signal);
    notice = response;
  }
}

/**
 * @param {Request} request
 * @param {AbortSignal} signal WebKit loses the link from the app's signal to a request's at a garbage collection.
 */
export function send(request, signal) {
  return fetch(request, { signal, referrer: request.referrer, referrerPolicy: request.referrerPolicy });
}

/**
 * Asks for a ticket's answer as a real response, through any cut that the ticket survives.
 * @param {import("../protocol.js").Address} address
 * @param {Terms} terms
 * @param {boolean} whole
 * @param {Asking} asking
 */
async function collect(address, { id, seconds }, whole, { request: { credentials }, signal }) {
  // The type proves that the page is of the proxy's own origin: no other could send it without a preflight.
  const headers = address.origin === ownOrigin ? { "content-type": "application/json" } : undefined;
  for (const deadline = Date.now() + seconds * 1000; ; await sleep(COLLECT_RETRY_MS)) {
    try {
      return await post(address, { call: "collect", ticket: id, whole }, { credentials, signal, headers });
    } catch (error) {
      if (signal.aborted || Date.now() > deadline) throw error;
    }
  }
}

/**
 * The "HTTP-redirect fetch" of the Fetch standard.
 * @param {Terms} terms
 * @param {string} location
 * @param {Notice} from
 * @param {Asking} asking
 */
async function follow({ redirect: status = 0, get: wasGet }, location, from, asking) {
  const { request, signal, redirects = 0 } = asking;
  const isChallenge = status === 401;
  if (isChallenge && (request.method === "GET" || !wasGet)) return send(request, signal);
  if (request.redirect === "manual") {
    return disguise(Response.error(), { url: from.url, type: "opaqueredirect", redirected: false }, signal);
  }
  const url = new URL(location, from.url);
  if (request.redirect === "error" || redirects === MAX_REDIRECTS || !isHttp(url)) throw networkError();

  const becomesGet = status === 303 || (status < 303 && request.method === "POST");
  const method = wasGet || becomesGet ? "GET" : request.method;
  const headers = new Headers(request.headers);
  if (url.origin !== new URL(from.url).origin) headers.delete("authorization");
  if (becomesGet || method !== request.method) for (const name of BODY_HEADERS) headers.delete(name);
  const body = method === "GET" ? null : await request.arrayBuffer();
  const { mode, credentials, cache, referrer, referrerPolicy } = request;
  const next = new Request(url, { method, headers, body, mode, credentials, cache, referrer, referrerPolicy });
  const again = { ...asking, request: next, redirects: redirects + 1 };
  const response = await (isChallenge ? send(next, signal) : exchange(again));
  return disguise(response, { url: response.url, type: response.type, redirected: true }, signal);
}

/** @param {URL} url */
export function isHttp({ protocol }) {
  return protocol === "http:" || protocol === "https:";
}

/**
 * If the app's service worker has rewritten a notice, gives its ticket's id, or "" if that cannot be read.
 * @param {Response} answer
 */
async function findSpoiltTicket(answer) {
  if (answer.headers.has(TICKET)) {
    const { id = "", opening } = termsOf(answer);
    // Its request left before the worker took control.
    if (opening) return undefined;
    const body = TICKET_BODY + id;
    return answer.status === 202 && (await answer.text().catch(() => body)) === body ? undefined : id;
  }
  const reader = answer.clone().body?.getReader();
  const start = await Promise.race([reader?.read(), sleep(SNIFF_MS)]).catch(() => undefined);
  reader?.cancel().catch(() => {});
  return /tabwire-ticket\n([\da-f]{32}|)/.exec(new TextDecoder().decode(start?.value?.subarray(0, 200)))?.[1];
}
