// Sums up the demo's readings in a sentence. It is green only when every reading is.
import { count, number } from "../console/format.js";

/** @import { Stats } from "../console/api.js" */
/** @import { Tone } from "../console/widgets.js" */
/** @import { Probe } from "./probe.js" */
/** @import { Tab } from "./tabs.js" */

/**
 * @typedef {object} Readings
 * @property {Tab[]} tabs
 * @property {boolean} limited whether the browser speaks HTTP/1.1 to the site, and so has six connections
 * @property {Stats} [server] covers all visitors
 * @property {Probe} [probe]
 * @property {Tabwire.Status} [gateway]
 */

/** How many connections a browser gives one site over HTTP/1.1. */
export const POOL = 6;

/**
 * This browser's streams, and the connections that they hold.
 * @param {Readings} readings
 */
export function usage({ tabs, gateway }) {
  const streams = tabs.flatMap((tab) => tab.streams);
  const open = streams.filter(Boolean).length;
  const working = gateway?.state === "on" || gateway?.state === "updating";
  // A tab whose streams opened before the gateway took control holds connections of its own.
  const served = working ? (gateway.streams ?? 0) : 0;
  const shared = working && open > 0 ? gateway.upstreams : 0;
  const native = Math.max(0, open - served);
  return { wanted: streams.length, open, working, shared, native, held: shared + native };
}

/**
 * @param {Readings} readings
 * @returns {[string, Tone]}
 */
export function verdict(readings) {
  const { tabs, limited, probe, gateway } = readings;
  const { wanted, open, working, held } = usage(readings);
  if (probe?.state === "failed") return ["The bridge does not answer. The demo goes on when it is back.", "bad"];
  if (probe?.state === "waiting") {
    if (!limited || held < POOL) return ["The bridge is not answering. The demo goes on when it does.", "bad"];
    const cure = gateway?.state === "disabled" ? "Switch the gateway on to recover." : "Close all tabs but one.";
    return [`The site is frozen: streams hold all six connections, so no request or new tab can load. ${cure}`, "bad"];
  }
  if (!gateway || !probe || wanted === 0) return ["Starting…", "neutral"];
  if (gateway.state === "unavailable") return [`The gateway is not running here: ${gateway.reason}.`, "warn"];
  if (open < wanted)
    return [`${number(wanted - open)} of ${count(wanted, "stream")} are not open. They keep trying.`, "warn"];
  if (!limited) {
    const state = working ? `on: ${count(open, "stream")} share ${count(held, "request")}` : "off";
    return [`The gateway is ${state}. This page came by HTTP/2 or 3, so it has no limit of six.`, "neutral"];
  }
  if (!working) {
    const next = tabs.length === 1 ? " One more tab will freeze the site." : "";
    return [`The gateway is off: each stream takes a connection of its own.${next}`, "warn"];
  }
  const summary = `The gateway is on: ${count(open, "stream")} on ${count(held, "connection")}`;
  return held < POOL ? [`${summary}, and the rest are free for the site.`, "good"] : [`${summary}.`, "warn"];
}
