// Which origins are behind a proxy. A mark that no proxy takes would fail another origin's preflight, so a page marks
// only where it has been told of one, and never probes a stranger.
import { fetch, LINK_PATH, post, randomHex } from "../protocol.js";
import { home } from "./environment.js";
import { isListed, load, save, setListed } from "./storage.js";

/** After this long, an origin whose link failed is tried again. */
const TROUBLE_MS = 60_000;

export const NO_PROXY = "no proxy answers there";

/**
 * Whether a proxy answers there, for the origins that this page has asked.
 * @type {Map<string, boolean | Promise<boolean>>}
 */
const verdicts = new Map([home, ...tabwireSettings.origins].map((origin) => [origin, true]));

/** The origins whose answers to this page have come through a proxy. */
const announced = new Set();

/** The origins that this page has had a stream for. */
const wanted = new Set();

/** @type {Map<string, { reason: string, until: number }>} */
const troubles = new Map();

/** @type {string | undefined} */
let ownAffinity;

/**
 * The affinity spreads browsers over nodes, and is too short to tell them apart.
 * @param {string} origin
 * @returns {import("../protocol.js").Address}
 */
export function addressOf(origin) {
  ownAffinity = load("affinity") || ownAffinity || randomHex(2);
  save("affinity", ownAffinity);
  return { origin, affinity: ownAffinity };
}

/** @param {URL} url */
export function mayBeProxied({ origin, hostname }) {
  const isKnown = verdicts.has(origin) || announced.has(origin);
  return isKnown || tabwireSettings.hosts.includes(hostname) || isListed("origins", origin);
}

/**
 * @param {URL} url
 * @returns {boolean | Promise<boolean>}
 */
export function isProxied(url) {
  const { origin } = url;
  wanted.add(origin);
  if (!verdicts.has(origin) && mayBeProxied(url)) verdicts.set(origin, verify(origin));
  return verdicts.get(origin) ?? false;
}

/**
 * Hears that an answer from another origin has come through a proxy.
 * @param {URL} url
 */
export function noteAnnouncement(url) {
  announced.add(url.origin);
  if (isListed("origins", url.origin)) verdicts.set(url.origin, true);
  else if (wanted.has(url.origin)) void isProxied(url);
}

/**
 * After a marked request has failed: whether that origin can be reached, but has a proxy no longer.
 * @param {string} origin
 */
export async function hasLostProxy(origin) {
  if (await answersAsProxy(origin)) return false;
  if (!(await fetch(origin + LINK_PATH, { mode: "no-cors" }).catch(() => false))) return false;
  noteTrouble(origin, NO_PROXY);
  setListed("origins", origin, false);
  return true;
}

/**
 * @param {string} origin
 * @param {string} reason
 */
export function noteTrouble(origin, reason) {
  troubles.set(origin, { reason, until: Date.now() + TROUBLE_MS });
}

/** @param {string} origin */
export function troubleAt(origin) {
  const trouble = troubles.get(origin);
  return trouble && trouble.until > Date.now() ? trouble.reason : undefined;
}

/** @param {string} origin */
async function verify(origin) {
  const isProxy = await answersAsProxy(origin);
  verdicts.set(origin, isProxy);
  setListed("origins", origin, isProxy);
  return isProxy;
}

/** @param {string} origin */
function answersAsProxy(origin) {
  return post(addressOf(origin), { call: "cancel", tickets: [] }).then(
    ({ answer }) => answer === "ok",
    () => false,
  );
}
