// A thousand streams on one link, and what an event then costs on the wire.
import { startBridge } from "../../tests/support/bridge.js";
import { launch } from "../../tests/support/browser.js";
import { startProxy } from "../../tests/support/proxy.js";
import { defer, withScope } from "../../tests/support/scope.js";
import { format } from "../figures.js";
import { countLosses, numbered, opened, read } from "./reader.js";
import { openTabs, pace, startSite } from "./site.js";

const TABS = 50;
const CHANNELS = Array.from({ length: 20 }, (_, index) => `c${index}`);
const EVENTS_PER_CHANNEL = 10;
const PER_SECOND = 100;

/** @type {import("../figures.js").Workload} */
export const link = {
  title: "The bridge's link: 50 tabs with the same 20 URLs each, 200 events",
  servers: ["tabwire"],
  runs: 1,
  figures: {
    streams: { label: "Streams", format: format.count },
    connections: { label: "Connections that carry them", format: format.count },
    opening: { label: "Time to open all", format: format.millis },
    linked: { label: "Wire bytes per event", format: format.bytes },
    direct: { label: "As 50 direct streams", format: format.bytes },
  },
  measure: (_, scale) => withScope((t) => measure(t, scale)),
};

/**
 * @param {import("../servers.js").Scope} t
 * @param {number} scale
 */
async function measure(t, scale) {
  const bridge = await startBridge(t);
  const proxy = await startProxy(t, bridge.url);
  const tabs = await openTabs(await launch(t), TABS * scale, await startSite(t, bridge));
  const urls = CHANNELS.map((channel) => proxy.url + bridge.ssePath(channel));

  const start = performance.now();
  await Promise.all(tabs.map((tab) => read(tab, urls)));
  await opened(tabs);
  const opening = performance.now() - start;
  const { streams } = await bridge.stats();
  if (streams !== tabs.length * urls.length) throw new Error(`the bridge counts ${streams} streams`);

  const control = await directStream(t, bridge);
  const [linkedBefore, directBefore] = [proxy.bytesToClients, control.proxy.bytesToClients];
  const events = CHANNELS.length * EVENTS_PER_CHANNEL;
  await pace(events, PER_SECOND, (index) =>
    bridge.publish(CHANNELS[index % CHANNELS.length], "bench", numbered(Math.floor(index / CHANNELS.length))),
  );
  const lost = await countLosses(tabs, EVENTS_PER_CHANNEL);
  if (lost > 0) throw new Error(`${lost} deliveries were lost`);
  await control.readUntil("event: bench\n", events);

  return {
    streams,
    connections: proxy.streams,
    opening,
    linked: (proxy.bytesToClients - linkedBefore) / events,
    direct: ((control.proxy.bytesToClients - directBefore) / events) * tabs.length,
  };
}

/**
 * One direct stream of all the channels, behind a proxy that counts its bytes.
 * @param {import("../servers.js").Scope} t
 * @param {any} bridge
 */
async function directStream(t, bridge) {
  const proxy = await startProxy(t, bridge.url);
  const { body } = await fetch(proxy.url + bridge.ssePath(...CHANNELS), { signal: AbortSignal.timeout(120_000) });
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  defer(t, () => reader.cancel());
  let text = "";
  /** @type {(line: string, count: number) => Promise<void>} */
  async function readUntil(line, count) {
    while (text.split(line).length <= count) {
      const { value, done } = await reader.read();
      if (done) throw new Error("the direct stream ended");
      text += value;
    }
  }
  await readUntil("event: pusher:subscription_succeeded\n", CHANNELS.length);
  return { proxy, readUntil };
}
