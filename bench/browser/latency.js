// How much later an event reaches a tab through the gateway than on a native EventSource.
//
// Each tab reads both kinds, so that the error between its clock and this process's cancels out. A `direct` rule keeps
// the worker away from the native streams, and each source has a port of its own, so none waits for a connection.
import { startBridge } from "../../tests/support/bridge.js";
import { launch } from "../../tests/support/browser.js";
import { withScope } from "../../tests/support/scope.js";
import { until } from "../../tests/support/wait.js";
import { format, median } from "../figures.js";
import { EVENT_BYTES, openTabs, pace, startBroadcast, startSite } from "./site.js";

const TABS = 5;
const EVENTS = 100;
const PER_SECOND = 60;

/** @type {import("../figures.js").Workload} */
export const latency = {
  title: "Gateway latency: 5 tabs, median over 100 events",
  servers: ["tabwire"],
  runs: 1,
  figures: {
    native: { label: "Native, plain server", format: format.millis },
    shared: { label: "Added by sharing", format: format.millis },
    nativeBridge: { label: "Native, bridge", format: format.millis },
    linked: { label: "Added by the link", format: format.millis },
  },
  measure: (_, scale) => withScope((t) => measure(t, Math.ceil(EVENTS * scale))),
};

/**
 * @param {import("../servers.js").Scope} t
 * @param {number} events
 */
async function measure(t, events) {
  const [direct, shared] = [await startBroadcast(t), await startBroadcast(t)];
  const [directBridge, linked] = [await startBridge(t, { app: { key: "native" } }), await startBridge(t)];
  /** @type {(bridge: any) => { url: string, send: (data: string) => unknown }} */
  const channel = (bridge) => ({
    url: bridge.url + bridge.ssePath("c"),
    send: (data) => bridge.publish("c", "bench", data),
  });
  const sources = [{ ...direct, url: `${direct.url}/native` }, shared, channel(directBridge), channel(linked)];
  const rules = ["/native", "/app/native/sse"].map((path) => ({ path, mode: "direct" }));
  rules.push({ path: `${shared.url}/*`, mode: "share" });

  const tabs = await openTabs(await launch(t), TABS, await startSite(t, linked, rules));
  const urls = sources.map(({ url }) => url);
  for (const tab of tabs) await tab.evaluate(timeStreams, urls);
  for (const tab of tabs) await tab.until(() => globalThis.streams.every(({ source }) => source.readyState === 1));
  await until(async () => {
    const [plain, link] = await Promise.all([directBridge.stats(), linked.stats()]);
    const counts = [direct.readers.size, shared.readers.size, plain.connections.sse, link.connections.link];
    return String(counts) === String([TABS, 1, TABS, 1]);
  }, "the native streams to have a connection each, and the others one between them");

  await pace(events * sources.length, PER_SECOND, (index) =>
    sources[index % sources.length].send(String(performance.timeOrigin + performance.now()).padEnd(EVENT_BYTES)),
  );

  /** @type {number[][][]} */
  const byTab = [];
  for (const tab of tabs) {
    await tab.until((/** @type {number} */ n) => globalThis.streams.every(({ delays }) => delays.length === n), events);
    byTab.push(await tab.evaluate(() => globalThis.streams.map(({ delays }) => delays)));
  }
  const medians = sources.map((_, source) => median(byTab.flatMap((delays) => delays[source])));
  return {
    native: medians[0],
    shared: medians[1] - medians[0],
    nativeBridge: medians[2],
    linked: medians[3] - medians[2],
  };
}

/**
 * Runs in a tab.
 * @param {string[]} urls
 */
export function timeStreams(urls) {
  globalThis.streams = urls.map((url) => {
    const source = new EventSource(url);
    /** @type {number[]} */
    const delays = [];
    source.addEventListener("bench", ({ data }) => delays.push(performance.timeOrigin + performance.now() - data));
    return { source, delays };
  });
}
