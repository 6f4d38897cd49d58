// The browser's end of one link: it reads the frames, acknowledges them, and reconnects after a cut.
import { ASK, BROKEN, clearTimeout, DATA, DECLINED, FULL, HEAD, PING, randomHex, setTimeout } from "../protocol.js";
import { frameReader } from "./frames.js";

/** @typedef {(kind: string, payload?: Uint8Array<ArrayBuffer>) => void} Receiver Hears a stream's frames. */
/** @typedef {import("../messages.js").Place} Place */
/** @typedef {{ claim?: [number, string], move?: [number, string, Place], allow?: number[], close?: number }} Change */
/** @typedef {{ receive: Receiver, seconds: number, isClaimed: boolean }} Stream */
/** @typedef {(call: object, init: RequestInit) => ReturnType<typeof import("../protocol.js").post>} Post */

/** In milliseconds. */
export const TIMES = {
  /** For a new connection's first frame. An attempt into a dead network must be over in time for the next. */
  attempt: 6000,
  /** Between the starts of two attempts. */
  retry: 1000,
  /** Two missed pings. */
  silence: 22_000,
  /** For an acknowledgement that a stream waits for. After that, the link gives up its own connection to send it. */
  urgent: 2000,
  /** For any other. */
  routine: 120_000,
  /** How long other servers may answer in the proxy's place before the proxy is taken to be dead. */
  absence: 3000,
  /** A link with no streams gives its connection back. */
  idle: 10_000,
};

/** Until a link has opened, its streams can still be collected without it. So it is not tried for long. */
const FIRST_ATTEMPTS = 3;

/** That many fit in one of the proxy's messages. */
const MAX_CHANGES = 100;

export class Link {
  id = randomHex(16);
  #post;
  #onEnd;
  #onMisrouted;
  #times;
  /** @type {Map<number, Stream>} */
  #streams = new Map();
  #lastStream = 0;
  /** How many frames have come, pings aside. */
  #received = 0;
  /**
   * What the proxy has not been heard to have, oldest first.
   * @type {Change[]}
   */
  #changes = [];
  /** @type {"opening" | "open" | "resuming" | "over"} */
  #state = "opening";
  /** @type {AbortController | undefined} */
  #connection;
  /** @type {AbortController | undefined} */
  #acknowledgement;
  /** @type {"urgent" | "routine" | undefined} */
  #due;
  #isWaitingUrgently = false;
  #attempts = 0;
  #attemptedAt = 0;
  /** How long the latest connection took to open. */
  #latency = 0;
  /** @type {number | undefined} */
  #cutAt;
  /** @type {number | undefined} */
  #absentAt;
  /** @type {Partial<Record<"connection" | "acknowledgement" | "idle", ReturnType<typeof setTimeout>>>} */
  #timers = {};

  /**
   * @param {Post} post
   * @param {{ onEnd: (failure?: string) => void, onMisrouted: () => void }} listeners `onEnd` hears why the link
   *   never opened, if it did not.
   */
  constructor(post, { onEnd, onMisrouted }, times = TIMES) {
    this.#post = post;
    this.#onEnd = onEnd;
    this.#onMisrouted = onMisrouted;
    this.#times = times;
    void this.#connect();
  }

  get isOpen() {
    return this.#state === "open";
  }

