// Draws the demo's state.
import { fill, h, keyedList } from "../console/dom.js";
import { age, clock, count, number } from "../console/format.js";
import { badge } from "../console/widgets.js";

/** @import { Stats } from "../console/api.js" */
/** @import { Tone } from "../console/widgets.js" */
/** @import { Probe } from "./meters.js" */
/** @import { Stream } from "./streams.js" */
/** @import { Tab } from "./tabs.js" */

/**
 * @typedef {object} State
 * @property {Tab[]} tabs
 * @property {string} ownId
 * @property {Stream[]} streams
 * @property {Stats} [server]
 * @property {Probe} [probe]
 * @property {Tabwire.Status} [gateway]
 * @property {number} [expectedTabs] while some that were asked for have not appeared
 */

/** How many connections a browser gives one site over HTTP/1.1. */
const POOL = 6;
const MESSAGES = 50;

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} id
 * @param {string} text
 * @param {Tone} [tone]
 */
export function write(id, text, tone) {
  fill(byId(id), text);
  if (tone) byId(id).dataset.tone = tone;
}

/** @type {(tabs: (Tab & { own: boolean })[]) => void} */
const showTiles = keyedList(
  byId("tiles"),
  (tab) => tab.id,
  ({ streams, messages, own }) => {
    const label = `${streams.filter(Boolean).length} of ${streams.length} streams open, ${count(messages, "message")}`;
    const dots = streams.map((open) => h("i", { "data-tone": open ? "good" : "bad" }));
    const attributes = { title: label, "aria-label": label, "aria-current": own && "true" };
    return h("li", { ...attributes, class: messages > 0 && "reached" }, ...dots);
  },
);

/** @param {State} state */
export function draw(state) {
  const { tabs, ownId, streams, server, probe, gateway, expectedTabs } = state;
  const wanted = tabs.flatMap((tab) => tab.streams);
  const held = server && server.connections.sse + server.connections.link;
  // With the gateway on, a high count is other visitors'.
  const full = gateway?.state !== "on" && held !== undefined && held >= POOL;

  write("verdict", ...verdict(state, held));
  write("hint", expectedTabs ? "If only one new tab appears, allow pop-ups for this site." : "");
  write("tabs", number(tabs.length));
  write("tabs-note", `${number(wanted.filter(Boolean).length)} of ${count(wanted.length, "stream")} open`);
  write("connections", held === undefined ? "–" : number(held), full ? "bad" : "accent");
  if (probe) drawProbe(probe);

  showTiles(tabs.map((tab) => ({ ...tab, own: tab.id === ownId })));
  fill(byId("lanes"), ...lanes(server, full ? "bad" : "accent"));
  fill(byId("streams"), ...streams.map(streamRow));
  byId("close-others").hidden = tabs.length === 1;
  byId("gateway").ariaChecked = String(gateway?.state === "on" || gateway?.state === "updating");
  byId("gateway").toggleAttribute("disabled", !gateway || gateway.state === "unavailable");
}

/**
 * @param {string} text
 * @param {boolean} own whether it was for this tab alone
 */
export function showMessage(text, own) {
  const list = byId("messages");
  list.prepend(h("li", {}, h("time", {}, clock()), h("p", {}, text), own && badge("This tab only", "accent")));
  list.children[MESSAGES]?.remove();
}

/**
 * @param {State} state
 * @param {number} [held] the connections that the server counts
 * @returns {[string, Tone]}
 */
function verdict({ tabs, probe, gateway, server }, held) {
  if (probe?.state === "failed") return ["The bridge does not answer. The demo goes on when it is back.", "bad"];
  if (!gateway || !server || held === undefined) return ["Starting…", "neutral"];
  const frozen = probe?.state === "waiting" && held >= POOL;
  if (gateway.state === "unavailable") {
    const advice = frozen ? " The site is frozen: close all tabs but one." : "";
    return [`The gateway cannot run in this browser (${gateway.reason}).${advice}`, frozen ? "bad" : "warn"];
  }
  if (gateway.state === "disabled") {
    if (frozen) {
      const effect = "The site is frozen: streams hold all six connections, so no request or new tab can load.";
      return [`${effect} Switch the gateway on to recover.`, "bad"];
    }
    const next = tabs.length === 1 ? " One more tab will freeze the site." : "";
    return [`The gateway is off: each stream takes a connection of its own.${next}`, "warn"];
  }
  const streams = count(streamsOf(server), "stream");
  return [`The gateway is on: ${streams} on ${count(held, "connection")}, and the rest are free for the site.`, "good"];
}

/** @param {Probe} probe */
function drawProbe({ state, milliseconds }) {
  /** @type {Record<Probe["state"], [string, string, Tone]>} */
  const texts = {
    answered: ["Get through", `The last fetch took ${number(Math.ceil(milliseconds))} ms`, "good"],
    waiting: ["Blocked", `A fetch has been waiting for ${age(milliseconds)}`, "bad"],
    failed: ["Fail", "The last fetch got no answer", "bad"],
  };
  const [value, note, tone] = texts[state];
  write("requests", value, tone);
  write("requests-note", note);
}

/**
 * @param {Stats | undefined} server
 * @param {Tone} tone of the connections in use
 */
function lanes(server, tone) {
  const { link = 0, sse = 0 } = server?.connections ?? {};
  const linked = server && link === 1 ? count(streamsOf(server) - sse, "stream") : "Shared";
  return Array.from({ length: POOL }, (_, index) => {
    const used = index < link + sse;
    const label = index < link ? linked : "1 stream";
    return h("li", { "data-tone": used ? tone : "neutral" }, h("span", { class: "badge" }, used ? label : "Free"));
  });
}

/**
 * The bridge counts each WebSocket as a stream too.
 * @param {Stats} server
 */
function streamsOf(server) {
  return server.streams - server.connections.websocket;
}

/** @param {Stream} stream */
function streamRow({ url, purpose, open }) {
  const state = open ? badge("Open", "good") : badge("Waiting", "bad");
  return h("li", {}, h("code", {}, `new EventSource("${url}")`), h("span", { class: "muted" }, purpose), state);
}
