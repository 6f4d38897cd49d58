import { ignoreRepeatedPresses, outcome } from "../console/actions.js";
import { findApp } from "./app.js";
import { offerCommand, takeLinkedToken } from "./command.js";
import { placeControls } from "./controls.js";
import { Inbox } from "./inbox.js";
import { recall } from "./memory.js";
import { byId, write } from "./page.js";
import { watchRequests } from "./probe.js";
import { placePublishForm } from "./publish.js";
import { watchServer } from "./server-count.js";
import { openStreams } from "./streams.js";
import { Tabs } from "./tabs.js";
import { draw } from "./view.js";

/** @import { Stream } from "./streams.js" */
/** @import { Readings } from "./verdict.js" */

const STATUS_MS = 1000;
const INSECURE = "Messages work here, but with no gateway: a service worker needs HTTPS or localhost.";

const memory = recall();
const inbox = new Inbox(memory.messages);
/** @type {Stream[]} */
let streams = [];

takeLinkedToken();
addEventListener("hashchange", takeLinkedToken);
ignoreRepeatedPresses();
placePublishForm();
byId("reports").append(outcome.element);

const meters = isSecureContext ? startMeters() : undefined;
if (!meters) write("verdict", INSECURE, "warn");
for (const element of document.querySelectorAll(".meter")) element.toggleAttribute("hidden", !meters);

const app = await findApp();
streams = openStreams(app.key, memory.tab, memory.cursors, {
  changed: () => meters?.update(),
  message(text, own) {
    inbox.add({ text, own });
    meters?.countMessage();
  },
  gap: (channel) => inbox.addGap(channel),
});
offerCommand(app.id);
if (meters) watchServer(app.key, (server) => meters.update({ server }));

/** Keeps the figures, the diagram and the buttons up to date. */
function startMeters() {
  const tabs = new Tabs(memory.tab, update);
  const drawControls = placeControls(tabs, readGateway);
  /** @type {Omit<Readings, "tabs">} */
  const readings = { limited: !isMultiplexed() };

  /** @param {Partial<Readings>} [latest] */
  function update(latest) {
    Object.assign(readings, latest);
    tabs.own.streams = streams.map((stream) => stream.open);
    tabs.announce();
    if (document.hidden) return;
    draw({ ...readings, tabs: tabs.all }, tabs.own.id, streams);
    drawControls(readings.gateway);
  }

  async function readGateway() {
    if (!document.hidden) update({ gateway: await tabwire.status() });
  }

  function countMessage() {
    tabs.own.messages += 1;
    update();
  }

  watchRequests("../healthz", (probe) => update({ probe }));
  tabwire.ready.then(readGateway);
  setInterval(readGateway, STATUS_MS);
  document.addEventListener("visibilitychange", readGateway);
  return { update, countMessage };
}

function isMultiplexed() {
  const loads = /** @type {PerformanceResourceTiming[]} */ (performance.getEntries());
  return loads.some(({ nextHopProtocol }) => nextHopProtocol === "h2" || nextHopProtocol === "h3");
}
