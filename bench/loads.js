// The workloads that the load generator runs.
import { execFile } from "node:child_process";
import path from "node:path";
import { promisify } from "node:util";
import { TARGET } from "../scripts/programs.js";
import { withScope } from "../tests/support/scope.js";
import { format } from "./figures.js";
import { SERVERS } from "./servers.js";

/** @typedef {import("./figures.js").Workload} Workload */

const GENERATOR = process.env.TABWIRE_BENCH_BIN ?? path.join(TARGET, "release/tabwire-bench");
const TIMEOUT_MS = 120_000;
const PEERS = ["tabwire", "nchan"];

/**
 * Starts a server, runs the generator against it, and gives the generator's report.
 * @param {string} server
 * @param {string[]} command
 * @param {Record<string, number>} options
 * @returns {Promise<any>}
 */
function generate(server, command, options) {
  return withScope(async (t) => {
    const { cores, args } = await SERVERS[server].start(t);
    const flags = Object.entries(options).map(([name, value]) => `--${name}=${Math.ceil(value)}`);
    const words = ["--cpu-list", cores, GENERATOR, ...args, ...command, ...flags];
    const { stdout } = await promisify(execFile)("taskset", words, { timeout: TIMEOUT_MS }).catch((error) => {
      throw new Error(error.killed ? `not done after ${TIMEOUT_MS / 1000} s` : error.stderr.trim() || error.message);
    });
    return JSON.parse(stdout);
  });
}

/** @type {(cost: { serverCpu: number }, operations: number) => number} */
const microsEach = ({ serverCpu }, operations) => (serverCpu * 1e6) / Math.ceil(operations);

/**
 * @param {string} title
 * @param {string} transport
 * @param {string[]} servers
 * @returns {Workload}
 */
function burst(title, transport, servers) {
  return {
    title: `${title}: 1,000 subscribers, 2,000 events as fast as they are accepted`,
    servers,
    figures: {
      perCpuSecond: { label: "Deliveries per CPU-second", format: format.rate },
      perSecond: { label: "Per second", format: format.rate },
      p99: { label: "p99", format: format.millis },
      perRead: { label: "Events per read", format: format.rate },
      serverLoad: { label: "Server CPU", format: format.percent },
      generatorLoad: { label: "Generator CPU", format: format.percent },
    },
    async measure(server, scale) {
      const size = { subscribers: 1000, events: 2000 * scale };
      const command = [`--transport=${transport}`, "fan-out"];
      const { deliveries, reads, publishing, p99Ms } = await generate(server, command, size);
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

/** @type {Record<string, Workload>} */
export const LOADS = {
  burst: burst("Burst over SSE", "sse", Object.keys(SERVERS)),
  websocket: burst("Burst over WebSocket", "websocket", PEERS),

  idle: {
    title: "Idle: 10,000 SSE subscribers",
    servers: PEERS,
    figures: { memory: { label: "Memory per subscriber", format: format.bytes } },
    async measure(server, scale) {
      const { subscriberMemory, deliveries } = await generate(server, ["fan-out"], {
        subscribers: 10_000 * scale,
        events: 1,
      });
      return { memory: subscriberMemory / deliveries };
    },
  },

  paced: {
    title: "Paced: 5,000 SSE subscribers, 10 events a second for 3 s",
    servers: ["tabwire", "nchan", "unpinned", "redis-2"],
    figures: {
      cpu: { label: "CPU per delivery", format: format.micros },
      p50: { label: "Median", format: format.millis },
      p99: { label: "p99", format: format.millis },
    },
    async measure(server, scale) {
      const report = await generate(server, ["fan-out"], { subscribers: 5000 * scale, events: 30, rate: 10 });
      return { cpu: microsEach(report.publishing, report.deliveries), p50: report.p50Ms, p99: report.p99Ms };
    },
  },

  stall: {
    title: "Stall: 10 readers and one that never reads, 100 MB in events of 10 KB at 2,500 a second",
    servers: PEERS,
    figures: {
      closed: { label: "Stalled reader closed", format: format.yesNo, combine: (runs) => Math.min(...runs) },
      failed: { label: "Failed publishes", format: format.count, combine: (runs) => Math.max(...runs) },
      p99: { label: "Others' p99", format: format.millis },
      calmP99: { label: "p99 with no stall", format: format.millis },
      memory: { label: "Memory growth", format: format.bytes },
    },
    async measure(server, scale) {
      const size = { subscribers: 10, events: 10_000 * scale, bytes: 10_000, rate: 2500 };
      const calm = await generate(server, ["fan-out"], size);
      const stalled = await generate(server, ["fan-out", "--stall"], size);
      return {
        closed: Number(stalled.stalledReaderClosed),
        failed: stalled.failedPublishes,
        p99: stalled.p99Ms,
        calmP99: calm.p99Ms,
        memory: stalled.publishingMemory,
      };
    },
  },

  channels: {
    title: "Channels: one subscriber on each of 1,000 or 10,000, and 10,000 events in all",
    servers: PEERS,
    figures: {
      subscribeFew: { label: "CPU per subscribe, 1,000", format: format.micros },
      subscribeMany: { label: "10,000", format: format.micros },
      publishFew: { label: "CPU per publish, 1,000", format: format.micros },
      publishMany: { label: "10,000", format: format.micros },
    },
    async measure(server, scale) {
      const events = 10_000 * scale;
      /** @param {number} channels */
      async function costs(channels) {
        const report = await generate(server, ["fan-out"], { subscribers: channels, channels, events });
        return [microsEach(report.subscribing, channels), microsEach(report.publishing, events)];
      }
      const [subscribeFew, publishFew] = await costs(1000 * scale);
      const [subscribeMany, publishMany] = await costs(10_000 * scale);
      return { subscribeFew, subscribeMany, publishFew, publishMany };
    },
  },

  resume: {
    title: "Resume: 1,000 or 10,000 clients at once, each 10 events behind",
    servers: PEERS,
    figures: {
      few: { label: "CPU per client, 1,000", format: format.micros },
      many: { label: "10,000", format: format.micros },
      time: { label: "Until 10,000 have caught up", format: format.millis },
    },
    async measure(server, scale) {
      const few = await generate(server, ["resume"], { subscribers: 1000 * scale, events: 10 });
      const many = await generate(server, ["resume"], { subscribers: 10_000 * scale, events: 10 });
      return {
        few: microsEach(few.resuming, 1000 * scale),
        many: microsEach(many.resuming, 10_000 * scale),
        time: many.resuming.seconds * 1000,
      };
    },
  },
};
