// One event for one user, which is most real traffic.
import { format } from "../figures.js";
import { generate, microsEach } from "../generator.js";
import { SERVERS } from "../servers.js";

/** @typedef {import("../figures.js").Workload} Workload */

const EVENTS = 30_000;

/**
 * @param {number} channels
 * @param {number} publishers
 * @param {string[]} servers
 * @returns {Workload}
 */
function perUser(channels, publishers, servers) {
  const audience = channels === 1 ? "one subscriber" : `${format.count(channels)} channels with one subscriber each`;
  return {
    title: `Per user: ${audience}, 30,000 events from ${publishers} publishers`,
    servers,
    once: ["pushpin"],
    figures: {
      cpu: { label: "CPU per publish", format: format.micros },
      perSecond: { label: "Publishes per second", format: format.rate },
      acknowledgement: { label: "Median acknowledgement", format: format.millis },
      p50: { label: "Median delivery", format: format.millis },
      p99: { label: "p99", format: format.millis },
    },
    async measure(server, scale) {
      const size = { subscribers: channels * scale, channels: channels * scale, events: EVENTS * scale, publishers };
      const { publishing, deliveries, ...report } = await generate(SERVERS[server], "fan-out", size);
      return {
        cpu: microsEach(publishing, deliveries),
        perSecond: deliveries / publishing.seconds,
        acknowledgement: report.acknowledgementP50Ms,
        p50: report.p50Ms,
        p99: report.p99Ms,
      };
    },
  };
}

export const users = perUser(10_000, 4, ["tabwire", "nchan", "pushpin", "sockudo", "webhook"]);
export const busy = perUser(10_000, 64, ["tabwire", "nchan", "pushpin", "sockudo", "webhook", "redis-far"]);
export const single = perUser(1, 4, ["tabwire", "nchan"]);
export const singleBusy = perUser(1, 64, ["tabwire", "nchan"]);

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
