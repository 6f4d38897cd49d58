// The bridge's HTTP API, as a bearer token reaches it.

/**
 * @typedef {object} Stats
 * @property {string} key
 * @property {{ sse: number, link: number, websocket: number }} connections
 * @property {number} streams
 * @property {number} channels
 * @property {number} events a running total
 * @property {string[]} [warnings] why the node is not ready
 */

/** The bridge's root, under whatever prefix a proxy has put it. */
export const BRIDGE = new URL("..", import.meta.url);

/** Longer than the slowest call, a webhook's test ping. */
export const TIMEOUT_MS = 15_000;

/** The bridge's own "no". */
export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} detail the bridge's message
   */
  constructor(status, detail) {
    // A position in JSON means nothing to somebody who filled in a form.
    const cause = detail.replace(/ at line \d+ column \d+$/, "").replace(/\.$/, "");
    super(`The bridge ${status >= 500 ? "failed" : "refused"}: ${cause}.`);
    this.status = status;
  }
}

/** No answer came from the bridge, so a change may or may not have been made. */
export class Unanswered extends Error {
  /**
   * @param {string} method
   * @param {number} [status] of the error page that a proxy sent in its place
   */
  constructor(method, status) {
    const proxy = status ? ` (a proxy answered ${status})` : "";
    const doubt = method === "GET" ? "" : ", so this may or may not have been done";
    super(`The bridge did not answer${proxy}${doubt}.`);
  }
}

export class Api {
  #root;
  #authorization;

  /**
   * @param {string} root the path that routes are relative to, such as `apps/1/`
   * @param {string} token
   */
  constructor(root, token) {
    if (!/^[ -~]+$/.test(token)) throw new Error("A token holds ASCII characters only.");
    this.#root = new URL(root, BRIDGE);
    this.#authorization = `Bearer ${token}`;
  }

  /**
   * @param {string} route
   * @param {Record<string, string | number | undefined>} [query] empty values are left out
   */
  get(route, query = {}) {
    const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
    return this.call("GET", given.length > 0 ? `${route}?${new URLSearchParams(given)}` : route);
  }

  /**
   * @param {string} method
   * @param {string} route
   * @param {object} [body]
   * @returns {Promise<any>} the parsed answer
   */
  async call(method, route, body) {
    const init = { method, body: body && JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) };
    const response = await this.#send(route, init, body ? { "content-type": "application/json" } : {});
    return response.json().catch(() => {
      throw new Unanswered(method);
    });
  }

  /**
   * @param {string} prefix of the channels to follow
   * @param {AbortSignal} signal
   */
  tail(prefix, signal) {
    const route = `tail?${new URLSearchParams({ prefix })}`;
    return this.#send(route, { method: "GET", signal }, { accept: "text/event-stream" });
  }

  /**
   * @param {string} route
   * @param {RequestInit & { method: string }} init
   * @param {Record<string, string>} extraHeaders
   */
  async #send(route, init, extraHeaders) {
    const headers = { authorization: this.#authorization, ...extraHeaders };
    const response = await fetch(new URL(route, this.#root), { ...init, headers, cache: "no-store" }).catch(() => {
      throw new Unanswered(init.method);
    });
    if (response.ok) return response;
    throw await failureOf(init.method, response.status, await response.text().catch(() => ""));
  }
}

/**
 * The error for an answer that is no success.
 * @param {string} method
 * @param {number} status
 * @param {string} body
 */
export function failureOf(method, status, body) {
  try {
    return new Refused(status, JSON.parse(body).message);
  } catch {
    return new Unanswered(method, status);
  }
}

/**
 * @param {unknown} error
 * @param {number} status
 */
export function isRefused(error, status) {
  return error instanceof Refused && error.status === status;
}

/**
 * The address of an app's Pusher WebSocket.
 * @param {string} key
 */
export function socketUrl(key) {
  return new URL(`app/${encodeURIComponent(key)}?protocol=7`, BRIDGE).href.replace(/^http/, "ws");
}
