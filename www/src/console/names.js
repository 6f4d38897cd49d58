// Names as people type them. Only the node judges whether one is valid.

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
 * A channel's name, or the start of one, less the spaces of a careless paste. A user's id may end in a space.
 * @param {HTMLInputElement} control
 */
export function channelIn({ value }) {
  const name = value.trimStart();
  return kindOf(name) === "user" ? name : name.trimEnd();
}

/**
 * Reads a list whose names are on lines of their own, or have `separator` between them. A JSON string is one name.
 * @param {string} text
 * @param {string} separator
 */
export function parseNames(text, separator) {
  const parts = text.split("\n").flatMap((line) => (unquote(line) === undefined ? line.split(separator) : line));
  return parts.map((part) => unquote(part) ?? part.trim()).filter(Boolean);
}

/**
 * The text that `parseNames` reads as these names.
 * @param {string[]} list
 * @param {string} separator
 */
export function formatNames(list, separator) {
  return list.map((name) => (parseNames(name, separator)[0] === name ? name : JSON.stringify(name))).join("\n");
}

/** @param {string} text */
function unquote(text) {
  try {
    const value = JSON.parse(text);
    return typeof value === "string" ? value : undefined;
  } catch {
    return undefined;
  }
}
