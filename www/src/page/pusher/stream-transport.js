// Pusher's protocol over HTTP: frames come down a stream, which the gateway puts on the link, and go up in POSTs.
import { post, readStream } from "../bridge/http.js";
import { dataOf, parseFrame } from "./frames.js";

const FRAMES_PER_POST = 50;
/** In UTF-16 units. Escaped and encoded, that is under the 64 KB that a request may have to outlive its page. */
const TEXT_PER_POST = 10_000;

const TOO_LARGE = 1009;
export const ABNORMAL = { code: 1006, reason: "", wasClean: false };

/**
 * `over`: it was in use, and has ended. `refused`: no bridge greeted it. `unshared`: it was given up, because it would
 * have taken one of the origin's six connections, where a WebSocket takes none.
 * @typedef {"over" | "refused" | "unshared"} Outcome
 */

export class StreamTransport {
  #appUrl;
  #gateway;
  #token = "";
  #abort = new AbortController();
  /** @type {string[]} */
  #queue = [];
  /** @type {Promise<void> | undefined} */
  #sending;
  #onFrame;

  /** How it ended, as a WebSocket's close event would say. */
  ending = ABNORMAL;

  /**
   * @param {string} appUrl
   * @param {import("../worker/gateway.js").Gateway} gateway
   * @param {(frame: string) => void} onFrame
   */
  constructor(appUrl, gateway, onFrame) {
    this.#appUrl = appUrl;
    this.#gateway = gateway;
    this.#onFrame = onFrame;
  }

  /**
   * Reads the stream to its end.
   * @param {string[]} formerIds
   * @param {Promise<void>} timeUp When to give up, if no greeting has come.
   * @returns {Promise<Outcome>}
   */
  async run(formerIds, timeUp) {
    let isGreeted = false;
    void timeUp.then(() => isGreeted || this.#abort.abort());
    const blocks = readStream(this.#appUrl, { format: "pusher", formerIds }, { signal: this.#abort.signal });
    try {
      for await (const { data: text } of blocks) {
        if (text === undefined) continue;
        const frame = parseFrame(text);
        if (!this.#token) {
          if (!frame.token) break;
          isGreeted = true;
          if (await this.#gateway.cannotShare(this.#appUrl)) return "unshared";
          this.#token = frame.token;
        }
        if (frame.event === "tabwire:close") {
          this.ending = { ...dataOf(frame), wasClean: true };
          break;
        }
        this.#onFrame(text);
      }
    } catch {
      // A WebSocket will tell why, in the codes that pusher-js knows.
    } finally {
      this.#abort.abort();
    }
    return this.#token ? "over" : "refused";
  }

  /** @param {string} frame */
  send(frame) {
    this.#queue.push(frame);
    this.#sending ??= this.#sendQueue();
  }

  /** As on a WebSocket, the frames that were sent first still go out. */
  async close() {
    await this.#sending;
    this.#abort.abort();
  }

  /** One POST at a time keeps the frames in order. */
  async #sendQueue() {
    await Promise.resolve();
    while (this.#queue.length > 0 && !this.#abort.signal.aborted) {
      const frames = this.#queue.splice(0, batchSize(this.#queue));
      const keepalive = frames[0].length <= TEXT_PER_POST;
      await post(this.#appUrl, "send", { token: this.#token, frames }, { keepalive }).catch((error) =>
        this.#fail(error),
      );
    }
    this.#sending = undefined;
  }

  /**
   * Nobody knows whether those frames arrived, which is what a broken WebSocket means too.
   * @param {Tabwire.BridgeError} error
   */
  #fail({ status, message }) {
    if (status === 413) {
      this.#onFrame(JSON.stringify({ event: "pusher:error", data: { message, code: TOO_LARGE } }));
      this.ending = { code: TOO_LARGE, reason: message, wasClean: true };
    }
    this.#abort.abort();
  }
}

/** @param {string[]} queue */
function batchSize(queue) {
  let text = 0;
  const overflow = queue.findIndex((frame, index) => {
    text += frame.length;
    return index === FRAMES_PER_POST || text > TEXT_PER_POST;
  });
  return overflow === -1 ? queue.length : Math.max(overflow, 1);
}
