// The demo, and an app for the proxy to stand before, each of whose pages opens one stream with an answer of its own.
import { createServer } from "node:http";
import { startBridge } from "../support/bridge.js";
import { startProxy } from "../support/proxy.js";
import { listen } from "../support/scope.js";
import { until } from "../support/wait.js";

const PAGE = `<!doctype html><title>An app</title><p id="answer"></p>
<script>new EventSource("/events?user=ann").onmessage = ({ data }) => (answer.textContent = data)</script>`;

/** `wire` stands between the browser and the bridge, and counts the connections. */
export async function startDemo(t, config = {}) {
  const bridge = await startBridge(t, config, { args: ["--demo"] });
  return { bridge, wire: await startProxy(t, bridge.url) };
}

/** Gives the app's `url`, and its open `streams`. `/broken` hangs up, and `/bare` is a page that takes no script. */
export async function startSite(t) {
  const streams = new Set();
  let answers = 0;
  const server = createServer((request, response) => {
    const [path] = request.url.split("?");
    if (path === "/") return response.writeHead(200, { "content-type": "text/html" }).end(PAGE);
    if (path === "/bare") return response.writeHead(200, { "content-type": "text/plain" }).end("No script");
    if (path === "/broken") return request.socket.destroy();
    if (path !== "/events" && path !== "/feed") return response.writeHead(404).end();
    response.writeHead(200, { "content-type": "text/event-stream" }).write(`data: answer ${++answers}\n\n`);
    streams.add(response);
    response.on("close", () => streams.delete(response));
  });
  return { url: await listen(t, server), streams };
}

/** The console's address, as `tabwire proxy` prints it. */
export function printedConsole(proxy) {
  return until(() => /Console +(\S+)/.exec(proxy.logs)?.[1], "the console's address");
}
