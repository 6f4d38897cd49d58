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
  /** @type {Pick<import("./view.js").State, "server" | "probe" | "gateway">} */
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
    if (!document.hidden) draw({ ...readings, tabs: tabs.all, ownId: tabs.own.id, streams });
  }

  async function readGateway() {
    if (!document.hidden) update({ gateway: await tabwire.status() });
  }

  async function switchGateway() {
    write("hint", "");
    const switching = readings.gateway?.state === "disabled" ? tabwire.enable() : tabwire.disable();
    await switching.catch((error) => write("hint", reason(error)));
    await readGateway();
  }

  byId("gateway").onclick = switchGateway;
  byId("open-one").onclick = () => openTabs(1);
  byId("open-many").onclick = () => openTabs(10);
  byId("close-others").onclick = () => tabs.closeOthers();
  offerCommand(app.id);

  watchServer(app.key, (server) => update({ server }));
  watchRequests((probe) => update({ probe }));
  await tabwire.ready;
  readGateway();
  setInterval(readGateway, STATUS_MS);
  document.addEventListener("visibilitychange", readGateway);
}

/** @param {number} wanted */
function openTabs(wanted) {
  let opened = 0;
  while (opened < wanted && open(location.href)) opened += 1;
  write("hint", opened < wanted ? `Your browser opened ${opened} of ${wanted}. Allow pop-ups to get them all.` : "");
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