  /**
   * Puts a ticket's answer on the link, and gives the stream's number. `receive` gets frames until one is the last.
   * @param {string} ticket
   * @param {number} seconds The longest cut that the stream survives.
   * @param {Receiver} receive
   * @param {Place} [former] Where the stream is, if a hub that has died claimed it before.
   */
  claim(ticket, seconds, receive, former) {
    const number = ++this.#lastStream;
    clearTimeout(this.#timers.idle);
    this.#streams.set(number, { receive, seconds, isClaimed: Boolean(former?.received) });
    this.#change(former ? { move: [number, ticket, former] } : { claim: [number, ticket] });
    return number;
  }

  /**
   * @param {number} number
   * @param {number} total How many bytes the stream may send in all.
   */
  allow(number, total) {
    if (this.#streams.has(number)) this.#change({ allow: [number, total] });
  }

  /** @param {number} number */
  close(number) {
    if (this.#forget(number)) this.#change({ close: number });
  }

  /** @param {number} number */
  #forget(number) {
    const wasOpen = this.#streams.delete(number);
    if (wasOpen && this.#streams.size === 0) this.#endWhenIdle();
    return wasOpen;
  }

  /** Unless it is cut, the link stays until the proxy has heard of each stream that was closed. */
  #endWhenIdle() {
    const hasNews = () => this.#changes.length > 0 && this.#cutAt === undefined;
    this.#after("idle", this.#times.idle, () => (hasNews() ? this.#endWhenIdle() : this.#end()));
  }

  /** @param {Change} change */
  #change(change) {
    this.#changes.push(change);
    this.#want("urgent");
  }

  /** Starts a connection, in place of the one that there may be. */
  async #connect() {
    const former = this.#connection;
    const connection = new AbortController();
    const isFirst = this.#state === "opening";
    // A ticket is claimed only on a link that has been seen to work.
    const changes = isFirst ? [] : this.#changes.slice(0, MAX_CHANGES);
    const call = { call: isFirst ? "open" : "resume", link: this.id, received: this.#received, changes };
    if (!isFirst) this.#state = "resuming";
    this.#connection = connection;
    this.#attempts += 1;
    this.#attemptedAt = Date.now();
    this.#dropAcknowledgement();
    // The new request is in the browser's queue before the old one makes room.
    const answered = this.#post(call, { signal: connection.signal });
    former?.abort();
    this.#after("connection", this.#times.attempt, () => connection.abort());

    /** @type {"cut" | "absent" | "refused"} */
    let outcome = "cut";
    try {
      const { response, answer, wasMisrouted } = await answered;
      if (answer === "ok" && wasMisrouted) this.#onMisrouted();
      if (answer === "ok") await this.#read(response, connection, changes);
      else if (answer) outcome = "refused";
      else if (![503, 504].includes(response.status)) outcome = "absent";
    } catch {
      // A cut.
    }
    connection.abort();
    if (this.#connection === connection) this.#recover(outcome);
  }

  /**
   * @param {Response} response
   * @param {AbortController} connection
   * @param {Change[]} changes Those that the request held.
   */
  async #read({ body }, connection, changes) {
    const reader = /** @type {ReadableStream<Uint8Array>} */ (body).getReader();
    const take = frameReader((kind, number, payload) => this.#receive(kind, number, payload));
    for (let chunk; (chunk = (await reader.read()).value) && this.#connection === connection;) {
      if (this.#state !== "open") {
        this.#state = "open";
        this.#latency = Date.now() - this.#attemptedAt;
        this.#cutAt = undefined;
        this.#absentAt = undefined;
        this.#confirm(changes);
      }
      take(chunk);
      this.#after("connection", this.#times.silence, () => connection.abort());
      void this.#acknowledge();
    }
  }

  /**
   * @param {string} kind
   * @param {number} number
   * @param {Uint8Array<ArrayBuffer>} payload
   */
  #receive(kind, number, payload) {
    if (kind !== PING) this.#received += 1;
    if (kind === FULL) this.#due = "urgent";
    if (kind === PING || kind === ASK) this.#due ??= "routine";
    const stream = this.#streams.get(number);
    if (!stream) return;
    stream.isClaimed = true;
    if (kind !== HEAD && kind !== DATA) this.#forget(number);
    stream.receive(kind, payload);
  }

  /** @param {"cut" | "absent" | "refused"} outcome */
  #recover(outcome) {
    const now = Date.now();
    this.#dropAcknowledgement();
    if (this.#state === "opening") {
      if (outcome === "refused") return this.#end("the proxy refused a link");
      if (outcome === "absent") return this.#end("another server answers at /_tabwire/link");
      if (this.#attempts === FIRST_ATTEMPTS) return this.#end("the link does not open; a hop may buffer it");
    } else {
      this.#state = "resuming";
      this.#cutAt ??= now;
      this.#absentAt = outcome === "absent" ? (this.#absentAt ?? now) : undefined;
      const isDead = now - (this.#absentAt ?? now) >= this.#times.absence;
      if (outcome === "refused" || isDead || this.#streams.size + this.#changes.length === 0) return this.#end();
      for (const [number, { seconds, receive }] of this.#streams) {
        if (now - this.#cutAt < seconds * 1000) continue;
        this.close(number);
        receive(BROKEN);
      }
    }
    this.#after("connection", this.#attemptedAt + this.#times.retry - now, () => this.#connect());
  }

  /** @param {"urgent" | "routine"} need */
  #want(need) {
    if (this.#due !== "urgent") this.#due = need;
    void this.#acknowledge();
  }

  /** Sends the acknowledgement that is due, unless one is on its way. */
  async #acknowledge() {
    if (!this.#due || this.#state !== "open") return;
    const isUrgent = this.#due === "urgent";
    if (isUrgent ? !this.#isWaitingUrgently : !this.#acknowledgement) {
      this.#isWaitingUrgently = isUrgent;
      this.#after("acknowledgement", this.#times[this.#due] + 3 * this.#latency, () => this.#connect());
    }
    if (this.#acknowledgement) return;

    const acknowledgement = new AbortController();
    const changes = this.#changes.slice(0, MAX_CHANGES);
    const call = { call: "acknowledge", link: this.id, received: this.#received, changes };
    this.#acknowledgement = acknowledgement;
    this.#due = undefined;
    const sent = await this.#post(call, { signal: acknowledgement.signal }).catch(() => undefined);
    if (this.#acknowledgement !== acknowledgement) return;
    this.#acknowledgement = undefined;
    this.#dropAcknowledgement();
    if (sent?.answer === "ok") {
      if (sent.wasMisrouted) this.#onMisrouted();
      this.#confirm(changes);
      return void this.#acknowledge();
    }
    // The connection may be well all the same, as when a draining node's successor gets the new requests.
    this.#after("acknowledgement", this.#times.retry, () => this.#want(isUrgent ? "urgent" : "routine"));
  }

  #dropAcknowledgement() {
    this.#acknowledgement?.abort();
    this.#acknowledgement = undefined;
    this.#isWaitingUrgently = false;
    clearTimeout(this.#timers.acknowledgement);
  }

  /** @param {Change[]} changes The oldest, which the proxy now has. */
  #confirm(changes) {
    for (const { claim } of this.#changes.splice(0, changes.length)) {
      const stream = claim && this.#streams.get(claim[0]);
      if (stream) stream.isClaimed = true;
    }
    if (this.#changes.length > 0) this.#due = "urgent";
  }

  /** @param {string} [failure] */
  #end(failure) {
    this.#state = "over";
    this.#connection?.abort();
    this.#connection = undefined;
    this.#dropAcknowledgement();
    Object.values(this.#timers).forEach((timer) => clearTimeout(timer));
    this.#onEnd(failure);
    const streams = [...this.#streams.values()];
    this.#streams.clear();
    for (const { receive, isClaimed } of streams) receive(isClaimed ? BROKEN : DECLINED);
  }

  /**
   * @param {"connection" | "acknowledgement" | "idle"} name
   * @param {number} milliseconds
   * @param {() => unknown} action
   */
  #after(name, milliseconds, action) {
    clearTimeout(this.#timers[name]);
    this.#timers[name] = setTimeout(action, milliseconds);
  }
}
