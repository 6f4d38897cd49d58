// Decides which requests are marked. Only a likely stream is: a mark has costs that an ordinary request must not pay.
import { isUnderAppWorker, mayHoldLink, ownOrigin } from "./environment.js";
import { connect } from "./holder.js";
import { addressOf, isProxied, troubleAt } from "./origins.js";
import { hasStreamType, isStreamRoute, routeOf, ruleFor, watch } from "./routes.js";
import { isListed, setListed } from "./storage.js";
import { disabledBy } from "./switches.js";

/**
 * A request, as far as marking it goes.
 * @typedef {object} Call
 * @property {string} method
 * @property {URL} url
 * @property {boolean} asksForStream
 */

const MAX_NOTES = 50;

/**
 * The latest routes of this page that held a connection of their own, and why.
 * @type {Map<string, string>}
 */
export const notCarried = new Map();

/** Whether a gateway serves the routes that have a `share` or `live` rule. */
export const gateway = { isServing: false };

/**
 * The answer is a promise while the page is finding out whether another origin has a proxy.
 * @param {Call} call
 * @returns {boolean | Promise<boolean>}
 */
export function shouldMark(call) {
  const { method, url } = call;
  const isLikely = call.asksForStream || ruleFor(method, url) === "always" || isStreamRoute(routeOf(method, url));
  if (!isLikely) return false;
  // Only a report's answer can switch it on again.
  if (disabledBy() === "fleet" && !call.url.username) connect();
  return !obstacle(call) && isProxied(url);
}

/**
 * The headers of a mark.
 * @param {Call} call
 * @param {boolean} hasCredentials Whether the request sends cookies to another origin.
 */
export function markFor({ url, asksForStream }, hasCredentials) {
  // The hub starts while the request is on its way.
  if (asksForStream) connect();
  const cors = url.origin === ownOrigin ? {} : { "tabwire-cors": hasCredentials ? "include" : "omit" };
  return /** @type {[string, string][]} */ (
    Object.entries({ "tabwire-link": addressOf(url.origin).affinity, ...cors })
  );
}

/**
 * Watches a request that has just been sent. Gives the function that is to hear its answer, or its failure.
 * @param {Call} call
 * @param {boolean} isMarked
 */
export function observe(call, isMarked) {
  return watch(call.method, call.url, () => (isMarked ? undefined : noteUnmarked(call)));
}

/** @param {Call} call */
export function noteUnmarked(call) {
  const reason = isProxied(call.url) === true ? "it was its route's first" : "no proxy is known at its origin";
  notCarried.set(routeOf(call.method, call.url), obstacle(call) ?? reason);
  if (notCarried.size > MAX_NOTES) notCarried.delete([...notCarried.keys()][0]);
}

/**
 * Stops marking a route, whose tickets the app's service worker stores or changes.
 * @param {Call} call
 */
export function exclude({ method, url }) {
  setListed("unmarked", routeOf(method, url), true);
}

/**
 * Why a likely stream is not to be marked.
 * @param {Call} call
 */
function obstacle({ method, url, asksForStream }) {
  const rule = ruleFor(method, url);
  const route = routeOf(method, url);
  if (disabledBy()) return "Tabwire is switched off";
  if (rule === "never" || (rule === "gateway" && method === "GET" && gateway.isServing)) return "a rule says so";
  if (url.username) return "its URL holds a user name";
  if (isListed("unmarked", route)) return "the app's service worker stores or changes its answers";
  // A worker would parse a ticket as the answer, or go on serving its old copy, and the page could not tell.
  const isOnlySlow = !asksForStream && rule !== "always" && !hasStreamType(route);
  if (isOnlySlow && isUnderAppWorker()) return "it is only slow, and the app's service worker may need its answers";
  if (!mayHoldLink(url.origin)) return "the page's Content-Security-Policy allows no link";
  return troubleAt(url.origin);
}
