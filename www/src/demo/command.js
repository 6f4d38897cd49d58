// The curl command that publishes to every tab.
import { actionButton, FieldError } from "../console/actions.js";
import { ROOT } from "../console/api.js";
import { byId, write } from "./page.js";

/** Takes the token out of the address that `npm start` prints. It is kept nowhere but in its field. */
export function takeLinkedToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname);
  tokenField().value = token;
  tokenField().dispatchEvent(new Event("input"));
}

/** @param {string} id the app's */
export function offerCommand(id) {
  const field = tokenField();

  /** @param {string} token */
  function commandWith(token) {
    return [
      `curl ${quote(new URL(`apps/${encodeURIComponent(id)}/events`, ROOT).href)}`,
      `-H ${quote(`Authorization: Bearer ${token}`)}`,
      `-d '{"channel":"demo","name":"message","data":"Hello"}'`,
    ].join(" \\\n  ");
  }

  function draw() {
    write("curl", commandWith(field.value.trim() || "PASTE-THE-TOKEN-ABOVE"));
  }

  async function copy() {
    const token = field.value.trim();
    if (!token) throw new FieldError(field, "The command needs the app’s API token. Paste it in first.");
    await navigator.clipboard.writeText(commandWith(token));
    return "Copied. Paste it into a terminal.";
  }

  field.addEventListener("input", draw);
  draw();
  byId("copy").replaceChildren(actionButton("Copy", copy, "small"));
}

function tokenField() {
  return /** @type {HTMLInputElement} */ (byId("token"));
}

/** @param {string} word for a POSIX shell */
function quote(word) {
  return `'${word.replaceAll("'", "'\\''")}'`;
}
