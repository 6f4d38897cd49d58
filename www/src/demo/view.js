// Draws the demo's state.
import { fill, h, keyedList } from "../console/dom.js";
import { count, number } from "../console/format.js";
import { badge } from "../console/widgets.js";
import { byId, write } from "./page.js";
import { describeProbe } from "./probe.js";
import { POOL, usage, verdict } from "./verdict.js";

/** @import { Tone } from "../console/widgets.js" */
/** @import { Stream } from "./streams.js" */
/** @import { Tab } from "./tabs.js" */
/** @import { Readings } from "./verdict.js" */

/** @type {(tabs: (Tab & { own: boolean })[]) => void} */
const showTiles = keyedList(
  byId("tiles"),
  (tab) => tab.id,
  () => h("li"),
  (tile, { streams, messages, own }) => {
    const label = `${streams.filter(Boolean).length} of ${streams.length} streams open, ${count(messages, "message")}`;
    const dots = streams.map((open) => h("i", { "data-tone": open ? "good" : "bad" }));
    const attributes = { role: "img", title: label, "aria-label": label, "aria-current": own && "true" };
    fill(tile, h("div", { ...attributes, class: messages > 0 && "reached" }, ...dots));
  },
);

/**
 * @param {Readings} readings
 * @param {string} ownId
 * @param {Stream[]} streams this tab's
 */
export function draw(readings, ownId, streams) {
  const { tabs, limited, server, probe } = readings;
  const used = usage(readings);
  const tone = limited && used.held >= POOL ? "bad" : "accent";
  const counted = server && server.connections.sse + server.connections.link;

  write("verdict", ...verdict(readings));
  write("tabs", number(tabs.length));
  write("tabs-note", `${number(used.open)} of ${count(used.wanted, "stream")} open`);
  write("connections", number(used.held), tone);
  write("connections-note", counted === undefined ? "No count from the server" : `The server counts ${counted} in all`);
  if (probe) {
    const [value, note, probeTone] = describeProbe(probe);
    write("requests", value, probeTone);
    write("requests-note", note);
  }
  showTiles(tabs.map((tab) => ({ ...tab, own: tab.id === ownId })));
  fill(byId("lanes"), ...lanes(used, tone));
  fill(byId("streams"), ...streams.map(streamRow));
}

/**
 * @param {ReturnType<typeof usage>} used
 * @param {Tone} tone of the connections in use
 */
function lanes({ open, shared, native, held }, tone) {
  const sharedLabel = shared === 1 ? count(open - native, "stream") : "Shared";
  return Array.from({ length: POOL }, (_, index) => {
    const isUsed = index < held;
    const label = index < shared ? sharedLabel : "1 stream";
    return h("li", { "data-tone": isUsed ? tone : "neutral" }, h("span", { class: "badge" }, isUsed ? label : "Free"));
  });
}

/** @param {Stream} stream */
function streamRow({ url, purpose, open }) {
  const state = open ? badge("Open", "good") : badge("Waiting", "bad");
  return h("li", {}, h("code", {}, `new EventSource("${url}")`), h("span", { class: "muted" }, purpose), state);
}
