/** A cursor that no bridge can place, and so answers with `tabwire:gap`. */
export const UNKNOWN_CURSOR = "unknown";

/**
 * How far each channel has got. After a reconnect the channels are joined and replayed one by one, so a cut may leave
 * each at a place of its own.
 */
export class Cursors {
  /** @type {Map<string, string>} */
  #cursors = new Map();
  /**
   * The channels that the bridge has confirmed on the current stream.
   * @type {Set<string>}
   */
  #joined = new Set();

  /** @param {string} channel */
  has(channel) {
    return this.#cursors.has(channel);
  }

  /**
   * The cursor to subscribe with, if the channel has missed anything.
   * @param {string} channel
   */
  resumeFrom(channel) {
    return this.#joined.has(channel) ? undefined : this.#cursors.get(channel);
  }

  /**
   * @param {string} channel
   * @param {string} cursor Where an earlier stream left the channel.
   */
  restore(channel, cursor) {
    this.#cursors.set(channel, cursor);
  }

  /**
   * @param {string} channel
   * @param {string} [start] Where the channel starts, unless it is resuming.
   */
  confirm(channel, start = UNKNOWN_CURSOR) {
    this.#joined.add(channel);
    if (!this.#cursors.has(channel)) this.#cursors.set(channel, start);
  }

  /**
   * @param {string} cursor
   * @param {string} [channel] An event's. A heartbeat has none, and speaks for every channel that has been confirmed.
   */
  advance(cursor, channel) {
    for (const name of channel === undefined ? this.#joined : [channel]) {
      if (this.#joined.has(name)) this.#cursors.set(name, cursor);
    }
  }

  /** @param {string} channel */
  forget(channel) {
    this.#joined.delete(channel);
    this.#cursors.delete(channel);
  }

  /** Called when the stream has ended. */
  interrupt() {
    this.#joined.clear();
  }

  entries() {
    return this.#cursors.entries();
  }
}
