// The console's frame: its navigation, and the one loop that keeps the visible panel fresh.
import { announce, button, ignoreRepeatedPresses, outcome } from "./actions.js";
import { IS_PROXY, isRefused } from "./api.js";
import { closeDialogs } from "./dialog.js";
import { fill, h } from "./dom.js";
import { Health } from "./health.js";
import { eventsPanel } from "./panels/events.js";
import { findPanel } from "./panels/find.js";
import { fleetPanel } from "./panels/fleet.js";
import { gatewayPanel } from "./panels/gateway.js";
import { overviewPanel } from "./panels/overview.js";
import { proxyPanel } from "./panels/proxy.js";
import { pushPanel } from "./panels/push.js";
import { testerPanel } from "./panels/tester.js";
import { webhooksPanel } from "./panels/webhooks.js";
import { adminApi, brand, signIn, signOut, signOutRevoked } from "./session.js";

/** @import { Stats } from "./api.js" */

/**
 * @typedef {object} Panel its address is `#title`, or `#title/subject`
 * @property {string} title
 * @property {string} summary
 * @property {HTMLElement} element
 * @property {(subject: string) => void} [open] called on arrival
 * @property {(stats: Stats) => void} [observe] given every reading, whichever panel is shown
 * @property {() => Promise<void>} [refresh] called after every reading while it is shown
 */

const POLL_MS = 1000;

ignoreRepeatedPresses();
const app = await signIn();

const panels = createPanels();
const fragmentOf = (/** @type {Panel} */ panel) => `#${panel.title.toLowerCase()}`;
const shown = () => panels.find((panel) => fragmentOf(panel) === location.hash.split("/")[0]) ?? panels[0];

const links = panels.map((panel) => h("a", { href: fragmentOf(panel) }, panel.title));
const title = h("h1", { tabindex: -1 });
const summary = h("p", { class: "muted" });
const content = h("div", {}, ...panels.map((panel) => panel.element));
const health = new Health(content);
const account = h("span", {}, app ? `App ${app.id}` : "Admin");

document.body.replaceChildren(
  h(
    "div",
    { class: "shell" },
    h(
      "header",
      { class: "sidebar" },
      brand(),
      h("nav", { "aria-label": "Panels" }, ...links),
      h("div", { class: "account row" }, account, button("Sign out", signOut, "small")),
    ),
    h(
      "main",
      { class: "stack" },
      h("div", { class: "heading" }, title, health.badge, summary),
      h("div", { class: "floating" }, health.banner.element, outcome.element),
      content,
    ),
  ),
);

addEventListener("hashchange", () => {
  closeDialogs();
  if (navigate()) title.focus();
  read();
});
document.addEventListener("visibilitychange", read);
navigate();
poll();

/** @returns {Panel[]} */
function createPanels() {
  const ofApp = [overviewPanel, eventsPanel, findPanel, testerPanel, webhooksPanel, pushPanel];
  // A proxy's page script is not the gateway's, and would carry the console's own streams.
  const ofNode = IS_PROXY ? [proxyPanel(), fleetPanel()] : [fleetPanel(), gatewayPanel()];
  return app ? [...ofApp.map((panel) => panel(app.api)), ...ofNode] : ofNode;
}

/** Shows the panel that the address names, and tells whether that is a change. */
function navigate() {
  const current = shown();
  const changed = title.textContent !== current.title;
  panels.forEach((panel, index) => {
    panel.element.hidden = panel !== current;
    links[index].ariaCurrent = panel === current ? "page" : null;
  });
  fill(title, current.title);
  fill(summary, current.summary);
  document.title = `${current.title} · Tabwire console`;
  announce("");
  current.open?.(new URLSearchParams(`s=${location.hash.split("/")[1] ?? ""}`).get("s") ?? "");
  return changed;
}

async function poll() {
  await read();
  setTimeout(poll, POLL_MS);
}

async function read() {
  if (document.hidden) return;
  try {
    // Whichever panel is shown, only the node's answer makes the screen live.
    if (app) observe(await app.api.get("stats"));
    else await adminApi()?.get("fleet");
    await shown().refresh?.();
    health.succeeded();
  } catch (error) {
    if (isRefused(error, 401) || (!app && isRefused(error, 403))) return signOutRevoked();
    health.failed(error);
  }
}

/** @param {Stats} stats */
function observe(stats) {
  health.warn(stats.warnings ?? []);
  for (const panel of panels) panel.observe?.(stats);
}
