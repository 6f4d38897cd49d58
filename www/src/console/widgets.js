// The parts that panels are made of.
import { fill, h } from "./dom.js";
import { age, dateTime } from "./format.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @typedef {"neutral" | "accent" | "good" | "warn" | "bad"} Tone */

/** A fault is marked in red for this long. */
const RECENT_MS = 5 * 60_000;

let fields = 0;

/**
 * @param {Child} title
 * @param {Child} aside shown opposite the title
 * @param {...Child} body
 */
export function card(title, aside, ...body) {
  return h("section", { class: "card" }, h("header", {}, h("h2", {}, title), aside), ...body);
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function badge(text, tone = "neutral") {
  return h("span", { class: "badge", "data-tone": tone }, text);
}

/** @param {Attributes} [attributes] */
export function input(attributes) {
  return h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/**
 * @param {Attributes} [attributes]
 * @param {string} [text]
 */
export function textArea(attributes, text) {
  return h("textarea", { class: "mono", rows: 2, autocapitalize: "off", spellcheck: "false", ...attributes }, text);
}

/** @param {Record<string, string>} options labels by value */
export function select(options) {
  return h("select", {}, ...Object.entries(options).map(([value, label]) => h("option", { value }, label)));
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  control.id = `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const note = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, note);
}

/**
 * Terms and their values, for a `<dl class="facts">`. A term with no value is left out.
 * @param {Record<string, Child>} entries
 */
export function facts(entries) {
  return Object.entries(entries).flatMap(([term, value]) => (value ? [h("dt", {}, term), h("dd", {}, value)] : []));
}

/**
 * A large number with a line below it, for a `<dl class="figures">`.
 * @param {Child} name
 */
export function figure(name) {
  const value = h("dd", { class: "value" }, "–");
  const note = h("dd", { class: "muted" });
  return {
    element: h("div", { class: "card figure" }, h("dt", {}, name), value, note),
    /**
     * @param {string} text
     * @param {string} remark
     * @param {Tone} [tone]
     */
    show(text, remark, tone) {
      fill(value, text);
      fill(note, remark);
      note.title = remark;
      if (tone) value.dataset.tone = tone;
      else delete value.dataset.tone;
    },
    /**
     * Shows how long ago something last went wrong.
     * @param {number} [time] in Unix milliseconds, if it ever has
     * @param {string} [remark]
     */
    showTime(time, remark = "") {
      if (time === undefined) return this.show("None", "Since the start");
      const elapsed = Math.max(0, Date.now() - time);
      this.show(`${age(elapsed)} ago`, remark, elapsed < RECENT_MS ? "bad" : undefined);
    },
  };
}

/**
 * A value with a smaller line below it.
 * @param {Child} value
 * @param {Child} note
 */
export function noted(value, note) {
  return h("div", {}, value, note && h("small", {}, note));
}

/**
 * Names set apart from the commas between them, since a name may hold a comma.
 * @param {string[]} list
 */
export function names(list) {
  const parts = list.flatMap((name) => [", ", h("code", { class: "name" }, name)]);
  return list.length > 0 && h("span", {}, ...parts.slice(1));
}

/** @param {string | number} time RFC 3339, or Unix milliseconds */
export function timeOf(time) {
  return h("time", { datetime: new Date(time).toISOString() }, dateTime(time));
}

/** A line of text that screen readers announce. It takes no room while it is empty. */
export class Notice {
  element = h("p", { class: "notice", role: "status", "data-tone": "neutral" });

  /**
   * @param {string} text
   * @param {Tone} [tone]
   */
  say(text, tone = "neutral") {
    this.element.dataset.tone = tone;
    fill(this.element, text);
  }
}
