// The bridge's HTTP API, as one app's bearer token reaches it.

/**
 * @typedef {object} Stats
 * @property {string} key
 * @property {{ sse: number, link: number, websocket: number }} connections
 * @property {number} streams
 * @property {number} channels
 * @property {number} events a running total
 */

/** The bridge's root, under whatever prefix a proxy has put it. */
export const BRIDGE = new URL("..", import.meta.url);

/** Longer than the slowest call, a webhook's test ping. */
const TIMEOUT_MS = 15_000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 when nothing answered
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Api {
  #headers;

  /** @param {{ app: string, token: string }} credentials */
  constructor({ app, token }) {
    this.app = app;
    this.#headers = new Headers({ authorization: `Bearer ${token}` });
  }

  /**
   * @param {string} method
   * @param {string} route under `/apps/{id}/`
   * @param {object} [body]
   * @returns {Promise<any>} the parsed answer
   */
  async call(method, route, body) {
    const init = { method, body: body && JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) };
    const response = await this.#send(route, init, body ? { "content-type": "application/json" } : {});
    return response.json();
  }

  /** @returns {Promise<Stats>} */
  stats() {
    return this.call("GET", "stats");
  }

  /**
   * @param {string} prefix of the channels to follow
   * @param {AbortSignal} signal
   */
  tail(prefix, signal) {
    return this.#send(`tail?${new URLSearchParams({ prefix })}`, { signal }, { accept: "text/event-stream" });
  }

  /**
   * @param {string} route
   * @param {RequestInit} init
   * @param {Record<string, string>} headers
   */
  async #send(route, init, headers) {
    const url = new URL(`apps/${encodeURIComponent(this.app)}/${route}`, BRIDGE);
    const allHeaders = [...this.#headers, ...Object.entries(headers)];
    const response = await fetch(url, { ...init, headers: allHeaders, cache: "no-store" }).catch(() => {
      throw new ApiError(0, "The bridge did not answer.");
    });
    if (response.ok) return response;
    // A proxy's error page is not JSON.
    const refusal = await response.json().catch(() => ({}));
    throw new ApiError(response.status, refusal.message ?? `The bridge answered with status ${response.status}.`);
  }
}

/**
 * The address of an app's Pusher WebSocket.
 * @param {string} key
 */
export function socketUrl(key) {
  return new URL(`app/${encodeURIComponent(key)}?protocol=7`, BRIDGE).href.replace(/^http/, "ws");
}
