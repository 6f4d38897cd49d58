import { BRIDGE } from "../api.js";
import { fill, h } from "../dom.js";
import { age, number } from "../format.js";
import { badge, button, card, facts, Notice, table } from "../widgets.js";

/** @import { Tone } from "../widgets.js" */

/** @type {Record<Tabwire.Status["state"], [string, Tone]>} */
const STATES = {
  on: ["On", "good"],
  updating: ["Updating", "accent"],
  disabled: ["Disabled", "warn"],
  unavailable: ["Not running", "neutral"],
};

/** @returns {import("../main.js").Panel} */
export function gatewayPanel() {
  const state = h("span");
  const summary = h("dl", { class: "facts" });
  const notice = new Notice();
  /** @type {Promise<unknown> | undefined} */
  let loaded;
  let disabled = false;

  const streams = table(
    {
      Stream: (/** @type {Tabwire.KeyStatus & { row: number }} */ key) =>
        h("div", {}, h("code", {}, key.url), h("small", {}, sentWith(key))),
      Mode: ({ mode }) => badge(mode, "accent"),
      "Tab streams": ({ tabs }) => number(tabs),
      Upstreams: ({ upstreams }) => number(upstreams),
      Age: ({ ageSeconds }) => h("span", { class: "short" }, age(ageSeconds * 1000)),
      Sharing: ({ notShared }) =>
        notShared ? h("div", {}, badge("Not shared", "warn"), h("small", {}, notShared)) : badge("Shared", "good"),
    },
    (key) => String(key.row),
    "No stream goes through the gateway.",
  );

  /** @type {(label: string, run: () => Promise<string | void>) => HTMLButtonElement} */
  const action = (label, run) => button(label, () => notice.report(() => run().finally(refresh)));
  const toggle = action("Disable", () => (disabled ? tabwire.enable() : tabwire.disable()));
  const reset = action("Reconnect all streams", () => tabwire.reset().then(() => "Every stream is reconnecting."));
  const install = action("Install in this browser", async () => {
    await navigator.serviceWorker.register(new URL("sw.js", BRIDGE));
    await navigator.serviceWorker.ready;
    location.reload();
  });
  toggle.hidden = reset.hidden = install.hidden = true;

  async function refresh() {
    await (loaded ??= loadPageScript());
    const status = await tabwire.status();
    const running = status.state !== "unavailable";
    disabled = status.state === "disabled";
    fill(state, badge(...STATES[status.state]));
    fill(summary, ...describe(status));
    fill(toggle, disabled ? "Enable" : "Disable");
    toggle.hidden = !running;
    reset.hidden = !running || disabled;
    install.hidden = running || !navigator.serviceWorker || Boolean(await navigator.serviceWorker.getRegistration());
    // Two keys can differ in a redacted value alone, so only its place tells a row apart.
    streams.show(status.keys.map((key, row) => ({ ...key, row })));
  }

  const body = h(
    "div",
    { class: "stack padded" },
    summary,
    h("div", { class: "row" }, toggle, reset, install),
    notice.element,
  );
  return {
    title: "Gateway",
    summary: "The service worker in this browser, for all tabs of this origin.",
    element: h("div", { class: "stack" }, card("Worker", state, body), card("Streams", null, streams.element)),
    refresh,
  };
}

/** With no worker named, the script registers none: on an origin shared with an app, that could replace the app's. */
function loadPageScript() {
  return new Promise((load, reject) => {
    const error = () => reject(new Error("tabwire.js did not load. Reload the page to try again."));
    document.head.append(h("script", { src: new URL("tabwire.js", BRIDGE).href, "data-worker": "", load, error }));
  });
}

/** @param {Tabwire.Status} status */
function describe({ state, reason, version, upstreams, keys }) {
  const running = state !== "unavailable";
  return facts({
    Origin: h("code", {}, location.origin),
    Reason: reason,
    Version: version,
    "Tab streams": running && number(keys.reduce((sum, key) => sum + key.tabs, 0)),
    Upstreams: running && number(upstreams),
  });
}

/** @param {Tabwire.KeyStatus} key */
function sentWith({ credentials, headers }) {
  const parts = [...(credentials ? ["cookies"] : []), ...headers];
  return parts.length > 0 ? `With ${parts.join(", ")}` : "Without credentials";
}
