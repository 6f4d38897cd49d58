// The console's frame: its navigation, and the one loop that keeps the visible panel fresh.
import { ApiError } from "./api.js";
import { fill, h } from "./dom.js";
import { reason } from "./format.js";
import { eventsPanel } from "./panels/events.js";
import { gatewayPanel } from "./panels/gateway.js";
import { overviewPanel } from "./panels/overview.js";
import { testerPanel } from "./panels/tester.js";
import { webhooksPanel } from "./panels/webhooks.js";
import { brand, signIn, signOut } from "./session.js";
import { badge, button, Notice } from "./widgets.js";

/** @import { Stats } from "./api.js" */

/**
 * @typedef {object} Panel
 * @property {string} title
 * @property {string} summary
 * @property {HTMLElement} element
 * @property {(stats: Stats) => void} [observe] given every reading, whichever panel is shown
 * @property {() => Promise<void> | void} [refresh] called on arrival, then after every reading while it is shown
 */

const POLL_MS = 1000;

const { api, stats } = await signIn();

/** @type {Panel[]} */
const panels = [overviewPanel(api), eventsPanel(api), testerPanel(api, stats.key), webhooksPanel(api), gatewayPanel()];
const fragmentOf = (/** @type {Panel} */ panel) => `#${panel.title.toLowerCase()}`;
const shown = () => panels.find((panel) => fragmentOf(panel) === location.hash) ?? panels[0];

const links = panels.map((panel) => h("a", { href: fragmentOf(panel) }, panel.title));
const title = h("h1", { tabindex: -1 });
const summary = h("p", { class: "muted" });
const health = h("span", {}, badge("Live", "good"));
const trouble = new Notice();

document.body.replaceChildren(
  h(
    "div",
    { class: "shell" },
    h(
      "header",
      { class: "sidebar" },
      brand(),
      h("nav", { "aria-label": "Panels" }, ...links),
      h("div", { class: "account row" }, h("span", {}, `App ${api.app}`), button("Sign out", signOut, "small")),
    ),
    h(
      "main",
      { class: "stack" },
      h("div", { class: "heading" }, title, health, summary),
      trouble.element,
      ...panels.map((panel) => panel.element),
    ),
  ),
);

addEventListener("hashchange", () => {
  navigate();
  title.focus();
});
for (const panel of panels) panel.observe?.(stats);
navigate();
setTimeout(poll, POLL_MS);

function navigate() {
  const current = shown();
  panels.forEach((panel, index) => {
    panel.element.hidden = panel !== current;
    links[index].ariaCurrent = panel === current ? "page" : null;
  });
  fill(title, current.title);
  fill(summary, current.summary);
  document.title = `${current.title} · Tabwire console`;
  refresh();
}

async function refresh() {
  try {
    await shown().refresh?.();
    trouble.say("");
  } catch (error) {
    trouble.say(reason(error), "bad");
  }
}

async function poll() {
  if (!document.hidden) await read();
  setTimeout(poll, POLL_MS);
}

async function read() {
  try {
    const reading = await api.stats();
    for (const panel of panels) panel.observe?.(reading);
    fill(health, badge("Live", "good"));
    await refresh();
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) return signOut();
    fill(health, badge("Offline", "bad"));
    trouble.say(`${reason(error)} What is shown may be out of date; the console keeps trying.`, "bad");
  }
}
