import { h } from "./dom.js";
import { preciseClock } from "./format.js";
import { badge } from "./widgets.js";

/** @import { Tone } from "./widgets.js" */
/** @typedef {{ time: Date, label: string, tone: Tone, title: string, note?: string, body?: string }} Entry */

export const LOG_ROWS = 500;

/** A scrolling list of the latest entries. It follows the newest unless the reader has scrolled up. */
export class Log {
  #list = h("ol");
  #empty;
  /** @type {Entry[]} */
  #waiting = [];
  #scheduled = false;
  #following = true;

  /**
   * @param {string} label
   * @param {string} empty
   */
  constructor(label, empty) {
    this.#empty = h("p", { class: "empty" }, empty);
    // Announcing every row of a busy stream would drown a screen reader.
    const attributes = { class: "log", role: "log", "aria-live": "off", "aria-label": label, tabindex: 0 };
    this.element = h("div", attributes, this.#empty, this.#list);
    this.element.addEventListener("scroll", () => {
      const { scrollHeight, scrollTop, clientHeight } = this.element;
      this.#following = scrollHeight - scrollTop - clientHeight < 24;
    });
    // A panel that was out of sight comes back scrolled to its top.
    new ResizeObserver(() => this.#follow()).observe(this.element);
  }

  /** @param {Entry} entry */
  add(entry) {
    if (this.#waiting.push(entry) > LOG_ROWS) this.#waiting.shift();
    if (!this.#scheduled) requestAnimationFrame(() => this.#draw());
    this.#scheduled = true;
  }

  /** @param {Entry[]} entries */
  replace(entries) {
    this.#list.replaceChildren();
    this.#waiting = entries.slice(-LOG_ROWS);
    this.#following = true;
    this.#draw();
  }

  #draw() {
    this.#scheduled = false;
    this.#list.append(...this.#waiting.splice(0).map(row));
    while (this.#list.childElementCount > LOG_ROWS) this.#list.firstElementChild?.remove();
    this.#empty.hidden = this.#list.childElementCount > 0;
    this.#follow();
  }

  #follow() {
    if (this.#following) this.element.scrollTop = this.element.scrollHeight;
  }
}

/** @param {Entry} entry */
function row({ time, label, tone, title, note, body }) {
  const aside = note && h("span", { class: "muted" }, note);
  return h(
    "li",
    {},
    h("time", { datetime: time.toISOString() }, preciseClock(time)),
    h("div", { class: "row" }, badge(label, tone), h("strong", {}, title), aside),
    body && h("pre", {}, body),
  );
}
