// `connect()`: a stream to a bridge, whose channels can change, and which misses nothing over a reconnect.
import { backOff, nextEvent, sleep, sleepUnlessOnline } from "../time.js";
import { resolveUrl } from "../url.js";
import { pageGateway } from "../worker/gateway.js";
import { Cursors } from "./cursors.js";
import { asBridgeError, bridgeError } from "./errors.js";
import { post, readStream, withFormerId } from "./http.js";
import { notify } from "./listeners.js";
import { Subscription } from "./subscription.js";

/** @typedef {{ socket_id: string, token: string }} Session What a stream's greeting gives. */

/** The name under which the sign-in is kept among the channels. */
const SIGN_IN = "#server-to-user-";

const TERMINATED = 4009;

/** @implements {Tabwire.Connection} */
export class Connection extends EventTarget {
  #appUrl = "";
  #options;
  /** @type {Tabwire.ConnectionState} */
  #state = "connecting";
  /** @type {Session | undefined} */
  #session;
  /** @type {string[]} */
  #formerIds = [];
  /** @type {Map<string, Subscription>} */
  #subscriptions = new Map();
  #cursors = new Cursors();
  /**
   * The latest POST about each channel, which the next one must not overtake.
   * @type {Map<string, Promise<unknown>>}
   */
  #turns = new Map();
  /** @type {AbortController | undefined} */
  #stream;

  /**
   * @param {string | URL} appUrl
   * @param {Tabwire.ConnectOptions} [options]
   */
  constructor(appUrl, options = {}) {
    super();
    this.#options = options;
    // A server that renders the page runs its modules too, and has no use for a stream.
    if (typeof document === "undefined") return;
    this.#appUrl = resolveUrl(appUrl).replace(/\/$/, "");
    void this.#stayConnected();
  }

  get state() {
    return this.#state;
  }

  get socketId() {
    return this.#session?.socket_id;
  }

