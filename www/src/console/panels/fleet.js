// What the gateways in users' browsers report, and the switch that turns them all off.
import { button, setAvailable } from "../actions.js";
import { forAdmin } from "../admin.js";
import { IS_PROXY } from "../api.js";
import { openDialog } from "../dialog.js";
import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { adminApi } from "../session.js";
import { badge, card, figure } from "../widgets.js";

/**
 * @typedef {object} Fleet
 * @property {boolean} enabled
 * @property {boolean} locked off by the config file
 * @property {{ gateways: number, streams: number, connections: number, connections_saved: number }} last_minute
 * @property {{ guesses: number, stalls: number, step_asides: number }} totals since the node started
 */

/** @type {[name: string, note: string, read: (fleet: Fleet) => number][]} */
const FIGURES = [
  ["Gateways", "Reported in the last minute", (fleet) => fleet.last_minute.gateways],
  ["Streams", "In their tabs", (fleet) => fleet.last_minute.streams],
  ["Connections saved", "Streams, less connections", (fleet) => fleet.last_minute.connections_saved],
  ["Guesses", "Merged without proof, in all", (fleet) => fleet.totals.guesses],
  ["Stalls", "Times that a site froze, in all", (fleet) => fleet.totals.stalls],
  ["Stepped aside", "Left to the browser, in all", (fleet) => fleet.totals.step_asides],
];

const ON =
  "Gateways that report here are at work. Turning them off returns open tabs to the browser’s own connections.";
const OFF = "Gateways that report here leave every stream to the browser.";
const LOCKED = "The config file has gateways = false. Change it there and reload to turn them on.";
const SOURCE =
  "These are the sums of each browser’s latest report to this node. One that has quit counts for a minute more.";
const WHO_REPORTS = IS_PROXY
  ? "The script that the proxy adds to pages counts as a gateway here, and obeys the switch."
  : "A gateway reports only if its site sets the report option.";

/** @returns {import("../main.js").Panel} */
export function fleetPanel() {
  const figures = FIGURES.map(([name]) => figure(name));
  const state = h("span");
  const explanation = h("p", {}, "Loading…");
  const onOff = button("Turn gateways off", confirmSwitch);
  const content = h(
    "div",
    { class: "stack" },
    card("Switch", state, h("div", { class: "toolbar row" }, onOff), h("div", { class: "padded" }, explanation)),
    h("dl", { class: "figures three" }, ...figures.map(({ element }) => element)),
    h("p", { class: "muted" }, `${SOURCE} ${WHO_REPORTS}`),
  );
  let enabled = true;

  /** @param {Fleet} fleet */
  function show(fleet) {
    enabled = fleet.enabled;
    FIGURES.forEach(([, note, read], index) => figures[index].show(number(read(fleet)), note));
    fill(state, enabled ? badge("On", "good") : badge("Off", "bad"));
    fill(explanation, fleet.locked ? LOCKED : enabled ? ON : OFF);
    fill(onOff, `Turn gateways ${enabled ? "off" : "on"}`);
    setAvailable(onOff, !fleet.locked);
  }

  function confirmSwitch() {
    const wanted = !enabled;
    const word = wanted ? "on" : "off";
    async function action() {
      const api = adminApi();
      if (!api) throw new Error("The admin token is no longer accepted.");
      show(await api.call("PUT", "fleet", { enabled: wanted }));
      return `Gateways are turned ${word}. Open tabs follow within a minute.`;
    }
    const effect = "This reaches every browser that reports to this node or its cluster, within a minute.";
    const risk = !wanted && " Over HTTP/1.1, a user with six streams open then finds the site frozen.";
    return openDialog(
      { title: `Turn all gateways ${word}?`, confirm: `Turn ${word}`, action },
      h("p", {}, effect, risk),
    );
  }

  setAvailable(onOff, false);
  return {
    title: "Fleet",
    summary: "Tabwire in all your users’ browsers, as they report it.",
    ...forAdmin("Open the fleet", content, (api) => api.get("fleet").then(show)),
  };
}
