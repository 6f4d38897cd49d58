// The workloads of `npm run chaos`. run.js describes the fields.
import { startRedis } from "../../support/redis.js";
import { startSentinels, startShards } from "../deployments.js";
import { DURABLE } from "../helpers.js";
import * as faults from "./faults.js";

const { killNode, stopNode, freezeNode, killAllNodes, killRedis, rollRedisBack, crashOver, switchOver, storm } = faults;
const NODE_FAULTS = [killNode, stopNode, killNode, freezeNode, killAllNodes];

function single(settings) {
  return async (t) => {
    const primary = await startRedis(t, settings);
    return { primary, config: { redis_url: primary.url } };
  };
}

const sentinels = (t) => startSentinels(t, 3);

const USUAL = { redis: single(), nodes: 3, streams: 2000, channels: 4, publishers: 4, gaps: "none", retries: true };

/** Faults that come again and again, in an order that the seed picks. */
const LASTING = {
  "nodes die": { faults: [...NODE_FAULTS, storm] },
  "nodes and a durable Redis die": { redis: single(DURABLE), faults: [killRedis, ...NODE_FAULTS] },
  "nodes die and Redis forgets": { faults: [killRedis, rollRedisBack, ...NODE_FAULTS], gaps: "in place" },
  "nodes die and Sentinel fails over": { redis: sentinels, faults: [crashOver, killNode, storm], gaps: "in place" },
  "nodes die and a shard fails over": { redis: startShards, faults: [crashOver, killNode, storm], gaps: "in place" },
  "Sentinel replaces a living primary": { redis: sentinels, faults: [switchOver], gaps: "late", sparesNodes: true },
};

/** Large faults, once each. */
const STORMS = {
  "a storm meets a Sentinel failover": {
    redis: sentinels,
    nodes: 4,
    streams: 10_000,
    channels: 5,
    publishes: 10_000,
    faults: [faults.stormAndCrashOver],
    gaps: "in place",
  },
  "a node is cut off from Sentinel": {
    redis: sentinels,
    nodes: 2,
    streams: 200,
    publishers: 32,
    publishes: 10_000,
    faults: [faults.switchOverUnheard, faults.switchOverUnheardForLong],
    gaps: "late",
    sparesNodes: false,
  },
  "streams of many channels are cut at once": { streams: 3000, channels: 20, faults: [storm], sparesRedis: true },
  "every Redis connection drops": { nodes: 4, channels: 23, faults: [faults.dropRedisConnections] },
  "a crowd returns after a burst": { nodes: 1, streams: 5000, faults: [faults.returnAfterBurst], sparesRedis: true },
};

const complete = (scenarios, common) =>
  Object.entries(scenarios).map(([name, scenario]) => [name, { ...USUAL, ...common, ...scenario }]);

export const SCENARIOS = Object.fromEntries([
  ...complete(LASTING, { lasts: true }),
  ...complete(STORMS, { sparesNodes: true }),
]);

/** It needs the binary to upgrade from. Publishers do not retry, since release 0.1 has no idempotency keys. */
export const UPGRADES = {
  "nodes are upgraded": { ...USUAL, streams: 500, retries: false, faults: [faults.upgradeNodes] },
};
