// The client for a bridge's POST routes. What a POST sets up lasts one connection, so it is repeated on each greeting.
import { asBridgeError, bridgeError, epochOf, isNews, pause } from "./connection-recovery.js";

/** @typedef {import("./connection-recovery.js").Replay} Replay */

/** A replay has no ids and no visible end. It is taken to be whole once its stream has lasted this much longer. */
const REPLAY_MS = 5000;

/**
 * A subscription or a sign-in, which the app wants to hold across reconnects.
 * @typedef {object} Wish
 * @property {"subscribe" | "signin"} route
 * @property {string} [channel]
 * @property {(socketId: string) => object | Promise<object>} sign Gives the POST's credentials.
 * @property {(message: Tabwire.Message) => void} [listener]
 * @property {Replay} [replay]
 * @property {boolean} [wasGranted]
 * @property {() => void} resolve
 * @property {(error: Tabwire.BridgeError) => void} reject
 */

/** @typedef {{ socket_id: string, token: string }} Session */

/** @implements {Tabwire.Connection} */
export class BridgeConnection {
  #appUrl;
  #options;
  /** @type {EventSource | undefined} */
  #source;
  /** @type {Session | undefined} */
  #session;
  /** Fires "change" when a session begins or the connection is closed. */
  #signals = new EventTarget();
  /**
   * By channel. The sign-in is under the empty name.
   * @type {Map<string, Wish>}
   */
  #wishes = new Map();
  /**
   * The latest POST about each channel, which the next one must not overtake.
   * @type {Map<string, Promise<unknown>>}
   */
  #turns = new Map();
  #cursor = "";
  #failures = 0;
  #isClosed = false;

  /**
   * @param {string | URL} appUrl
   * @param {Tabwire.ConnectOptions} options
   */
  constructor(appUrl, options) {
    this.#appUrl = new URL(appUrl, document.baseURI).href.replace(/\/$/, "");
    this.#options = options;
    this.#open();
  }

  get socketId() {
    return this.#session?.socket_id;
  }

  /** @type {Tabwire.Connection["subscribe"]} */
  subscribe(channel, listener) {
    const { authorize } = this.#options;
    /** @type {Wish["sign"]} */
    const sign = (socket_id) =>
      authorize && /^(private|presence)-/.test(channel) ? authorize({ socket_id, channel_name: channel }) : {};
    return this.#wish(channel, { route: "subscribe", channel, sign, listener });
  }

  /** @type {Tabwire.Connection["signin"]} */
  signin(authenticate) {
    return this.#wish("", { route: "signin", sign: (socket_id) => authenticate({ socket_id }) });
  }

