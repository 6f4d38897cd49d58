// What belongs to the node, and not to an app, is shown only for the node's admin token.
import { form, submitButton } from "./actions.js";
import { isRefused } from "./api.js";
import { h } from "./dom.js";
import { adminApi, forgetAdminToken, signInAsAdmin } from "./session.js";
import { field, input, Notice } from "./widgets.js";

/** @import { Api } from "./api.js" */

const HINT = "The admin_token in the config file. This belongs to the node, so an app’s token does not open it.";

/**
 * Shows `content` if this tab has the admin token, and otherwise asks for it.
 * @param {string} label of the form's button
 * @param {HTMLElement} content
 * @param {(api: Api) => Promise<void>} read brings the content up to date
 * @returns {Pick<import("./main.js").Panel, "element" | "open" | "refresh">}
 */
export function forAdmin(label, content, read) {
  const token = input({ required: true, type: "password" });
  const submit = submitButton(label);
  const notice = new Notice();
  const tokenForm = form({ submit, action: signIn, notice }, field("Admin token", token, HINT), submit);
  const question = h("div", { class: "card narrow" }, tokenForm);

  async function signIn() {
    await signInAsAdmin(token.value.trim());
    token.value = "";
    await refresh();
    content.focus();
  }

  function open() {
    content.hidden = !adminApi();
    question.hidden = !content.hidden;
  }

  async function refresh() {
    const api = adminApi();
    try {
      if (api) await read(api);
    } catch (error) {
      if (!isRefused(error, 401, 403)) throw error;
      forgetAdminToken();
      notice.say("The node no longer accepts that admin token. It may have been replaced.", "bad");
    }
    open();
  }

  content.tabIndex = -1;
  return { element: h("div", {}, question, content), open, refresh };
}
