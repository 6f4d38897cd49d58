// The parts that panels are made of.
import { fill, h, keyedList } from "./dom.js";
import { reason } from "./format.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @typedef {"neutral" | "accent" | "good" | "warn" | "bad"} Tone */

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

/**
 * @param {string} label
 * @param {(event: Event) => unknown} click
 * @param {string} [kind]
 */
export function button(label, click, kind) {
  return h("button", { type: "button", class: kind, click }, label);
}

/** @param {Attributes} [attributes] */
export function input(attributes) {
  return h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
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
 * @param {() => unknown} submit
 * @param {...Child} children
 */
export function form(submit, ...children) {
  const element = h("form", { class: "stack padded" }, ...children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  return element;
}

/**
 * Terms and their values, for a `<dl class="facts">`. A term with no value is left out.
 * @param {Record<string, Child>} entries
 */
export function facts(entries) {
  return Object.entries(entries).flatMap(([term, value]) => (value ? [h("dt", {}, term), h("dd", {}, value)] : []));
}

/**
 * A table with one row for each item, and `empty` in its place while there is none.
 * @template Item
 * @param {Record<string, (item: Item) => Child>} columns cells by heading
 * @param {(item: Item) => string} keyOf
 * @param {string} empty
 */
export function table(columns, keyOf, empty) {
  const body = h("tbody");
  const headings = Object.keys(columns).map((heading) => h("th", { scope: "col" }, heading));
  const grid = h("table", { hidden: true }, h("thead", {}, h("tr", {}, ...headings)), body);
  const placeholder = h("p", { class: "empty", hidden: true }, empty);
  const showRows = keyedList(body, keyOf, (item) =>
    h("tr", {}, ...Object.entries(columns).map(([label, cell]) => h("td", { "data-label": label }, cell(item)))),
  );
  return {
    element: h("div", {}, grid, placeholder),
    /** @param {Item[]} items */
    show(items) {
      grid.hidden = items.length === 0;
      placeholder.hidden = items.length > 0;
      showRows(items);
    },
  };
}

/**
 * A row of a `<ul class="choices">`.
 * @param {boolean} chosen
 * @param {() => unknown} click
 * @param {...Child} children
 */
export function choice(chosen, click, ...children) {
  return h("li", {}, h("button", { type: "button", "aria-pressed": String(chosen), click }, ...children));
}

/** Tells the outcome of what the user did, to screen readers too. */
export class Notice {
  element = h("p", { class: "notice", role: "status", "data-tone": "neutral" });
  #busy = false;

  /**
   * @param {string} text empty to hide the notice
   * @param {Tone} [tone]
   */
  say(text, tone = "neutral") {
    this.element.dataset.tone = tone;
    fill(this.element, text);
  }

  /**
   * Runs an action and shows the text that it returns, or why it failed. A second click while it runs does nothing.
   * @param {() => Promise<string | void>} action
   */
  async report(action) {
    if (this.#busy) return;
    this.#busy = true;
    this.say("");
    try {
      this.say((await action()) ?? "", "good");
    } catch (error) {
      this.say(reason(error), "bad");
    } finally {
      this.#busy = false;
    }
  }
}
