import { actionButton, setAvailable } from "../actions.js";
import { ROOT } from "../api.js";
import { fill, h } from "../dom.js";
import { age, count, number } from "../format.js";
import { table } from "../lists.js";
import { badge, card, facts, noted } from "../widgets.js";

/** @import { Tone } from "../widgets.js" */

/** @type {Record<Tabwire.Status["state"], [string, Tone]>} */
const STATES = {
  on: ["On", "good"],
  updating: ["Updating", "accent"],
  disabled: ["Disabled", "warn"],
  unavailable: ["Not running", "neutral"],
};

const DISABLED_BY = {
  browser: "It was disabled in this browser.",
  fleet: "The fleet’s switch is off, for all browsers: see Fleet.",
};

/** A worker installed from a bridge under a prefix would serve that prefix alone, and none of the site's pages. */
const IS_AT_ROOT = ROOT.pathname === "/";

/** @returns {import("../main.js").Panel} */
export function gatewayPanel() {
  const state = h("span");
  const summary = h("dl", { class: "facts" });
  // At once, since a site that has frozen loads no script. A failure is shown when the panel is opened.
  const loaded = loadPageScript();
  loaded.catch(() => {});
  let disabled = false;

  const streams = table(
    {
      Stream: (/** @type {Tabwire.KeyStatus & { row: number }} */ key) =>
        noted(h("code", {}, key.method !== "GET" && key.method && `${key.method} `, key.url), sentWith(key)),
      Mode: ({ mode }) => badge(mode, "accent"),
      "Tab streams": ({ mode, tabs }) => (mode === "direct" ? "Unknown" : number(tabs)),
      Upstreams: ({ mode, upstreams }) => (mode === "direct" ? "Unknown" : number(upstreams)),
      Age: ({ ageSeconds }) => h("span", { class: "short" }, age(ageSeconds * 1000)),
      Sharing: sharingOf,
    },
    (key) => String(key.row),
  );

  async function switchOver() {
    const wasDisabled = disabled;
    await (wasDisabled ? tabwire.enable() : tabwire.disable());
    await refresh();
    if (wasDisabled && disabled) throw new Error(`The gateway stays disabled. ${DISABLED_BY.fleet}`);
    return `The gateway is ${disabled ? "disabled" : "enabled"} in this browser.`;
  }

  async function reconnect() {
    await tabwire.reset();
    return "Every stream is reconnecting.";
  }

  async function installWorker() {
    await navigator.serviceWorker.register(new URL("sw.js", ROOT));
    return "The gateway is installed in this browser.";
  }

  const onOff = actionButton("Disable", switchOver, "fixed");
  const reset = actionButton("Reconnect all streams", reconnect);
  const install = actionButton("Install in this browser", installWorker);
  for (const control of [onOff, reset, install]) setAvailable(control, false);
  install.hidden = !IS_AT_ROOT;

  async function refresh() {
    const registration = await navigator.serviceWorker?.getRegistration();
    if (registration) await comeUnderControl(registration);
    await loaded;
    const status = await tabwire.status();
    const running = status.state !== "unavailable";
    const scope = registration && new URL(registration.scope).pathname;
    disabled = status.state === "disabled";
    const isPartial = status.state === "on" && scope !== "/";
    fill(state, isPartial ? badge(`On under ${scope} only`, "warn") : badge(...STATES[status.state]));
    fill(summary, ...describe(status, scope));
    fill(onOff, disabled ? "Enable" : "Disable");
    setAvailable(onOff, running);
    setAvailable(reset, running && !disabled);
    setAvailable(install, Boolean(navigator.serviceWorker) && !registration);
    // Two keys can differ in a redacted value alone, so only its place tells a row apart.
    const rows = status.keys.map((key, row) => ({ ...key, row }));
    streams.show(rows, { empty: "No stream goes through the gateway." });
  }

  const actions = h("div", { class: "toolbar row" }, onOff, reset, install);
  const worker = card("Worker", state, actions, h("div", { class: "padded" }, summary));
  return {
    title: "Gateway",
    summary: "The service worker in this browser.",
    element: h("div", { class: "stack" }, worker, card("Streams", null, streams.element)),
    refresh,
  };
}

/**
 * A hard reload loads this page past the worker, which goes on serving other tabs. A gateway takes the page back when
 * it is asked to; any other worker does not answer.
 * @param {ServiceWorkerRegistration} registration
 */
async function comeUnderControl({ active }) {
  if (navigator.serviceWorker.controller || !active) return;
  await new Promise((resolve) => {
    navigator.serviceWorker.addEventListener("controllerchange", resolve, { once: true });
    setTimeout(resolve, 2000);
    active.postMessage({ tabwire: "claim" }, [new MessageChannel().port2]);
  });
}

/** With no worker named, the script registers none: on an origin shared with an app, that could replace the app's. */
function loadPageScript() {
  return new Promise((load, reject) => {
    const error = () => reject(new Error("tabwire.js did not load. Reload the page to try again."));
    document.head.append(h("script", { src: new URL("tabwire.js", ROOT).href, "data-worker": "", load, error }));
  });
}

/**
 * @param {Tabwire.Status} status
 * @param {string} [scope] the path under which the worker controls pages
 */
function describe(status, scope) {
  const { state, reason, disabledBy, version } = status;
  const running = state !== "unavailable";
  const partial = `Only pages under ${scope}. To cover the site, serve sw.js from its root.`;
  return facts({
    Origin: h("code", {}, location.origin),
    Covers: running && (scope === "/" ? "Every page of this origin" : partial),
    Reason: disabledBy ? DISABLED_BY[disabledBy] : reason,
    "To install it": !scope && !IS_AT_ROOT && "Open a page of your site that registers the gateway.",
    Version: version,
    "Tab streams": running && number(status.streams ?? 0),
    Connections: running && number(status.upstreams),
    Waiting: Boolean(status.waiting) && `${count(status.waiting ?? 0, "stream")} of hidden tabs, for a free connection`,
  });
}

/** @param {Tabwire.KeyStatus} key */
function sharingOf({ notShared, advice, guesses }) {
  if (notShared) return noted(badge("Not shared", "warn"), [notShared, advice].filter(Boolean).join("; "));
  return noted(badge("Shared", "good"), guesses > 0 && `${count(guesses, "merge")} without proof`);
}

/** @param {Tabwire.KeyStatus} key */
function sentWith({ credentials, headers }) {
  const parts = [...(credentials ? ["cookies"] : []), ...headers];
  return parts.length > 0 ? `With ${parts.join(", ")}` : "Without credentials";
}