  /** @type {Tabwire.Connection["unsubscribe"]} */
  async unsubscribe(channel) {
    this.#wishes.get(channel)?.resolve();
    this.#wishes.delete(channel);
    const session = this.#session;
    if (!session) return;
    await this.#inTurn(channel, () => this.#post(session, "unsubscribe", { channel })).catch((error) => {
      // A stream that is gone has no subscriptions left.
      if (error.status !== 404) throw error;
    });
  }

  /** @type {Tabwire.Connection["publish"]} */
  async publish(channel, event, data) {
    while (!this.#session) {
      if (this.#isClosed) throw bridgeError("the connection is closed");
      await new Promise((resolve) => this.#signals.addEventListener("change", resolve, { once: true }));
    }
    const session = this.#session;
    await this.#inTurn(channel, () => this.#post(session, "publish", { channel, event, data }));
  }

  close() {
    this.#isClosed = true;
    this.#session = undefined;
    this.#source?.close();
    for (const wish of this.#wishes.values()) wish.reject(bridgeError("the connection is closed"));
    this.#wishes.clear();
    this.#signals.dispatchEvent(new Event("change"));
  }

  #open() {
    if (this.#isClosed) return;
    const resume = this.#cursor && `&last_event_id=${encodeURIComponent(this.#cursor)}`;
    const { withCredentials } = this.#options;
    const source = new EventSource(`${this.#appUrl}/sse?format=envelope${resume}`, { withCredentials });
    source.addEventListener("message", (event) => this.#receive(event));
    source.addEventListener("error", () => {
      this.#session = undefined;
      if (source.readyState !== source.CLOSED) return;
      // A proxy's 502 closes an EventSource for good, and so does a refused connection in Firefox.
      setTimeout(() => this.#open(), pause(this.#failures++));
      this.#options.onError?.(bridgeError(`${this.#appUrl}/sse could not be opened; trying again`));
    });
    this.#source = source;
  }

  /** @param {MessageEvent<string>} event */
  #receive({ data, lastEventId }) {
    /** @type {Tabwire.Message} */
    const message = JSON.parse(data);
    if (message.event === "pusher:connection_established") return this.#greet(JSON.parse(message.data), lastEventId);
    this.#cursor = lastEventId;
    const details = /^(pusher|tabwire):/.test(message.event) ? JSON.parse(message.data) : {};
    if (message.event === "pusher:error" && details.code === 4009) {
      this.close();
      return this.#options.onError?.(bridgeError(details.message, { code: "terminated" }));
    }
    for (const channel of details.channels ?? [message.channel ?? details.channel]) {
      const wish = this.#wishes.get(channel?.startsWith("#server-to-user-") ? "" : channel);
      if (wish?.replay && !isNews(wish.replay, message.event)) continue;
      (wish?.listener ?? this.#options.onMessage)?.({ ...message, channel });
    }
  }

  /**
   * @param {Session} session
   * @param {string} id The stream's cursor, which heartbeats keep fresh; or the head, if the history was lost.
   */
  #greet(session, id) {
    const since = !this.#cursor || epochOf(id) === epochOf(this.#cursor) ? id : this.#cursor;
    this.#cursor = id;
    this.#session = session;
    this.#failures = 0;
    for (const [name, wish] of this.#wishes) {
      if (wish.wasGranted) wish.replay = { since, heard: 0, ...wish.replay, received: 0 };
      void this.#request(session, name, wish);
    }
    this.#signals.dispatchEvent(new Event("change"));
  }

  /**
   * @param {string} name
   * @param {Omit<Wish, "resolve" | "reject">} wanted
   * @returns {Promise<void>}
   */
  #wish(name, wanted) {
    return new Promise((resolve, reject) => {
      if (this.#isClosed) throw bridgeError("the connection is closed");
      const earlier = this.#wishes.get(name);
      earlier?.resolve();
      const wish = { ...wanted, replay: earlier?.replay, resolve, reject };
      this.#wishes.set(name, wish);
      if (this.#session) void this.#request(this.#session, name, wish);
    });
  }

  /**
   * Asks for a wish until it is granted, refused or withdrawn, or its session ends.
   * @param {Session} session
   * @param {string} name
   * @param {Wish} wish
   */
  async #request(session, name, wish) {
    const isCurrent = () => this.#session === session && this.#wishes.get(name) === wish;
    const attempt = async () => {
      const credentials = await wish.sign(session.socket_id);
      const body = { ...credentials, channel: wish.channel, last_event_id: wish.replay?.since };
      if (isCurrent()) await this.#post(session, wish.route, body);
    };
    for (let failures = 0; isCurrent(); failures++) {
      const error = await this.#inTurn(name, attempt).then(() => undefined, asBridgeError);
      if (!isCurrent()) return;
      if (!error) {
        wish.wasGranted = true;
        setTimeout(() => isCurrent() && delete wish.replay, REPLAY_MS);
        return wish.resolve();
      }
      error.channel = wish.channel;
      // A 404 means that the stream has ended, and its next greeting is on the way.
      const isPassing = [404, 408, 429].includes(error.status) || error.status >= 500;
      if (wish.wasGranted && !isPassing) this.#options.onError?.(error);
      if (!isPassing && (error.status !== 0 || !wish.wasGranted)) {
        this.#wishes.delete(name);
        return wish.reject(error);
      }
      await new Promise((resolve) => setTimeout(resolve, pause(failures)));
    }
  }

  /**
   * @param {string} name
   * @param {() => Promise<void>} task
   */
  #inTurn(name, task) {
    const turn = (this.#turns.get(name) ?? Promise.resolve()).then(task, task);
    this.#turns.set(name, turn);
    return turn.finally(() => this.#turns.get(name) === turn && this.#turns.delete(name));
  }

  /**
   * @param {Session} session
   * @param {string} route
   * @param {object} body
   */
  async #post({ token }, route, body) {
    const request = { method: "POST", body: JSON.stringify({ ...body, token }) };
    const response = await fetch(`${this.#appUrl}/${route}`, request).catch((error) => {
      throw asBridgeError(error);
    });
    const { error: code, message = `${route} answered ${response.status}` } = await response.json().catch(() => ({}));
    if (!response.ok) throw bridgeError(message, { status: response.status, code });
  }
}
