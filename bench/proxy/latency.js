// How much later an event reaches a tab through the proxy, its link and the gateway than straight from the app.
//
// The tab reads all three streams, so that the error between its clock and this process's cancels out. The other two
// are on origins of their own, where a `direct` rule keeps the worker away from them.
import http from "node:http";
import { startBridge } from "../../tests/support/bridge.js";
import { launch } from "../../tests/support/browser.js";
import { startNginx } from "../../tests/support/nginx.js";
import { listen, withScope } from "../../tests/support/scope.js";
import { timeStreams } from "../browser/latency.js";
import { EVENT_BYTES, openTabs, pace, startBroadcast } from "../browser/site.js";
import { format, median } from "../figures.js";

const EVENTS = 100;
const PER_SECOND = 60;

/** @type {import("../figures.js").Workload} */
export const proxyLatency = {
  title: "Proxy: an event's time to a tab in Chromium, median over 100 events",
  servers: ["tabwire"],
  runs: 1,
  figures: {
    native: { label: "Straight from the app", format: format.millis },
    nginx: { label: "Added by nginx", format: format.millis },
    carried: { label: "Added by the proxy and the gateway", format: format.millis },
  },
  measure: (_, scale) => withScope((t) => measure(t, Math.ceil(EVENTS * scale))),
};

/**
 * @param {import("../servers.js").Scope} t
 * @param {number} events
 */
async function measure(t, events) {
  const apps = [await startBroadcast(t), await startBroadcast(t), await startBroadcast(t)];
  const page = http.createServer((_, response) =>
    response.setHeader("content-type", "text/html").end("<title></title>"),
  );
  const targets = [{ url: await listen(t, page) }, { url: apps[2].url, path: "/carried" }];
  const gateway = { rules: [{ path: "/native", mode: "direct" }] };
  const proxy = await startBridge(t, { apps: [], proxy: { targets, gateway } });
  const nginx = await startNginx(t, `location / { proxy_pass ${apps[1].url}; proxy_buffering off; }`);

  const [tab] = await openTabs(await launch(t), 1, proxy.url);
  await tab.evaluate(timeStreams, [`${apps[0].url}/native`, `${nginx.url}/native`, "/carried"]);
  await tab.until(() => globalThis.streams.every(({ source }) => source.readyState === 1));
  await tab.until(async () => (await globalThis.tabwire.status()).proxy.streams === 1);
  await pace(events * apps.length, PER_SECOND, (index) =>
    apps[index % apps.length].send(String(performance.timeOrigin + performance.now()).padEnd(EVENT_BYTES)),
  );
  await tab.until((/** @type {number} */ n) => globalThis.streams.every(({ delays }) => delays.length === n), events);
  const [native, behindNginx, carried] = (await tab.evaluate(() => globalThis.streams.map(({ delays }) => delays))).map(
    median,
  );
  return { native, nginx: behindNginx - native, carried: carried - native };
}
