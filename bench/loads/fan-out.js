// Many subscribers on one channel.
import { format } from "../figures.js";
import { generate, microsEach } from "../generator.js";
import { SERVERS } from "../servers.js";

/** @typedef {import("../figures.js").Workload} Workload */

const BURST = { subscribers: 1000, events: 2000 };

/**
 * @param {string} title
 * @param {string} transport
 * @param {string[]} servers
 * @returns {Workload}
 */
function burstOver(title, transport, servers) {
  return {
    title: `Burst over ${title}: 1,000 subscribers, 2,000 events as fast as they are accepted`,
    servers,
    once: ["nchan", "sockudo"],
    figures: {
      perCpuSecond: { label: "Deliveries per CPU-second", format: format.rate },
      perSecond: { label: "Per second", format: format.rate },
      p99: { label: "p99", format: format.millis },
      perRead: { label: "Events per read", format: format.rate },
      serverLoad: { label: "Server CPU", format: format.percent },
      generatorLoad: { label: "Generator CPU", format: format.percent },
    },
    async measure(server, scale) {
      const options = { ...BURST, events: BURST.events * scale, transport };
      const { deliveries, reads, publishing, p99Ms } = await generate(SERVERS[server], "fan-out", options);
      return {
        perCpuSecond: deliveries / publishing.serverCpu,
        perSecond: deliveries / publishing.seconds,
        p99: p99Ms,
        perRead: deliveries / reads,
        serverLoad: publishing.serverCpu / publishing.seconds,
        generatorLoad: publishing.generatorCpu / publishing.seconds,
      };
    },
  };
}

export const burst = burstOver("SSE", "sse", ["tabwire", "nchan", "threads", "unpinned", "redis-1", "redis-2"]);
export const websocket = burstOver("WebSocket", "websocket", ["tabwire", "nchan", "sockudo"]);

/** @type {Workload} */
export const quiet = {
  title: "A quiet channel: one subscriber and 200 events a second, during the burst over SSE on another",
  servers: ["tabwire"],
  figures: {
    p99: { label: "p99", format: format.millis },
    acknowledgement: { label: "Median acknowledgement", format: format.millis },
  },
  async measure(server, scale) {
    const options = { ...BURST, events: BURST.events * scale, bystander: true };
    const { bystander } = await generate(SERVERS[server], "fan-out", options);
    return { p99: bystander.deliveryP99Ms, acknowledgement: bystander.acknowledgementP50Ms };
  },
};

/** @type {Workload} */
export const paced = {
  title: "Paced: 5,000 subscribers, 10 events a second for 2 s",
  servers: ["tabwire", "nchan", "pushpin", "sockudo", "threads", "unpinned"],
  once: ["pushpin"],
  figures: {
    cpu: { label: "CPU per delivery", format: format.micros },
    p50: { label: "Median", format: format.millis },
    p99: { label: "p99", format: format.millis },
  },
  async measure(server, scale) {
    const report = await generate(SERVERS[server], "fan-out", { subscribers: 5000 * scale, events: 20, rate: 10 });
    return { cpu: microsEach(report.publishing, report.deliveries), p50: report.p50Ms, p99: report.p99Ms };
  },
};

/** @type {Workload} */
export const stall = {
  title: "Stall: 10 readers and one that never reads, 100 MB in events of 10 KB at 2,500 a second",
  servers: ["tabwire", "nchan"],
  runs: 1,
  figures: {
    closed: { label: "Stalled reader closed", format: format.yesNo },
    failed: { label: "Failed publishes", format: format.count },
    p99: { label: "Others' p99", format: format.millis },
    calmP99: { label: "p99 with no stall", format: format.millis },
    memory: { label: "Memory growth", format: format.bytes },
  },
  async measure(server, scale) {
    const size = { subscribers: 10, events: 10_000 * scale, bytes: 10_000, rate: 2500 };
    const calm = await generate(SERVERS[server], "fan-out", size);
    const stalled = await generate(SERVERS[server], "fan-out", { ...size, stall: true });
    return {
      closed: Number(stalled.stalledReaderClosed),
      failed: stalled.failedPublishes,
      p99: stalled.p99Ms,
      calmP99: calm.p99Ms,
      memory: stalled.publishingMemory,
    };
  },
};
