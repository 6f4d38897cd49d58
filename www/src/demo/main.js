import { BRIDGE } from "../console/api.js";
import { reason } from "../console/format.js";
import { watchRequests, watchServer } from "./meters.js";
import { openStreams } from "./streams.js";
import { Tabs } from "./tabs.js";
import { byId, draw, showMessage, write } from "./view.js";

const STATUS_MS = 1000;

if (isSecureContext) start().catch((error) => write("verdict", `The demo could not start: ${reason(error)}`, "bad"));
else write("verdict", "Service workers need HTTPS or localhost. Open this page at such an address.", "bad");

async function start() {
  /** @type {{ id: string, key: string }} */
  const app = await (await fetch("app.json")).json();
  /** @type {Pick<import("./view.js").State, "server" | "probe" | "gateway" | "expectedTabs">} */
  const readings = {};
  const tabs = new Tabs(update);
  const streams = openStreams(app.key, tabs.own.id, {
    changed: update,
    message(text, own) {
      showMessage(text, own);
      tabs.own.messages += 1;
      update();
    },
  });

  /** @param {typeof readings} [latest] */
  function update(latest) {
    Object.assign(readings, latest);
    tabs.own.streams = streams.map((stream) => stream.open);
    tabs.announce();
    if (tabs.all.length >= (readings.expectedTabs ?? 0)) readings.expectedTabs = 0;
    if (!document.hidden) draw({ ...readings, tabs: tabs.all, ownId: tabs.own.id, streams });
  }

  async function readGateway() {
    if (!document.hidden) update({ gateway: await tabwire.status() });
  }

  async function switchGateway() {
    write("failure", "");
    const switching = readings.gateway?.state === "disabled" ? tabwire.enable() : tabwire.disable();
    await switching.catch((error) => write("failure", reason(error)));
    await readGateway();
  }

  /** @param {number} wanted */
  function openTabs(wanted) {
    // These tabs get processes of their own, at the price of not being told when a pop-up is blocked.
    for (let opened = 0; opened < wanted; opened++) open(location.href, "_blank", "noopener");
    update({ expectedTabs: wanted > 1 ? tabs.all.length + wanted : 0 });
  }

  byId("gateway").onclick = switchGateway;
  byId("open-one").onclick = () => openTabs(1);
  byId("open-many").onclick = () => openTabs(10);
  byId("close-others").onclick = () => {
    tabs.closeOthers();
    update({ expectedTabs: 0 });
  };
  offerCommand(app.id);

  watchServer(app.key, (server) => update({ server }));
  watchRequests((probe) => update({ probe }));
  await tabwire.ready;
  readGateway();
  setInterval(readGateway, STATUS_MS);
  document.addEventListener("visibilitychange", readGateway);
}

/** @param {string} id the app's */
function offerCommand(id) {
  const command = [
    `curl ${new URL(`apps/${encodeURIComponent(id)}/events`, BRIDGE)}`,
    `-H "Authorization: Bearer $TOKEN"`,
    `-d '{"channel":"demo","name":"message","data":"Hello"}'`,
  ].join(" \\\n  ");
  write("curl", command);
  byId("copy").onclick = async () => {
    await navigator.clipboard.writeText(command);
    write("copy", "Copied");
  };
  byId("copy").onblur = () => write("copy", "Copy");
}
