// Web Push: the browsers that have subscribed, what was sent to them, and a test send.
import { button } from "../actions.js";
import { openDialog } from "../dialog.js";
import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { paged, table } from "../lists.js";
import { card, field, figure, input, names, noted, timeOf } from "../widgets.js";
import { deliveryLog, reportTest } from "./deliveries.js";
import { findLink } from "./find.js";

/** @import { Api } from "../api.js" */

/**
 * @typedef {object} Device
 * @property {string} id
 * @property {string} service the host of its push service
 * @property {string | null} user
 * @property {string[]} interests the first few
 * @property {number} interest_count
 * @property {string} created_at
 */

const PAGE = 10;

/**
 * @param {Api} api
 * @returns {import("../main.js").Panel}
 */
export function pushPanel(api) {
  const total = figure("Devices");
  const anonymous = figure("With no user");
  const backlog = figure("Backlog");
  const devices = deviceCard(api);
  const deliveries = deliveryLog(api, "push/deliveries", {
    subject: ({ device, user }) => h("span", {}, "To ", user ? findLink(user) : h("code", {}, device)),
  });
  const figures = h("dl", { class: "figures three" }, total.element, anonymous.element, backlog.element);
  const content = h("div", { class: "stack", hidden: true }, figures, devices.element, deliveries.element);
  const placeholder = h("p", { class: "card empty" }, "Loading…");
  const setting = h("code", {}, 'push = { subject = "mailto:you@example.com" }');

  async function refresh() {
    const push = await api.get("push");
    content.hidden = !push.enabled;
    placeholder.hidden = push.enabled;
    if (!push.enabled) return fill(placeholder, "Web Push is off. To turn it on, give the app ", setting);
    total.show(number(push.devices), "Subscribed browsers");
    anonymous.show(number(push.anonymous_devices), "Reached by interest only");
    backlog.show(number(push.backlog), "Waiting to be sent");
    await Promise.all([devices.refresh(), deliveries.refresh()]);
  }

  return {
    title: "Push",
    summary: "Notifications that reach a user when no tab is open.",
    element: h("div", {}, placeholder, content),
    refresh,
  };
}

/** @param {Api} api */
function deviceCard(api) {
  const user = input({ type: "search", placeholder: "A user ID, in full", "aria-label": "User ID" });
  const rows = table(
    {
      Device: (/** @type {Device} */ { id, service }) => noted(h("code", {}, id), service),
      User: (device) => (device.user ? findLink(device.user) : "None"),
      Interests: ({ interests, interest_count: all }) =>
        noted(names(interests) || "None", all > interests.length && `and ${number(all - interests.length)} more`),
      Added: ({ created_at: time }) => timeOf(time),
      Actions: (device) =>
        h(
          "div",
          { class: "row" },
          button("Send a test", () => sendTest(api, device), "small"),
          button("Remove", () => remove(device), "small danger"),
        ),
    },
    ({ id }) => id,
  );
  const list = paged(rows, {
    filter: () => ({ user: user.value }),
    async load(filter, after) {
      const { devices, next } = await api.get("push/devices", { ...filter, after, limit: PAGE });
      return { items: devices, next };
    },
    empty: () => (user.value ? `The user “${user.value}” has no device.` : "No browser has subscribed yet."),
    labels: ["Previous", "Next"],
  });

  /** @param {Device} device */
  function remove(device) {
    let removed = false;
    async function action() {
      await api.call("DELETE", routeOf(device));
      removed = true;
      return `Removed the device ${device.id}.`;
    }
    const effect = h("p", {}, "It gets no notification until the browser subscribes again.");
    openDialog({ title: "Remove this device?", confirm: "Remove device", action }, effect).then(() => {
      // The button that had the focus goes with its row.
      if (removed) user.focus();
    });
  }

  return {
    element: card("Devices", null, h("div", { class: "toolbar row" }, user), list.element),
    refresh: list.refresh,
  };
}

/**
 * @param {Api} api
 * @param {Device} device
 */
function sendTest(api, device) {
  const title = input({ required: true, value: "A test from the console" });
  const body = input();
  async function action() {
    const attempt = await api.call("POST", `${routeOf(device)}/test`, { title: title.value, body: body.value });
    return reportTest("test push", attempt);
  }
  const owner = device.user ? `the user “${device.user}”` : "whoever uses that browser";
  return openDialog(
    { title: "Send a test notification", confirm: "Send", action },
    h("p", {}, `It is a real notification, which ${owner} will see.`),
    field("Title", title),
    field("Body", body),
  );
}

/** @param {Device} device */
function routeOf({ id }) {
  return `push/devices/${encodeURIComponent(id)}`;
}
