// One carried stream, as its page reads it.
import { BROKEN, COMPLETE, DATA, FIRST_CREDIT, HEAD } from "../protocol.js";
import { allow, claim, close } from "./holder.js";
import { untilStop } from "./stop.js";
import { onCommand } from "./switches.js";

/** The most that a stream may get ahead of its reader. It earns that by being read. */
const MAX_CREDIT = 8 << 20;

export const networkError = () => new TypeError("Failed to fetch");

export class Stream {
  #ticket;
  #signal;
  /** @type {[kind: string, payload?: Uint8Array<ArrayBuffer>][]} */
  #frames = [];
  #wake = () => {};
  #read = 0;
  #allowed = FIRST_CREDIT;
  #stopObeying;
  #over = new AbortController();

  /**
   * @param {string} ticket
   * @param {import("../messages.js").Claim} terms
   * @param {{ signal: AbortSignal, mayReconnect: boolean }} request
   */
  constructor(ticket, terms, { signal, mayReconnect }) {
    this.#ticket = ticket;
    this.#signal = signal;
    // Switching off spares an answer that its page would not ask for again.
    this.#stopObeying = onCommand((name) => (name === "reset" || (name === "off" && mayReconnect)) && this.break());
    claim(ticket, { ...terms, receive: (kind, payload) => this.#receive(kind, payload) });
    for (const ending of [signal, untilStop()]) {
      ending.addEventListener("abort", () => this.break(), { signal: this.#over.signal });
    }
    if (signal.aborted) this.break();
  }

  /** Throws once the request is aborted. */
  async nextFrame() {
    while (this.#frames.length === 0) await new Promise((resolve) => (this.#wake = () => resolve(undefined)));
    this.#signal.throwIfAborted();
    return /** @type {[string, Uint8Array<ArrayBuffer>?]} */ (this.#frames.shift());
  }

  /** Gives nothing at the body's end, and throws if it broke off. */
  async nextChunk() {
    const [kind, chunk] = await this.nextFrame();
    if (kind === COMPLETE) return undefined;
    if (kind !== DATA || !chunk) throw networkError();
    this.#read += chunk.length;
    const credit = Math.min(FIRST_CREDIT + 2 * this.#read, MAX_CREDIT);
    if (this.#allowed - this.#read < credit * 0.75) {
      this.#allowed = this.#read + credit;
      allow(this.#ticket, this.#allowed);
    }
    return chunk;
  }

  /** Closes the request at the app. */
  break() {
    close(this.#ticket);
    this.#receive(BROKEN);
  }

  /**
   * @param {string} kind
   * @param {Uint8Array<ArrayBuffer>} [payload]
   */
  #receive(kind, payload) {
    this.#frames.push([kind, payload]);
    this.#wake();
    if (kind === HEAD || kind === DATA) return;
    this.#stopObeying();
    this.#over.abort();
  }
}
