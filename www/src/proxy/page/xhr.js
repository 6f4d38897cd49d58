// Patches `XMLHttpRequest`. The app's own object sends its request. Only if a ticket comes back are that object's events
// held back, and the app's answer played in their place.
import { patchAttribute, patchConstructor, patchMethod } from "../../page/patch.js";
import { ownOrigin } from "./environment.js";
import { isHttp, redeem, TICKET, TICKET_BODY } from "./exchange.js";
import { asksForStream } from "./fetch.js";
import { exclude, markFor, observe, shouldMark } from "./marks.js";
import { hasLostProxy } from "./origins.js";
import { HEADERS_RECEIVED, OPENED, PLAYED_ATTRIBUTES, PLAYED_METHODS, Player } from "./xhr-player.js";

/**
 * What one `open()` has begun.
 * @typedef {object} Opened
 * @property {string} method
 * @property {URL} url
 * @property {Headers} headers
 * @property {XMLHttpRequestBodyInit} [body]
 * @property {number} [sentAt]
 * @property {boolean} [isMarked]
 * @property {ReturnType<typeof observe>} [hear] Until it has heard the answer.
 * @property {Player} [player]
 */

const EVENT_TYPES = ["readystatechange", "progress", "load", "error", "abort", "timeout", "loadend"];

const { addEventListener } = EventTarget.prototype;
const { setRequestHeader } = XMLHttpRequest.prototype;

/** @type {WeakMap<object, Opened>} */
const opened = new WeakMap();

/** @type {WeakMap<object, string>} */
const mimeTypes = new WeakMap();

/** The object whose `open()` is to fire nothing, since the app last saw it opened already. @type {unknown} */
let muted;

export function patchXhr() {
  const Native = XMLHttpRequest;
  const { prototype } = Native;
  /** @param {object} xhr */
  const playerOf = (xhr) => opened.get(xhr)?.player;

  // Its listeners are the first, so that they can keep an event from all of the app's.
  patchConstructor("XMLHttpRequest", (args, newTarget) => {
    const xhr = Reflect.construct(Native, args, newTarget);
    for (const type of EVENT_TYPES) addEventListener.call(xhr, type, intercept, true);
    return xhr;
  });
  for (const name of PLAYED_ATTRIBUTES) patchAttribute(prototype, name, playerOf);
  for (const name of PLAYED_METHODS) {
    patchMethod(prototype, name, (xhr, [argument], proceed) => {
      const player = playerOf(xhr);
      return player ? player[name](argument) : proceed();
    });
  }
  patchMethod(prototype, "overrideMimeType", (xhr, [type], proceed) => {
    const player = playerOf(xhr);
    if (player && player.readyState <= HEADERS_RECEIVED) player.mimeType = String(type);
    else proceed();
    mimeTypes.set(xhr, String(type));
  });
  patchMethod(prototype, "open", open);
  patchMethod(prototype, "setRequestHeader", (xhr, [name, value], proceed) => {
    proceed();
    opened.get(xhr)?.headers.append(name, value);
  });
  patchMethod(prototype, "send", send);
}

/** @type {(xhr: XMLHttpRequest, args: any[], proceed: () => void) => void} */
function open(xhr, args, proceed) {
  const { player, hear } = opened.get(xhr) ?? {};
  hear?.();
  player?.stop();
  opened.delete(xhr);
  try {
    const call = { method: String(args[0]).toUpperCase(), url: new URL(args[1], document.baseURI) };
    const isAsync = args.length < 3 || args[2];
    if (isAsync && call.method !== "HEAD" && isHttp(call.url)) opened.set(xhr, { ...call, headers: new Headers() });
  } catch {
    // The browser has its own error for a bad URL.
  }
  muted = player?.readyState === OPENED && xhr;
  try {
    proceed();
  } finally {
    muted = undefined;
  }
  if (player) Object.assign(xhr, { responseType: player.responseType, timeout: player.timeout });
}

/** @type {(xhr: XMLHttpRequest, args: any[], proceed: () => void) => void} */
function send(xhr, [body], proceed) {
  const request = opened.get(xhr);
  if (request && request.sentAt === undefined && xhr.readyState === OPENED) {
    const call = callOf(request);
    // It cannot wait to learn whether another origin has a proxy, and only the browser can parse a document.
    const isMarked = xhr.responseType !== "document" && !(body instanceof Document) && shouldMark(call) === true;
    if (isMarked)
      for (const [name, value] of markFor(call, xhr.withCredentials)) setRequestHeader.call(xhr, name, value);
    Object.assign(request, {
      isMarked,
      body: isMarked && body,
      sentAt: performance.now(),
      hear: observe(call, isMarked),
    });
  }
  proceed();
}

/** @param {Opened} request */
function callOf({ method, url, headers }) {
  return { method, url, asksForStream: asksForStream(headers) };
}

/**
 * @this {XMLHttpRequest}
 * @param {Event} event
 */
function intercept(event) {
  if (!event.isTrusted) return;
  const request = opened.get(this);
  if (request?.hear && this.readyState >= HEADERS_RECEIVED) onAnswer(this, request, request.hear);
  if (request?.player || muted === this) event.stopImmediatePropagation();
  else if (request?.isMarked) learnFromEnd(this, request, event.type);
}

/**
 * A mark that has done harm is not used again.
 * @param {XMLHttpRequest} xhr
 * @param {Opened} request
 * @param {string} type
 */
function learnFromEnd(xhr, request, type) {
  if (type === "error" && request.url.origin !== ownOrigin) void hasLostProxy(request.url.origin);
  if (type === "load" && typeof xhr.response === "string" && xhr.response.startsWith(TICKET_BODY))
    exclude(callOf(request));
}

/**
 * @param {XMLHttpRequest} xhr
 * @param {Opened} request
 * @param {ReturnType<typeof observe>} hear
 */
function onAnswer(xhr, request, hear) {
  const { status, statusText, responseURL: url } = xhr;
  const lines = xhr.getAllResponseHeaders().matchAll(/([^\s:]+): (.*)/g);
  const headers = new Headers();
  for (const [, name, value] of lines) if (!/[^\0-\xff]/.test(value)) headers.append(name, value);
  request.hear = undefined;
  if (!request.isMarked || !headers.has(TICKET)) return hear({ ok: status >= 200 && status < 300, headers });

  const call = callOf(request);
  if (status !== 202) exclude(call);
  const credentials = xhr.withCredentials ? "include" : "same-origin";
  const player = new Player(xhr, request.sentAt ?? 0);
  player.mimeType = mimeTypes.get(xhr);
  request.player = player;
  void player.play((signal) => {
    const body = call.method === "GET" ? null : request.body;
    const again = new Request(call.url, { method: call.method, headers: request.headers, body, credentials });
    const notice = { status, statusText, headers, url, type: /** @type {const} */ ("basic"), redirected: false };
    const answer = redeem(notice, { request: again, signal, asksForStream: call.asksForStream });
    answer.then(hear, () => hear());
    return answer;
  });
}
