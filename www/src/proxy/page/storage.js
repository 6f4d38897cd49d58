// What the site's tabs remember together. Where storage is refused or full, each page remembers for itself.

const MAX_LINES = 100;

/** @type {Map<string, string>} */
const unsaved = new Map();

/** @param {string} name */
export function load(name) {
  try {
    return unsaved.get(name) ?? localStorage.getItem(`tabwire:${name}:1`) ?? "";
  } catch {
    return "";
  }
}

/**
 * @param {string} name
 * @param {string} value The empty string removes it.
 */
export function save(name, value) {
  try {
    if (value) localStorage.setItem(`tabwire:${name}:1`, value);
    else localStorage.removeItem(`tabwire:${name}:1`);
  } catch {
    unsaved.set(name, value);
  }
}

/** @type {(name: string, line: string) => boolean} */
export const isListed = (name, line) => load(name).split("\n").includes(line);

/**
 * Adds a line to a list, whose oldest lines make way, or removes it.
 * @param {string} name
 * @param {string} line
 * @param {boolean} isWanted
 */
export function setListed(name, line, isWanted) {
  if (isListed(name, line) === isWanted) return;
  const others = load(name)
    .split("\n")
    .filter((other) => other && other !== line);
  save(name, (isWanted ? [...others, line] : others).slice(-MAX_LINES).join("\n"));
}
