import { ignoreRepeatedPresses, outcome } from "../console/actions.js";
import { findApp } from "./app.js";
import { offerCommand, takeLinkedToken } from "./command.js";
import { placeControls } from "./controls.js";
import { recall } from "./memory.js";
import { byId, write } from "./page.js";
import { watchRequests } from "./probe.js";
import { watchServer } from "./server-count.js";
import { openStreams } from "./streams.js";
import { Tabs } from "./tabs.js";
import { draw, drawMessages } from "./view.js";

/** @import { App } from "./app.js" */
/** @import { Message } from "./memory.js" */
/** @import { Readings } from "./verdict.js" */

const STATUS_MS = 1000;
const MESSAGES = 50;
const GAP = "Some messages may be missing here: the bridge no longer has all that this tab missed.";

takeLinkedToken();
addEventListener("hashchange", takeLinkedToken);
ignoreRepeatedPresses();
byId("reports").append(outcome.element);
if (isSecureContext) start();
else write("verdict", "Service workers need HTTPS or localhost. Open this page at such an address.", "bad");

async function start() {
  const memory = recall();
  const tabs = new Tabs(memory.tab, update);
  const drawControls = placeControls(tabs, readGateway);
  /** @type {Omit<Readings, "tabs">} */
  const readings = { limited: !isMultiplexed() };
  /** @type {import("./streams.js").Stream[]} */
  let streams = [];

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

  /**
   * @param {Message["kind"]} kind
   * @param {string} text
   */
  function receive(kind, text) {
    // Each stream reports the same absence.
    if (kind === "gap" && memory.messages[0]?.kind === "gap") return;
    memory.messages = [{ time: Date.now(), kind, text }, ...memory.messages].slice(0, MESSAGES);
    drawMessages(memory.messages);
    tabs.own.messages += 1;
    update();
  }

  drawMessages(memory.messages);
  watchRequests("../healthz", (probe) => update({ probe }));
  tabwire.ready.then(readGateway);
  setInterval(readGateway, STATUS_MS);
  document.addEventListener("visibilitychange", readGateway);

  const app = await findApp();
  streams = openStreams(app.key, memory.tab, memory.cursors, {
    changed: update,
    message: (text, own) => receive(own ? "own" : "everyone", text),
    gap: () => receive("gap", GAP),
  });
  watchServer(app.key, (server) => update({ server }));
  offerCommand(app.id);
  offerPlainApp(app);
}

function isMultiplexed() {
  const loads = /** @type {PerformanceResourceTiming[]} */ (performance.getEntries());
  return loads.some(({ nextHopProtocol }) => nextHopProtocol === "h2" || nextHopProtocol === "h3");
}

/** @param {App} app */
function offerPlainApp({ plain_app: { direct, proxied } }) {
  byId("plain-direct").setAttribute("href", direct);
  byId("plain-proxied").setAttribute("href", proxied);
  write("plain-command", `tabwire proxy ${direct}`);
}
