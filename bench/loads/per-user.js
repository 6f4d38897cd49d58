// One event for one user, which is most real traffic.
import { format } from "../figures.js";
import { generate, microsEach } from "../generator.js";
import { SERVERS } from "../servers.js";

/** @typedef {import("../figures.js").Workload} Workload */

const CHANNELS = 10_000;
const EVENTS = 30_000;

/**
 * @param {number} publishers
 * @param {string[]} servers
 * @returns {Workload}
 */
function perUser(publishers, servers) {
  return {
    title: `Per user: 10,000 channels with one subscriber each, 30,000 events from ${publishers} publishers`,
    servers,
    figures: {
      cpu: { label: "CPU per publish", format: format.micros },
      perSecond: { label: "Publishes per second", format: format.rate },
      p50: { label: "Median", format: format.millis },
      p99: { label: "p99", format: format.millis },
    },
    async measure(server, scale) {
      const size = { subscribers: CHANNELS * scale, channels: CHANNELS * scale, events: EVENTS * scale, publishers };
      const { publishing, deliveries, p50Ms, p99Ms } = await generate(SERVERS[server], "fan-out", size);
      const perSecond = deliveries / publishing.seconds;
      return { cpu: microsEach(publishing, deliveries), perSecond, p50: p50Ms, p99: p99Ms };
    },
  };
}

export const users = perUser(4, ["tabwire", "nchan", "sockudo", "webhook"]);
export const busy = perUser(64, ["tabwire", "nchan", "sockudo", "webhook", "redis-far", "baseline-far"]);

/** @type {Workload} */
export const channels = {
  title: "Channels: one subscriber on each of 1,000 or 10,000, and 10,000 events in all",
  servers: ["tabwire"],
  figures: {
    subscribeFew: { label: "CPU per subscribe, 1,000", format: format.micros },
    subscribeMany: { label: "10,000", format: format.micros },
    publishFew: { label: "CPU per publish, 1,000", format: format.micros },
    publishMany: { label: "10,000", format: format.micros },
  },
  async measure(server, scale) {
    const events = 10_000 * scale;
    /** @param {number} count */
    async function costs(count) {
      const report = await generate(SERVERS[server], "fan-out", { subscribers: count, channels: count, events });
      return [microsEach(report.subscribing, count), microsEach(report.publishing, events)];
    }
    const [subscribeFew, publishFew] = await costs(1000 * scale);
    const [subscribeMany, publishMany] = await costs(10_000 * scale);
    return { subscribeFew, subscribeMany, publishFew, publishMany };
  },
};

/** @type {Workload} */
export const relay = {
  title: "Relay: 500 subscribers to new channels, one at a time, from 100 channels to 600 and from 9,500 to 10,000",
  servers: ["relay"],
  figures: {
    few: { label: "CPU per subscribe, 100", format: format.micros },
    many: { label: "10,000", format: format.micros },
  },
  async measure(server, scale) {
    const added = 500 * scale;
    /** @param {number} present */
    async function cost(present) {
      const { adding } = await generate(SERVERS[server], "subscribe", { present: present * scale, added });
      return microsEach(adding, added);
    }
    return { few: await cost(100), many: await cost(9500) };
  },
};
