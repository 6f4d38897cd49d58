// Modal dialogs. When one closes, the browser gives the focus back to the button that opened it.
import { actionButton, announce, button, form, setAvailable, submitButton } from "./actions.js";
import { h } from "./dom.js";
import { field, input, Notice } from "./widgets.js";

/** @import { Action } from "./actions.js" */
/** @import { Child } from "./dom.js" */

/**
 * Asks before an action. The dialog stays open to show a failure, and cannot be cancelled once the request is out.
 * @param {{ title: string, confirm: string, action: Action }} options
 * @param {...Child} body
 * @returns {Promise<void>} settles when it has closed and the action, if it was taken, has ended
 */
export async function openDialog({ title, confirm, action }, ...body) {
  const submit = submitButton(confirm);
  const cancel = button("Cancel", () => dialog.close());
  /** @type {Promise<unknown> | undefined} */
  let running;

  async function act() {
    setClosable(dialog, false);
    setAvailable(cancel, false);
    try {
      announce((await action()) ?? "", "good");
      dialog.close();
    } finally {
      setClosable(dialog, true);
      setAvailable(cancel, true);
    }
  }

  const footer = h("footer", { class: "row" }, cancel, submit);
  const fields = h("div", { class: "stack scrolls" }, ...body);
  const content = form({ submit, action: () => (running = act()) }, h("h2", {}, title), fields, footer);
  const dialog = h("dialog", { "aria-label": title }, content);
  await show(dialog);
  await running?.catch(() => {});
}

/**
 * Shows a secret that the node gives only once. Only its Done button closes it: Enter and Escape do not.
 * @param {{ title: string, secret: string, hint: string }} options
 */
export function showSecret({ title, secret, hint }) {
  const value = input({ class: "mono", readonly: true, value: secret, focus: () => value.select() });
  const notice = new Notice();
  // There is no clipboard on plain HTTP.
  const copy = navigator.clipboard && actionButton("Copy", copySecret, "", (text, tone) => notice.say(text, tone));
  const done = button("Done", () => dialog.close(), "primary");

  async function copySecret() {
    await navigator.clipboard.writeText(secret);
    return "The secret is on the clipboard.";
  }

  const footer = h("footer", { class: "row" }, copy, done);
  const content = [h("h2", {}, title), field("Secret", value, hint), footer, notice.element];
  const dialog = h("dialog", { "aria-label": title }, h("div", { class: "stack padded" }, ...content));
  setClosable(dialog, false);
  return show(dialog);
}

/** Cancels what Escape would. A secret stays on screen, and so does an action that is under way. */
export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) if (isClosable(dialog)) dialog.close();
}

/**
 * @param {HTMLDialogElement} dialog
 * @returns {Promise<void>}
 */
function show(dialog) {
  // For browsers that do not know `closedby`.
  dialog.addEventListener("cancel", (event) => isClosable(dialog) || event.preventDefault());
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove())));
}

/** @param {HTMLDialogElement} dialog */
function isClosable(dialog) {
  return dialog.getAttribute("closedby") !== "none";
}

/**
 * @param {HTMLDialogElement} dialog
 * @param {boolean} closable by Escape
 */
function setClosable(dialog, closable) {
  dialog.setAttribute("closedby", closable ? "closerequest" : "none");
}
