import { Cursors } from "../bridge/cursors.js";
import { withFormerId } from "../bridge/http.js";
import { dataOf, gapFrame, parseFrame } from "./frames.js";

/** Follows the frames of one socket, so that the next can ask for what each channel has missed. It does no IO. */
export class Replay {
  #host;
  #cursors = new Cursors();
  /**
   * The channels that the client has asked for, and not left.
   * @type {Set<string>}
   */
  #wanted = new Set();
  /** @type {string | undefined} */
  #socketId;
  #awaitsPong = false;

  /** @param {import("./host.js").Host} host */
  constructor(host) {
    this.#host = host;
    this.formerIds = host.nextClient();
  }

  /**
   * Takes a frame from the client, and gives the frame to send on a stream.
   * @param {string} text
   */
  outgoing(text) {
    const frame = parseFrame(text);
    const data = dataOf(frame);
    const { channel } = data;
    if (frame.event === "pusher:ping") this.#awaitsPong = true;
    if (frame.event === "pusher:unsubscribe") {
      this.#wanted.delete(channel);
      this.#cursors.forget(channel);
      this.#host.takeCursor(channel);
    }
    if (frame.event !== "pusher:subscribe") return text;

    const left = this.#wanted.has(channel) ? undefined : this.#host.takeCursor(channel);
    if (left) this.#cursors.restore(channel, left);
    this.#wanted.add(channel);
    const cursor = this.#cursors.resumeFrom(channel);
    return cursor ? JSON.stringify({ ...frame, data: { ...data, last_event_id: cursor } }) : text;
  }

  /**
   * Takes what the bridge sent, and gives the frames for the client.
   * @param {string} text
   * @param {boolean} isOnLink A WebSocket has no replay, so there a channel that comes back is told of a gap.
   * @returns {string[]}
   */
  incoming(text, isOnLink) {
    const frame = parseFrame(text);
    const { event, channel, cursor } = frame;
    if (event === "pusher_internal:subscription_succeeded" && channel && this.#wanted.has(channel)) {
      const hasGap = !isOnLink && this.#cursors.resumeFrom(channel) !== undefined;
      if (hasGap) this.#cursors.forget(channel);
      this.#cursors.confirm(channel, cursor);
      return hasGap && this.#host.isBridge ? [text, gapFrame(channel)] : [text];
    }
    if (cursor) this.#cursors.advance(cursor, channel);
    if (event === "tabwire:cursor") return [];
    if (event === "tabwire:gap" && channel) return [gapFrame(channel)];
    if (event === "pusher:pong") this.#awaitsPong = false;
    if (event === "pusher:connection_established" && !this.#socketId) {
      this.#socketId = dataOf(frame).socket_id;
      this.#host.connected(this.formerIds, isOnLink);
    }
    return [text];
  }

  /** The client has closed the socket. It means to stay away, unless it has given up waiting for a pong. */
  closed() {
    if (this.#awaitsPong) this.broke();
  }

  /** The socket has ended, and the client will open another. */
  broke() {
    if (!this.#socketId) return;
    this.#host.interrupted(withFormerId(this.formerIds, this.#socketId), this.#cursors.entries());
  }
}
