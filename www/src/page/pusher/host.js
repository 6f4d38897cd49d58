import { UNKNOWN_CURSOR } from "../bridge/cursors.js";

/**
 * pusher-js joins its channels again as soon as it is connected and they are authorised. A subscription that comes
 * later than this is a new one: the app may have left the channel in the outage, which pusher-js tells nobody.
 */
const REJOIN_MS = 30_000;

/**
 * What the page knows about one Pusher app, from socket to socket.
 *
 * A socket is not told which client it belongs to, and a page may have several. So a socket that breaks leaves its
 * cursors and ids here, and the next sockets take them in order.
 */
export class Host {
  /** Whether a socket of this page has tried the link. */
  isTried = false;
  /** Whether a stream has shown that the server is a bridge. */
  isBridge = false;
  /** Whether the latest socket to be greeted rode the link. */
  wasOnLink = false;
  /** @type {Map<string, { cursor: string, rejoinBy?: number }[]>} */
  #cursors = new Map();
  /**
   * For each client that is not connected, the socket ids that it has had.
   * @type {string[][]}
   */
  #clients = [];

  /** The socket ids of the next client in line. It stays in line until a socket is greeted for it. */
  nextClient() {
    const formerIds = this.#clients.shift();
    if (formerIds) this.#clients.push(formerIds);
    return formerIds ?? [];
  }

  /**
   * @param {string[]} formerIds What `nextClient` gave.
   * @param {boolean} isOnLink
   */
  connected(formerIds, isOnLink) {
    this.isBridge ||= isOnLink;
    this.wasOnLink = isOnLink;
    this.#clients = this.#clients.filter((client) => client !== formerIds);
    for (const left of [...this.#cursors.values()].flat()) left.rejoinBy ??= Date.now() + REJOIN_MS;
  }

  /**
   * @param {string[]} formerIds
   * @param {Iterable<[channel: string, cursor: string]>} cursors
   */
  interrupted(formerIds, cursors) {
    this.#clients.push(formerIds);
    // Those that still had time to rejoin get it afresh on the next socket.
    for (const left of [...this.#cursors.values()].flat()) if (!isExpired(left)) left.rejoinBy = undefined;
    for (const [channel, cursor] of cursors) {
      this.#cursors.set(channel, [...(this.#cursors.get(channel) ?? []), { cursor }]);
    }
  }

  /**
   * Where a broken socket left this channel, if one did.
   * @param {string} channel
   */
  takeCursor(channel) {
    const [left, ...others] = this.#cursors.get(channel) ?? [];
    if (others.length > 0) this.#cursors.set(channel, others);
    else this.#cursors.delete(channel);
    return left && isExpired(left) ? UNKNOWN_CURSOR : left?.cursor;
  }
}

/** @param {{ rejoinBy?: number }} left */
function isExpired({ rejoinBy = Infinity }) {
  return Date.now() > rejoinBy;
}
