// How a connection to a bridge names its failures and recovers from them.

const FIRST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 30_000;

/**
 * The events that a wish missed during a reconnect. If the stream is cut again, they are asked for again.
 * @typedef {object} Replay
 * @property {string} since The cursor before the first of them.
 * @property {number} heard How many events after `since` the app has heard.
 * @property {number} received How many have come on this connection.
 */

/**
 * @param {string} message
 * @param {Partial<Tabwire.BridgeError>} [details]
 * @returns {Tabwire.BridgeError}
 */
export function bridgeError(message, details) {
  return Object.assign(new Error(message), { status: 0 }, details);
}

/**
 * @param {any} error
 * @returns {Tabwire.BridgeError}
 */
export function asBridgeError(error) {
  return bridgeError(String(error?.message ?? error), { status: error?.status ?? 0, code: error?.code, cause: error });
}

/**
 * Counts an event towards a replay, and says whether the app has yet to hear it.
 * @param {Replay} replay
 * @param {string} event
 */
export function isNews(replay, event) {
  // After a gap the count says nothing about which events come.
  if (event === "tabwire:gap") replay.heard = replay.received = 0;
  const isInHistory = !/^(pusher:|tabwire:|client-)/.test(event);
  if (!isInHistory) return true;
  if (++replay.received <= replay.heard) return false;
  replay.heard = replay.received;
  return true;
}

/** @param {string} cursor */
export function epochOf(cursor) {
  return cursor.split("-")[0];
}

/**
 * A back-off with jitter, so that a restarted bridge does not meet all its clients at once.
 * @param {number} failures
 */
export function pause(failures) {
  return Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
}
