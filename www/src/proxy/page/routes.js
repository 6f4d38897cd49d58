// Which routes hold a connection. A route is a method and a path, less its ids.
import { clearTimeout, setTimeout } from "../protocol.js";
import { mayBeProxied, noteAnnouncement } from "./origins.js";
import { isListed, setListed } from "./storage.js";

/** `proxy/src/link/shape.rs` has the same list. */
export const STREAM_TYPE = /text\/event-stream|application\/(x-ndjson|jsonl|grpc-web|connect\+)/i;

/** A segment of a path that has a digit and is no version, or that is too long to be a word. */
const ID = /^(?!v\d+$).*\d|^.{20}/;
const MAX_ROUTE_LENGTH = 200;

/** An answer that is not over by then holds its connection. */
const HOLDING_MS = 1000;

/** A route that gives this many quick answers in a row was slow only by chance. */
const QUICK_ANSWERS = 20;

const rules = tabwireSettings.routes.map(([pattern, server]) => {
  const expression = pattern.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*");
  // A pattern may leave out the method, and the origin.
  return { server, expression: new RegExp(`^${expression.replace(/^(\w+\\ )?(\\\/)?/, widen)}$`) };
});

/** @type {(match: string, method?: string, slash?: string) => string} */
function widen(_, method = "\\S+ ", slash = "") {
  return method + (slash && "\\w+://[^/]+/");
}

/**
 * The requests that are not over yet, and whose time is running.
 * @type {Set<{ href: string, finish: () => void }>}
 */
const running = new Set();

/** @type {Map<string, number>} */
const quickAnswers = new Map();

// The one way to see a body end without touching it.
new PerformanceObserver((entries) => {
  for (const request of running) if (entries.getEntriesByName(request.href).length > 0) request.finish();
}).observe({ type: "resource" });

/**
 * @param {string} method
 * @param {URL} url
 */
export function routeOf(method, { origin, pathname }) {
  const segments = pathname.split("/").map((segment) => (ID.test(segment) ? "*" : segment));
  return `${method} ${origin === location.origin ? "" : origin}${segments.join("/")}`.slice(0, MAX_ROUTE_LENGTH);
}

/**
 * What the proxy's config says of a request, if anything.
 * @param {string} method
 * @param {URL} url
 */
export function ruleFor(method, url) {
  return rules.find(({ expression }) => expression.test(`${method} ${url.origin}${url.pathname}`))?.server;
}

/** @param {string} route */
export function isStreamRoute(route) {
  return isListed("streams", route);
}

/**
 * Whether a route has answered with a stream's type, and was not merely slow.
 * @param {string} route
 */
export function hasStreamType(route) {
  return isListed("typed", route);
}

/**
 * A ticket comes quickly, but is no quick answer.
 * @param {string} route
 */
export function noteTicket(route) {
  quickAnswers.delete(route);
}

/**
 * Learns from a request that has just been sent. Gives the function that is to hear its answer, or its failure.
 * @param {string} method
 * @param {URL} url
 * @param {(route: string) => void} onHolding Hears that the answer holds its connection.
 * @returns {(answer?: { ok: boolean, headers: Headers }) => void}
 */
export function watch(method, url, onHolding) {
  const route = routeOf(method, url);
  // Storage is read now, while the request is on its way, and not when the app waits for its answer.
  const wasStreamRoute = isStreamRoute(route);
  const stop = () => {
    clearTimeout(timer);
    return running.delete(request);
  };
  const learn = () => {
    stop();
    quickAnswers.delete(route);
    if (mayBeProxied(url)) setListed("streams", route, true);
    onHolding(route);
  };
  const finish = () => {
    if (!stop() || !wasStreamRoute) return;
    const count = (quickAnswers.get(route) ?? 0) + 1;
    quickAnswers.set(route, count);
    if (count >= QUICK_ANSWERS) setListed("streams", route, false);
  };
  const timer = setTimeout(learn, HOLDING_MS);
  const request = { href: url.href, finish };
  running.add(request);

  return (answer) => {
    const header = (/** @type {string} */ name) => answer?.headers.get(name) ?? "";
    if (header("tabwire-answer")) noteAnnouncement(url);
    if (!answer?.ok) return void stop();
    if (STREAM_TYPE.test(header("content-type"))) {
      if (mayBeProxied(url)) setListed("typed", route, true);
      return learn();
    }
    // A download, or what the browser's cache would keep, stays where it is.
    if (/^attachment/i.test(header("content-disposition")) || isFresh(header)) {
      stop();
      return setListed("streams", route, false);
    }
    if (header("content-length")) finish();
  };
}

/**
 * Whether a cache may give this answer again without asking (RFC 9111, section 4.2).
 * @param {(name: string) => string} header
 */
function isFresh(header) {
  const control = header("cache-control");
  if (/\bno-(store|cache)/i.test(control)) return false;
  if (/\bmax-age=/i.test(control)) return /\bmax-age=[1-9]/i.test(control);
  return header("expires") ? Date.parse(header("expires")) > Date.now() : Boolean(header("last-modified"));
}
