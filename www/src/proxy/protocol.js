// What the browser says to the proxy. `docs/proxy-link.md` specifies it, and `proxy/src/link` is the other end.

// Taken before the app, a tracer or a mock can wrap them.
export const { fetch, setTimeout, clearTimeout, setInterval } = globalThis;

// The kinds of frame.
export const HEAD = "h";
export const DATA = "d";
export const COMPLETE = "c";
export const BROKEN = "b";
export const READY = "r";
export const DECLINED = "x";
export const ASK = "a";
export const FULL = "f";
export const PING = "p";

/** What a stream may send before its page has read anything. */
export const FIRST_CREDIT = 256 << 10;

/** How often the hub pings each tab. */
export const PING_MS = 2000;

export const LINK_PATH = "/_tabwire/link";

/** A balancer that ignores `Tabwire-Link` finds the right node by chance, and a node that is gone is never found. */
const ATTEMPTS = 16;

/**
 * Where a request is to go.
 * @typedef {object} Address
 * @property {string} origin
 * @property {string} affinity The value of `Tabwire-Link`.
 * @property {string} [node] The process that must answer.
 */

/**
 * Makes a call at the link's path. `answer` is "ok", "refused" or "elsewhere", or null if no proxy answered.
 * @param {Address} address
 * @param {object} call
 * @param {RequestInit} [init]
 */
export async function post({ origin, affinity, node }, call, init) {
  for (let attempt = 1; ; attempt++) {
    const response = await fetch(origin + LINK_PATH, {
      method: "POST",
      // For a sign-on layer, or a balancer's cookie.
      credentials: "include",
      priority: "high",
      ...init,
      headers: { "tabwire-link": affinity, ...init?.headers },
      body: JSON.stringify({ node, ...call }),
    });
    const answer = response.headers.get("tabwire-answer");
    if (answer !== "elsewhere" || attempt === ATTEMPTS) return { response, answer, wasMisrouted: attempt > 1 };
  }
}

/** @param {number} bytes */
export function randomHex(bytes) {
  return [...crypto.getRandomValues(new Uint8Array(bytes))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
