// Writes into the elements of a page that is plain HTML.
import { fill } from "../console/dom.js";

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} id
 * @param {string} text
 * @param {import("../console/widgets.js").Tone} [tone]
 */
export function write(id, text, tone) {
  fill(byId(id), text);
  if (tone) byId(id).dataset.tone = tone;
}
