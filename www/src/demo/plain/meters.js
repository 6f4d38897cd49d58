// The two figures that show what the proxy changes. A real app needs none of this.
import { count } from "../../console/format.js";
import { connectionsOf, streamsOf } from "../../console/gateway-status.js";
import { write } from "../page.js";
import { describeProbe, watchRequests } from "../probe.js";

const STATUS_MS = 1000;

watchRequests("/ping", (probe) => {
  const [value, note, tone] = describeProbe(probe);
  write("requests", value, tone);
  write("requests-note", note);
});

// The proxy puts the page script into every page.
if (Object.hasOwn(window, "tabwire")) {
  write("heading", "Behind the proxy");
  readGateway();
  setInterval(readGateway, STATUS_MS);
} else {
  write("heading", "On its own");
  write("gateway", "None");
  write("gateway-note", "Each stream holds a connection");
}

async function readGateway() {
  if (document.hidden) return;
  const status = await tabwire.status();
  const isOn = status.state === "on";
  const usage = `${count(streamsOf(status), "stream")} on ${count(connectionsOf(status), "connection")}`;
  write("gateway", isOn ? "On" : "Off", isOn ? "good" : "warn");
  write("gateway-note", isOn ? usage : (status.reason ?? status.state));
}
