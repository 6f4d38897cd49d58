// The form that publishes what a visitor types.
import { form, submitButton } from "../console/actions.js";
import { failureOf, request, TIMEOUT_MS } from "../console/api.js";
import { h } from "../console/dom.js";
import { byId } from "./page.js";

/** The server's limit. */
const MAX_LENGTH = 500;

export function placePublishForm() {
  const message = h("input", {
    "aria-label": "Message",
    placeholder: "Type a message",
    autocomplete: "off",
    enterkeyhint: "send",
    maxlength: MAX_LENGTH,
    required: true,
  });
  const submit = submitButton("Publish");

  /** It reports no success: the message itself appears below the form. */
  async function publish() {
    const text = message.value;
    const response = await request(new URL("messages", location.href), {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ text }),
      // As an app's own request would, so that it freezes with the site.
      credentials: "same-origin",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (!response.ok) throw failureOf("POST", response.status, await response.text());
    if (message.value === text) message.value = "";
  }

  byId("publish").append(form({ submit, action: publish }, h("div", { class: "row" }, message, submit)));
}
