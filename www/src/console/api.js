// The node's HTTP API, as a bearer token reaches it.

/**
 * @typedef {object} Stats
 * @property {string} key
 * @property {{ sse: number, link: number, websocket: number }} connections
 * @property {number} streams
 * @property {number} channels
 * @property {number} events a running total
 * @property {string[]} [warnings] why the node is not ready
 */

/** Where the node's own routes are, under whatever prefix a front server has put them. */
export const ROOT = new URL("..", import.meta.url);

/** A node that runs the proxy leaves every other path to the app. */
export const IS_PROXY = ROOT.pathname.endsWith("/_tabwire/");

/** Longer than the slowest call, a webhook's test ping. */
export const TIMEOUT_MS = 15_000;

/**
 * Browsers keep separate connections for requests with no cookies, so these get through while the site's streams hold
 * all six of its own.
 * @type {RequestCredentials}
 */
let credentials = "omit";

/** The node's own "no". */
export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} detail the node's message
   */
  constructor(status, detail) {
    // A position in JSON means nothing to somebody who filled in a form.
    const cause = detail.replace(/ at line \d+ column \d+$/, "").replace(/\.$/, "");
    super(`The node ${status >= 500 ? "failed" : "refused"}: ${cause}.`);
    this.status = status;
  }
}

/** No answer came from the node, so a change may or may not have been made. */
export class Unanswered extends Error {
  /**
   * @param {string} method
   * @param {number} [status] of the error page that a front server sent in its place
   */
  constructor(method, status) {
    const front = status ? ` (a server in front of it answered ${status})` : "";
    const doubt = method === "GET" ? "" : ", so this may or may not have been done";
    super(`The node did not answer${front}${doubt}.`);
  }
}

export class Api {
  #root;
  #authorization;
  /** @type {Map<string, { address: string, error: unknown }>} By route, the last query that was refused as malformed. */
  #malformed = new Map();

  /**
   * @param {string} root the path that routes are relative to, such as `apps/1/`
   * @param {string} token
   */
  constructor(root, token) {
    if (!/^[ -~]+$/.test(token)) throw new Error("A token holds ASCII characters only.");
    this.#root = new URL(root, ROOT);
    this.#authorization = `Bearer ${token}`;
  }

  /**
   * A session's first call. It finds out whether the node is behind a company's login, which needs its cookie.
   * @param {string} route
   */
  async reach(route) {
    credentials = "omit";
    await this.get(route).catch((error) => {
      if (!(error instanceof Unanswered)) throw error;
      credentials = "same-origin";
      return this.get(route);
    });
  }

  /**
   * A malformed query is sent once, though panels ask every second: each refusal would be logged.
   * @param {string} route
   * @param {Record<string, string | number | undefined>} [query] empty values are left out
   */
  async get(route, query = {}) {
    const address = withQuery(route, query);
    const known = this.#malformed.get(route);
    if (known?.address === address) throw known.error;
    return this.call("GET", address).catch((error) => {
      if (isMalformed(error)) this.#malformed.set(route, { address, error });
      throw error;
    });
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
    return this.#send(withQuery("tail", { prefix }), { method: "GET", signal }, { accept: "text/event-stream" });
  }

  /**
   * @param {string} route
   * @param {RequestInit & { method: string }} init
   * @param {Record<string, string>} extraHeaders
   */
  async #send(route, init, extraHeaders) {
    const headers = { authorization: this.#authorization, ...extraHeaders };
    const response = await request(new URL(route, this.#root), { ...init, headers });
    if (response.ok) return response;
    throw failureOf(init.method, response.status, await response.text().catch(() => ""));
  }
}

/**
 * Every request to the node is made here. The node never redirects one, but a login in front of it may.
 * @param {URL} url
 * @param {RequestInit & { method: string }} init
 */
export function request(url, init) {
  return fetch(url, { credentials, cache: "no-store", redirect: "error", ...init }).catch(() => {
    throw new Unanswered(init.method);
  });
}

/**
 * The error for an answer that is no success.
 * @param {string} method
 * @param {number} status
 * @param {string} body
 */
export function failureOf(method, status, body) {
  try {
    const { error, message } = JSON.parse(body);
    if (error && message) return new Refused(status, message);
  } catch {
    // The node's refusals are JSON.
  }
  return new Unanswered(method, status);
}

/**
 * @param {unknown} error
 * @param {...number} statuses
 */
export function isRefused(error, ...statuses) {
  return error instanceof Refused && statuses.includes(error.status);
}

/**
 * Whether what was typed is at fault, so that asking again would not help.
 * @param {unknown} error
 */
export function isMalformed(error) {
  return isRefused(error, 400, 414);
}

/**
 * The address of an app's Pusher WebSocket.
 * @param {string} key
 */
export function socketUrl(key) {
  return new URL(`app/${encodeURIComponent(key)}?protocol=7`, ROOT).href.replace(/^http/, "ws");
}

/**
 * @param {string} route
 * @param {Record<string, string | number | undefined>} query
 */
function withQuery(route, query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => (value ? `${name}=${encodeURIComponent(value)}` : []));
  return pairs.length > 0 ? `${route}?${pairs.join("&")}` : route;
}
