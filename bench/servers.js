// The servers that the load generator is pointed at. Each measurement starts its own, with empty storage.
import http from "node:http";
import { startBridge } from "../tests/support/bridge.js";
import { Child } from "../tests/support/process.js";
import { startRedis } from "../tests/support/redis.js";
import { listen } from "../tests/support/scope.js";
import { until } from "../tests/support/wait.js";
import { aim, APPS, GENERATOR } from "./generator.js";
import { cores, pin } from "./machine.js";
import { nchan, pushpin, sockudo } from "./peers.js";

/** @typedef {{ after: (hook: () => unknown) => void }} Scope */

/**
 * @typedef {object} Running
 * @property {string} cores where the generator runs
 * @property {string[]} args the arguments that aim the generator at the server
 */

/**
 * @typedef {object} Server
 * @property {string} label
 * @property {(t: Scope) => Promise<Running>} start
 * @property {string} [transport] the only one that it has
 * @property {string} [variable] the environment variable that names its program. Without that it is left out
 */

export const REDIS_ROUND_TRIP_MS = 5;

/** @type {Record<string, Server>} */
export const SERVERS = {
  tabwire: { label: "Tabwire", start: (t) => onOneCore(t) },
  nchan: { label: "Nchan", start: nchan },
  pushpin: { label: "Pushpin", start: pushpin, transport: "sse" },
  sockudo: { label: "Sockudo, WebSocket", start: sockudo, transport: "websocket", variable: "SOCKUDO_BIN" },
  webhook: { label: "Tabwire, with a webhook", start: withWebhook },
  threads: { label: "Tabwire, two threads", start: (t) => onOneCore(t, { env: { TOKIO_WORKER_THREADS: "2" } }) },
  unpinned: { label: "Tabwire, both cores", start: async (t) => aim(cores().both, [await bridge(t, cores().both)]) },
  relay: { label: "Tabwire as a relay", start: relay },
  "redis-1": { label: "Tabwire, one node on Redis", start: (t) => onRedis(t, 1) },
  "redis-2": { label: "Tabwire, two nodes on Redis", start: (t) => onRedis(t, 2) },
  "redis-far": { label: `Tabwire, Redis ${REDIS_ROUND_TRIP_MS} ms away`, start: onDistantRedis },
};

/**
 * A ready bridge on a list of cores.
 * @param {Scope} t
 * @param {string} list
 * @param {object} [config]
 * @param {object} [options] those of `startBridge`
 */
async function bridge(t, list, config = {}, options = {}) {
  const node = await startBridge(t, { apps: APPS, ...config }, { prefix: ["taskset", "--cpu-list", list], ...options });
  await until(async () => (await fetch(`${node.url}/readyz`)).ok, "the bridge to be ready");
  return node;
}

/** @type {(t: Scope, options?: object) => Promise<Running>} */
const onOneCore = async (t, options) => aim(cores().generator, [await bridge(t, cores().server, {}, options)]);

/**
 * The endpoint never answers, so the CPU time is that of storing webhooks and not of delivering them.
 * @param {Scope} t
 */
async function withWebhook(t) {
  const node = await bridge(t, cores().server, { webhooks: { allow_private_targets: true } });
  const url = await listen(t, http.createServer());
  await node.call("POST", "webhooks", { url, format: "envelope", events: ["bench"] });
  return aim(cores().generator, [node]);
}

/**
 * A second bridge is the upstream. It runs beside the generator, and is not counted.
 * @param {Scope} t
 */
async function relay(t) {
  const { server, generator } = cores();
  const { url } = await bridge(t, generator, { limits: { channels_per_stream: 10_000, posts_per_second: 1_000_000 } });
  const upstream = { url: url.replace(/^http/, "ws"), api_url: url };
  return aim(generator, [await bridge(t, server, { apps: [{ ...APPS[0], upstream }] })]);
}

/**
 * @param {Scope} t
 * @param {number} count
 */
async function onRedis(t, count) {
  const { both } = cores();
  const redis = await startRedis(t);
  await pin(redis.pid, both);
  const nodes = await Promise.all(Array.from({ length: count }, () => bridge(t, both, { redis_url: redis.url })));
  return aim(both, nodes, [redis.pid]);
}

/** @param {Scope} t */
async function onDistantRedis(t) {
  const { both } = cores();
  const redis = await startRedis(t);
  const delay = new Child(t, GENERATOR, ["delay", `--to=${redis.port}`, `--micros=${REDIS_ROUND_TRIP_MS * 1000}`]);
  const [, port] = await delay.printed(/listening on (\d+)/);
  await Promise.all([pin(redis.pid, both), pin(delay.pid, both)]);
  return aim(both, [await bridge(t, both, { redis_url: `redis://127.0.0.1:${port}` })], [redis.pid]);
}
