// The routes that have answered with a stream in any tab of this site. A route is a method and a path, less its ids.

/** The proxy's `link/answer.rs` has the same list. */
const STREAM_TYPES = /^(text\/event-stream|application\/x-ndjson)\s*(;|$)/i;

/** Format 1: one route on each line, the newest last. */
const STORAGE_KEY = "tabwire:streams:1";
const MAX_ROUTES = 100;
const MAX_ROUTE_LENGTH = 200;

/** A segment of a path that has a digit and is no version, or that is too long to be a word. */
const ID = /^(?!v\d+$).*\d|^.{20}/;

/**
 * What this page knows, for when storage is refused or full.
 * @type {string[]}
 */
let ownRoutes = [];

/**
 * @param {string} method
 * @param {URL} url
 * @returns {string | undefined} Nothing for another origin, which the proxy does not stand before.
 */
export function routeOf(method, url) {
  if (url.origin !== location.origin || url.protocol === "blob:") return undefined;
  const segments = url.pathname.split("/").map((segment) => (ID.test(segment) ? "*" : segment));
  return `${method} ${segments.join("/")}`.slice(0, MAX_ROUTE_LENGTH);
}

/** @param {string} route */
export function isStreamRoute(route) {
  return ownRoutes.includes(route) || storedRoutes().includes(route);
}

/**
 * @param {string} route
 * @param {string | null} contentType The type of an answer on that route.
 */
export function learnRoute(route, contentType) {
  if (!STREAM_TYPES.test(contentType ?? "")) return;
  ownRoutes = [...storedRoutes().filter((known) => known !== route), route].slice(-MAX_ROUTES);
  try {
    localStorage.setItem(STORAGE_KEY, ownRoutes.join("\n"));
  } catch {
    // Each page then learns for itself.
  }
}

function storedRoutes() {
  try {
    return localStorage.getItem(STORAGE_KEY)?.split("\n") ?? ownRoutes;
  } catch {
    return ownRoutes;
  }
}
