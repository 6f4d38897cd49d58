// Says whether what is on screen is current.
import { Unanswered } from "./api.js";
import { fill, h } from "./dom.js";
import { clock, reason } from "./format.js";
import { badge, Notice } from "./widgets.js";

/** @import { Tone } from "./widgets.js" */

/** A reading is due every second. After this long without one, the screen is marked as out of date. */
const STALE_MS = 4000;

export class Health {
  badge = h("span");
  banner = new Notice();
  #content;
  #readAt = Date.now();
  /** @type {string[]} */
  #warnings = [];
  /** @type {unknown} */
  #error;

  /** @param {HTMLElement} content dimmed while it is out of date */
  constructor(content) {
    this.#content = content;
    this.#draw();
    // A request that hangs reports nothing, so the clock has to.
    setInterval(() => this.#draw(), 500);
  }

  /** @param {string[]} warnings the node's own */
  warn(warnings) {
    this.#warnings = warnings;
  }

  succeeded() {
    this.#readAt = Date.now();
    this.#error = undefined;
    this.#draw();
  }

  /** @param {unknown} error */
  failed(error) {
    this.#error = error;
    if (error instanceof Unanswered) this.#warnings = [];
    this.#draw();
  }

  #draw() {
    const stale = Boolean(this.#error) || Date.now() - this.#readAt > STALE_MS;
    const lines = this.#warnings.map((warning) => `The node is not ready: ${warning}.`);
    if (stale && lines.length === 0) lines.push(this.#error ? reason(this.#error) : "The node has not answered yet.");
    if (stale) lines.push(`What is shown dates from ${clock(this.#readAt)}; the console keeps trying.`);
    const [label, tone] = this.#state(stale);
    fill(this.badge, badge(label, tone));
    this.banner.say(lines.join(" "), tone);
    this.#content.classList.toggle("stale", stale);
  }

  /**
   * @param {boolean} stale
   * @returns {[string, Tone]}
   */
  #state(stale) {
    if (this.#error instanceof Unanswered) return ["Offline", "bad"];
    if (this.#warnings.length > 0) return ["Not ready", "bad"];
    return stale ? ["Out of date", "warn"] : ["Live", "good"];
  }
}
