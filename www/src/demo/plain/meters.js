// The two figures that show what the proxy changes. A real app needs none of this.
import { count } from "../../console/format.js";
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
  readStatus();
  setInterval(readStatus, STATUS_MS);
} else {
  write("heading", "On its own");
  write("carried", "Native");
  write("carried-note", "Each stream holds a connection");
}

async function readStatus() {
  if (document.hidden) return;
  const status = await tabwire.status();
  const isOn = status.state === "on";
  const usage = `${count(status.streams ?? 0, "stream")} on ${count(status.upstreams, "connection")}`;
  write("carried", isOn ? "Carried" : "Native", isOn ? "good" : "warn");
  write("carried-note", isOn ? usage : (status.reason ?? status.state));
}
