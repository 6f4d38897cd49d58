const CACHE_CHANNEL = /^(private-encrypted-|private-|presence-large-|presence-)?cache-/;

/** @typedef {(message: Tabwire.Message) => void} Listener */

/**
 * The listeners of one channel. The bridge tells a connection once who is present and what is cached, so that is kept
 * up to date here for the listeners that come later.
 */
export class Listeners {
  #channel;
  /** @type {Set<Listener>} */
  #listeners = new Set();
  /**
   * What each new listener has yet to hear.
   * @type {Map<Listener, Tabwire.Message[]>}
   */
  #unheard = new Map();
  /** @type {{ count?: number, members?: Record<string, unknown> } | undefined} */
  #confirmation;
  /** @type {Tabwire.Message | undefined} */
  #cached;
  /** @type {Tabwire.Message | undefined} */
  #count;

  /** @param {string} channel */
  constructor(channel) {
    this.#channel = channel;
  }

  get isEmpty() {
    return this.#listeners.size === 0;
  }

  /** @param {Listener} listener */
  add(listener) {
    if (this.#listeners.has(listener)) return;
    this.#listeners.add(listener);
    if (!this.#confirmation) return;
    const data = JSON.stringify(this.#confirmation);
    const confirmation = { event: "pusher:subscription_succeeded", channel: this.#channel, data };
    // As for the first listener, nothing is heard before `subscribe` has returned.
    const opening = [confirmation, this.#cached, this.#count].filter((message) => message !== undefined);
    this.#unheard.set(listener, opening);
    queueMicrotask(() => this.#catchUp(listener));
  }

  /** @param {Listener} [listener] With none, all of them leave. */
  remove(listener) {
    if (listener) this.#listeners.delete(listener);
    else this.#listeners.clear();
  }

  /** @param {Tabwire.Message} message */
  deliver(message) {
    this.#remember(message);
    // A listener may add or remove others.
    for (const listener of Array.from(this.#listeners)) {
      this.#catchUp(listener);
      if (this.#listeners.has(listener)) notify(listener, { ...message });
    }
  }

  /** @param {Listener} listener */
  #catchUp(listener) {
    const opening = this.#unheard.get(listener) ?? [];
    this.#unheard.delete(listener);
    for (const message of opening) if (this.#listeners.has(listener)) notify(listener, { ...message });
  }

  /** @param {Tabwire.Message} message */
  #remember(message) {
    const { event } = message;
    if (event === "pusher:subscription_succeeded") this.#confirmation = JSON.parse(message.data);
    else if (event === "pusher:subscription_count") this.#count = message;
    else if (event === "tabwire:gap") this.#cached = undefined;
    else if (/^(pusher:member_|tabwire:members$)/.test(event)) this.#updateRoster(event, JSON.parse(message.data));
    else if (CACHE_CHANNEL.test(this.#channel) && !event.startsWith("client-")) this.#cached = message;
  }

  /**
   * @param {string} event
   * @param {{ id: string, info: unknown, count?: number, removed?: string[] }} change
   */
  #updateRoster(event, { id, info, count, removed = [] }) {
    const roster = this.#confirmation;
    if (!roster?.members) return;
    // An id may be any text, "__proto__" included.
    const members = new Map(Object.entries(roster.members));
    if (event === "pusher:member_added") members.set(id, info);
    for (const gone of event === "pusher:member_removed" ? [id] : removed) members.delete(gone);
    roster.members = Object.fromEntries(members);
    roster.count = count ?? members.size;
  }
}

/**
 * One listener's exception must not keep an event from the others, or end the stream.
 * @template T
 * @param {((value: T) => void) | undefined} listener
 * @param {T} value
 */
export function notify(listener, value) {
  try {
    listener?.(value);
  } catch (error) {
    reportError(error);
  }
}
