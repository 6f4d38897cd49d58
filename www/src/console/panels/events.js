import { form, submitButton } from "../actions.js";
import { h } from "../dom.js";
import { channelIn } from "../names.js";
import { card, field, input, textArea } from "../widgets.js";
import { tailCard } from "./tail.js";

/** @import { Api } from "../api.js" */

/**
 * @param {Api} api
 * @returns {import("../main.js").Panel}
 */
export function eventsPanel(api) {
  const tail = tailCard(api);
  return {
    title: "Events",
    summary: "Every application and client event, as it happens.",
    element: h("div", { class: "split" }, publishCard(api), tail.element),
    open: tail.start,
  };
}

/** @param {Api} api */
function publishCard(api) {
  const channel = input({ required: true, placeholder: "orders" });
  const name = input({ required: true, placeholder: "order-shipped" });
  const data = textArea({ rows: 6, placeholder: '{"order": 1042}' });
  const submit = submitButton("Publish");

  async function publish() {
    const event = { channel: channelIn(channel), name: name.value, data: data.value };
    await api.call("POST", "events", event);
    return `Published “${event.name}” to ${event.channel}.`;
  }

  const content = form(
    { submit, action: publish },
    field("Channel", channel),
    field("Event", name),
    field("Data", data, "Sent exactly as typed, to real subscribers."),
    submit,
  );
  return card("Publish", null, content);
}
