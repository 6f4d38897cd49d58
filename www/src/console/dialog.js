import { h } from "./dom.js";
import { button, form, Notice } from "./widgets.js";

/** @import { Child } from "./dom.js" */

/**
 * Opens a modal dialog. With an `action` it can be cancelled, and stays open to show the error if the action fails.
 * @param {{ title: string, confirm: string, action?: () => Promise<unknown> }} options
 * @param {...Child} body
 * @returns {Promise<void>} settles when it has closed
 */
export function openDialog({ title, confirm, action }, ...body) {
  const notice = new Notice();
  const cancel = action && button("Cancel", () => dialog.close());
  const content = form(
    () =>
      notice.report(async () => {
        await action?.();
        dialog.close();
      }),
    h("h2", {}, title),
    ...body,
    notice.element,
    h("footer", { class: "row" }, cancel, h("button", { class: "primary" }, confirm)),
  );
  const dialog = h("dialog", { "aria-label": title }, content);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove())));
}
