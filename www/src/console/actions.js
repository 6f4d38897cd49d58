// Buttons and forms. Every action shows that it is busy, happens once, and reports its result in words.
import { h } from "./dom.js";
import { reason } from "./format.js";
import { Notice } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @typedef {() => Promise<string | void> | string | void} Action gives the words that report its success */

/** Two presses of a key this close together are one, as two clicks are a double click. */
const REPEAT_MS = 500;
/** An action that takes longer than this says so. */
const SLOW_MS = 600;
const SUCCESS_MS = 10_000;

/** Reports the actions that have no form of their own. It floats over the page, so that it moves nothing. */
export const outcome = new Notice();
let fading = 0;

/** What is wrong with one field of a form. */
export class FieldError extends Error {
  /**
   * @param {HTMLElement} control
   * @param {string} message
   */
  constructor(control, message) {
    super(message);
    this.control = control;
  }
}

/**
 * Drops the second half of a double click or a double Enter, whatever the first half has put under the pointer or the
 * focus. A button with the class `repeatable` takes every press.
 */
export function ignoreRepeatedPresses() {
  let lastKeyPress = -Infinity;
  const forget = () => (lastKeyPress = -Infinity);

  /** @param {MouseEvent} event a click: Enter in a form and Space on a button send one too */
  function clicked(event) {
    const target = event.target instanceof Element && event.target.closest("button:not(.repeatable)");
    if (!target || !event.isTrusted) return;
    const byKey = event.detail === 0;
    const repeated = byKey ? event.timeStamp - lastKeyPress < REPEAT_MS : event.detail > 1;
    if (byKey) lastKeyPress = event.timeStamp;
    if (!repeated) return;
    event.preventDefault();
    event.stopPropagation();
  }

  /** @param {KeyboardEvent} event */
  function keyPressed(event) {
    if (event.key !== "Enter" && event.key !== " ") forget();
    const heldEnter = event.key === "Enter" && event.repeat;
    if (heldEnter && !(event.target instanceof HTMLTextAreaElement)) event.preventDefault();
  }

  addEventListener("click", clicked, true);
  addEventListener("keydown", keyPressed, true);
  addEventListener("input", forget, true);
  addEventListener("pointerdown", forget, true);
}

/**
 * A button whose effect is immediate, and plain to see.
 * @param {string} label
 * @param {() => unknown} click
 * @param {string} [kind] its classes
 */
export function button(label, click, kind) {
  const element = h("button", { type: "button", class: kind }, label);
  element.addEventListener("click", () => isReady(element) && click());
  return element;
}

/**
 * A button whose effect takes time, and can fail.
 * @param {string} label
 * @param {Action} action
 * @param {string} [kind] its classes
 * @param {Notice["say"]} [say] where it reports, if a dialog covers the page
 */
export function actionButton(label, action, kind, say = announce) {
  /** @type {HTMLButtonElement} */
  const element = button(label, () => perform(element, action, say), kind);
  return element;
}

/**
 * A button that stays down.
 * @param {string} label
 * @param {() => Promise<void> | void} [changed]
 */
export function toggle(label, changed) {
  const element = actionButton(label, flip, "small");
  element.ariaPressed = "false";
  const isOn = () => element.ariaPressed === "true";
  function flip() {
    element.ariaPressed = String(!isOn());
    return changed?.();
  }
  return { element, isOn };
}

/**
 * A form that reports below its button, and brings the report into view.
 * @param {{ submit: HTMLButtonElement, action: Action, notice?: Notice }} options
 * @param {...Child} children among them `submit`
 */
export function form({ submit, action, notice = new Notice() }, ...children) {
  const element = h("form", { class: "stack padded" }, ...children, notice.element);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    if (isReady(submit)) perform(submit, action, report);
  });

  /** @type {Notice["say"]} */
  function report(text, tone) {
    notice.say(text, tone);
    if (text) notice.element.scrollIntoView({ block: "nearest" });
  }

  return element;
}

/** @param {string} label */
export function submitButton(label) {
  return h("button", { class: "primary" }, label);
}

/**
 * Greys a button out, or brings it back. Hiding it would move its neighbours, and disabling it would drop the focus.
 * @param {HTMLElement} control
 * @param {boolean} available
 */
export function setAvailable(control, available) {
  control.toggleAttribute("data-unavailable", !available);
  control.ariaDisabled = String(!isReady(control));
}

/** @type {Notice["say"]} */
export function announce(text, tone) {
  clearTimeout(fading);
  outcome.say(text, tone);
  if (tone === "good") fading = setTimeout(() => outcome.say(""), SUCCESS_MS);
}

/**
 * @param {HTMLElement} control
 * @param {Action} action
 * @param {Notice["say"]} say
 */
async function perform(control, action, say) {
  say("");
  setBusy(control, true);
  const slow = setTimeout(say, SLOW_MS, `${control.textContent}: waiting for the answer…`);
  try {
    say((await action()) ?? "", "good");
  } catch (error) {
    say(reason(error), "bad");
    if (error instanceof FieldError) pointOut(error.control);
  } finally {
    clearTimeout(slow);
    setBusy(control, false);
  }
}

/** @param {HTMLElement} control */
function isReady(control) {
  return control.ariaBusy !== "true" && !control.hasAttribute("data-unavailable");
}

/**
 * @param {HTMLElement} control
 * @param {boolean} busy
 */
function setBusy(control, busy) {
  control.ariaBusy = String(busy);
  control.ariaDisabled = String(!isReady(control));
}

/** @param {HTMLElement} control */
function pointOut(control) {
  control.ariaInvalid = "true";
  control.addEventListener("input", () => (control.ariaInvalid = null), { once: true });
  control.focus();
}
