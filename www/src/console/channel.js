// Channel names, as the bridge reads them.
import { FieldError } from "./actions.js";

const MAX_LENGTH = 164;
const USER_PREFIX = "#server-to-user-";

/** @param {string} channel */
export function kindOf(channel) {
  if (channel.startsWith(USER_PREFIX)) return "user";
  if (channel.startsWith("private-encrypted-")) return "encrypted";
  if (channel.startsWith("private-")) return "private";
  return channel.startsWith("presence-") ? "presence" : "public";
}

/** @param {string} channel */
export function isCached(channel) {
  return /^(private-encrypted-|private-|presence-large-|presence-)?cache-/.test(channel);
}

/**
 * Throws for a name that the bridge would refuse.
 * @param {string} channel
 * @param {HTMLElement} control where it was typed
 */
export function checkChannel(channel, control) {
  const name = channel.startsWith(USER_PREFIX) ? channel.slice(USER_PREFIX.length) : channel;
  if (!/^[\w\-=@,.;]+$/.test(name)) {
    throw new FieldError(control, `“${channel}” is not a channel’s name. Use letters, digits and _ - = @ , . ; only.`);
  }
  if (channel.length > MAX_LENGTH) {
    throw new FieldError(control, `A channel’s name has at most ${MAX_LENGTH} characters; this has ${channel.length}.`);
  }
}
