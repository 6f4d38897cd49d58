/**
 * A message of Pusher's protocol. On a stream, the bridge adds a `cursor` to some, and a `token` to the greeting.
 * @typedef {{ event?: string, channel?: string, data?: any, cursor?: string, token?: string }} Frame
 */

/**
 * Reads a frame. One that is malformed is for its receiver to refuse, and reads as empty here.
 * @param {unknown} text
 * @returns {Frame}
 */
export function parseFrame(text) {
  try {
    return Object(JSON.parse(String(text)));
  } catch {
    return {};
  }
}

/**
 * A protocol event's data is an object, or a string that holds one.
 * @param {Frame} frame
 * @returns {any}
 */
export function dataOf({ data }) {
  return typeof data === "string" ? parseFrame(data) : (data ?? {});
}

/**
 * pusher-js drops an event that it cannot decrypt, so a gap on an encrypted channel goes to the client as a whole.
 * @param {string} channel
 */
export function gapFrame(channel) {
  const addressee = channel.startsWith("private-encrypted-") ? undefined : channel;
  return JSON.stringify({ event: "tabwire:gap", channel: addressee, data: JSON.stringify({ channels: [channel] }) });
}