  /** @type {Tabwire.Connection["subscribe"]} */
  async subscribe(channel, listener, { signal } = {}) {
    this.#expectOpen();
    if (signal?.aborted) return;
    const { authorize } = this.#options;
    /** @type {Subscription["sign"]} */
    const sign = (socket_id) =>
      authorize && /^(private|presence)-/.test(channel) ? authorize({ socket_id, channel_name: channel }) : {};
    const subscription = this.#subscriptions.get(channel) ?? this.#add(channel, new Subscription(channel, sign));
    // With a signal, each call is a listener of its own, even if components share the function.
    /** @type {typeof listener} */
    const own = signal ? (message) => listener(message) : listener;
    subscription.listeners.add(own ?? this.#options.onMessage);
    signal?.addEventListener("abort", () => this.unsubscribe(channel, own).catch((error) => this.#report(error)));
    await subscription.outcome;
  }

  /** @type {Tabwire.Connection["unsubscribe"]} */
  async unsubscribe(channel, listener) {
    const subscription = this.#subscriptions.get(channel);
    subscription?.listeners.remove(listener);
    // A component that is mounted again at once, as by React's StrictMode, must not leave and join.
    await Promise.resolve();
    if (!subscription?.listeners.isEmpty || this.#subscriptions.get(channel) !== subscription) return;
    this.#drop(channel);
    subscription.resolve();
    const session = this.#session;
    if (!session) return;
    await this.#inTurn(channel, () => this.#post(session, "unsubscribe", { channel })).catch((error) => {
      // A stream that is gone has no subscriptions left.
      if (error.status !== 404 && this.#session === session) throw error;
    });
  }

  /** @type {Tabwire.Connection["signin"]} */
  async signin(authenticate) {
    this.#expectOpen();
    this.#subscriptions.get(SIGN_IN)?.resolve();
    await this.#add(SIGN_IN, new Subscription(undefined, (socket_id) => authenticate({ socket_id }))).outcome;
  }

  /** @type {Tabwire.Connection["publish"]} */
  async publish(channel, event, data) {
    while (!this.#session) {
      this.#expectOpen();
      await nextEvent(this, "statechange");
    }
    const session = this.#session;
    await this.#inTurn(channel, () => this.#post(session, "publish", { channel, event, data }));
  }

  close() {
    this.#session = undefined;
    this.#stream?.abort();
    for (const { reject } of this.#subscriptions.values()) reject(bridgeError("the connection is closed"));
    this.#subscriptions.clear();
    this.#enter("closed");
  }

  async #stayConnected() {
    for (let failures = 0; this.#state !== "closed"; failures++) {
      await this.#read().catch((error) => {
        const { message, status, code } = asBridgeError(error);
        const details = { status, code, cause: error };
        this.#report(bridgeError(`${this.#appUrl}/sse could not be opened (${message}); trying again`, details));
      });
      if (this.#session) {
        failures = 0;
        this.#formerIds = withFormerId(this.#formerIds, this.#session.socket_id);
        this.#session = undefined;
        this.#cursors.interrupt();
        this.#enter("reconnecting");
      }
      await sleepUnlessOnline(backOff(failures));
    }
  }

  /** Reads one stream to its end. */
  async #read() {
    const stream = (this.#stream = new AbortController());
    const { signal } = stream;
    const gateway = pageGateway();
    if (gateway && !(await gateway.isServing())) {
      // This stream takes one of the browser's connections, and loses nothing by moving to a gateway later.
      for (const type of ["available", "enabled"]) {
        gateway.addEventListener(type, () => stream.abort(), { signal });
      }
    }
    const credentials = this.#options.withCredentials ? "include" : "same-origin";
    const messages = readStream(
      this.#appUrl,
      { format: "cursors", formerIds: this.#formerIds },
      { credentials, signal },
    );
    try {
      for await (const { data } of messages) if (data !== undefined) this.#receive(data);
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      stream.abort();
    }
  }

  /** @param {string} data */
  #receive(data) {
    /** @type {Tabwire.Message & { cursor?: string }} */
    const { cursor, ...message } = JSON.parse(data);
    if (message.event === "tabwire:cursor") return cursor && this.#cursors.advance(cursor);
    const details = /^(pusher|tabwire):/.test(message.event) ? protocolData(message) : {};
    if (message.event === "pusher:connection_established" && !message.channel) return this.#greet(details);
    if (message.event === "pusher:error" && details.code === TERMINATED) {
      notify(this.#options.onError, bridgeError(details.message, { code: "terminated" }));
      return this.close();
    }
    for (const channel of details.channels ?? [message.channel ?? details.channel]) {
      this.#route({ ...message, channel }, cursor);
    }
  }

  /**
   * @param {Tabwire.Message} message
   * @param {string | undefined} cursor
   */
  #route(message, cursor) {
    if (message.channel === undefined) return notify(this.#options.onMessage, message);
    const name = nameOf(message.channel);
    const subscription = this.#subscriptions.get(name);
    if (!subscription) return;
    if (message.event === "pusher:subscription_succeeded") this.#cursors.confirm(name, cursor);
    else if (cursor) this.#cursors.advance(cursor, name);
    if (name === SIGN_IN) notify(this.#options.onMessage, message);
    else subscription.listeners.deliver(message);
    this.#resolveIfResumable(name, subscription);
  }

  /**
   * A POST's answer can overtake the confirmation on the stream. Until that gives a cursor, a cut would lose events.
   * @param {string} name
   * @param {Subscription} subscription
   */
  #resolveIfResumable(name, subscription) {
    if (subscription.wasGranted && this.#cursors.has(name)) subscription.resolve();
  }

  /** @param {Session} session */
  #greet(session) {
    this.#session = session;
    // A presence channel may take its member from the sign-in, so that goes first.
    const signIn = this.#subscriptions.get(SIGN_IN);
    if (signIn) void this.#request(session, SIGN_IN, signIn);
    for (const [name, subscription] of this.#subscriptions) {
      if (subscription !== signIn) void this.#request(session, name, subscription);
    }
    this.#enter("connected");
  }

  /**
   * @param {string} name
   * @param {Subscription} subscription
   */
  #add(name, subscription) {
    this.#subscriptions.set(name, subscription);
    if (this.#session) void this.#request(this.#session, name, subscription);
    return subscription;
  }

  /** @param {string} name */
  #drop(name) {
    this.#subscriptions.delete(name);
    this.#cursors.forget(name);
  }

  /**
   * Asks for a subscription until it is granted, refused or withdrawn, or its session ends.
   * @param {Session} session
   * @param {string} name
   * @param {Subscription} subscription
   */
  async #request(session, name, subscription) {
    const { channel } = subscription;
    const isCurrent = () => this.#session === session && this.#subscriptions.get(name) === subscription;
    const attempt = async () => {
      const credentials = await subscription.sign(session.socket_id);
      if (channel?.startsWith("presence-")) await Promise.allSettled([this.#turns.get(SIGN_IN)]);
      const body = { ...credentials, channel, last_event_id: this.#cursors.resumeFrom(name) };
      if (isCurrent()) await this.#post(session, name === SIGN_IN ? "signin" : "subscribe", body);
    };
    for (let failures = 0; isCurrent(); failures++) {
      const error = await this.#inTurn(name, attempt).then(() => undefined, asBridgeError);
      if (!isCurrent()) return;
      if (!error) {
        subscription.wasGranted = true;
        return this.#resolveIfResumable(name, subscription);
      }
      error.channel = channel;
      // A 404 means that the stream has ended, and the next greeting is on its way.
      const isTemporary = [404, 408, 429].includes(error.status) || error.status >= 500;
      if (subscription.wasGranted && !isTemporary) this.#report(error);
      if (!isTemporary && (error.status !== 0 || !subscription.wasGranted)) {
        this.#drop(name);
        return subscription.reject(error);
      }
      await sleep(backOff(failures));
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
  #post({ token }, route, body) {
    return post(this.#appUrl, route, { ...body, token });
  }

  /** @param {Tabwire.ConnectionState} state */
  #enter(state) {
    if (this.#state === state || this.#state === "closed") return;
    this.#state = state;
    this.dispatchEvent(new Event("statechange"));
  }

  /** @param {Tabwire.BridgeError} error */
  #report(error) {
    if (this.#state !== "closed") notify(this.#options.onError, error);
  }

  #expectOpen() {
    if (this.#state === "closed") throw bridgeError("the connection is closed");
  }
}

/** @param {string} channel */
function nameOf(channel) {
  return channel.startsWith(SIGN_IN) ? SIGN_IN : channel;
}

/**
 * An app may publish an event with a name like the protocol's, and any data.
 * @param {Tabwire.Message} message
 */
function protocolData({ data }) {
  try {
    return JSON.parse(data) ?? {};
  } catch {
    return {};
  }
}
