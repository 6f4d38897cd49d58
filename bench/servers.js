// The servers that the load generator is pointed at. Each measurement starts its own, with empty storage.
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import http from "node:http";
import { promisify } from "node:util";
import { findProgram } from "../scripts/programs.js";
import { run } from "../scripts/run.js";
import { startBridge } from "../tests/support/bridge.js";
import { startNginx } from "../tests/support/nginx.js";
import { Child } from "../tests/support/process.js";
import { startRedis } from "../tests/support/redis.js";
import { freePort, listen, tempDir } from "../tests/support/scope.js";
import { until } from "../tests/support/wait.js";
import { GENERATOR } from "./generator.js";
import { cores } from "./machine.js";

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

const NCHAN_PACKAGE = "libnginx-mod-nchan";
const NCHAN_MODULE = process.env.NCHAN_MODULE ?? "/usr/lib/nginx/modules/ngx_nchan_module.so";
const REDIS_ROUND_TRIP_MICROS = 1000;

/** The generator derives an app's key and secret from its id. The second app is the bystander's. */
export const APPS = ["benchmark-app-1", "benchmark-app-2"].map((id) => ({
  id,
  key: `key-${id}`,
  secret: `secret-${id}`,
  api_token: `api-token-of-${id}`,
}));

/** @type {Record<string, Server>} */
export const SERVERS = {
  tabwire: { label: "Tabwire", start: (t) => onOneCore(t) },
  nchan: { label: "Nchan", start: nchan },
  sockudo: { label: "Sockudo, WebSocket", start: sockudo, transport: "websocket", variable: "SOCKUDO_BIN" },
  webhook: { label: "Tabwire, with a webhook", start: withWebhook },
  threads: { label: "Tabwire, two threads", start: (t) => onOneCore(t, { env: { TOKIO_WORKER_THREADS: "2" } }) },
  unpinned: { label: "Tabwire, both cores", start: async (t) => aim(cores().both, [await bridge(t, cores().both)]) },
  relay: { label: "Tabwire as a relay", start: relay },
  "redis-1": { label: "Tabwire, one node on Redis", start: (t) => onRedis(t, 1) },
  "redis-2": { label: "Tabwire, two nodes on Redis", start: (t) => onRedis(t, 2) },
  "redis-far": { label: "Tabwire, Redis 1 ms away", start: (t) => onDistantRedis(t) },
  "baseline-far": {
    label: "Tabwire 0.1.0, Redis 1 ms away",
    start: (t) => onDistantRedis(t, process.env.TABWIRE_BASELINE_BIN),
    variable: "TABWIRE_BASELINE_BIN",
  },
};

/** Installs Nchan where that takes no password. Elsewhere its measurements fail, and say what to install. */
export async function installNchan() {
  if (existsSync(NCHAN_MODULE) || process.getuid?.() !== 0 || !findProgram("apt-get")) return;
  const env = { DEBIAN_FRONTEND: "noninteractive" };
  await run(["apt-get", "-qq", "update"], { env });
  await run(["apt-get", "-qq", "install", "--no-install-recommends", NCHAN_PACKAGE], { env });
}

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

/**
 * @param {string} list the generator's cores
 * @param {{ port: number, pid: number }[]} nodes
 * @param {number[]} [others] further processes whose CPU time and memory count
 * @returns {Running}
 */
function aim(list, nodes, others = []) {
  const pids = [...nodes.map(({ pid }) => pid), ...others].map((pid) => `--pid=${pid}`);
  const ports = nodes.map(({ port }) => `--port=${port}`);
  return { cores: list, args: ["--dialect=pusher", `--app=${APPS[0].id}`, ...ports, ...pids] };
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

/**
 * @param {Scope} t
 * @param {string} [binary]
 */
async function onDistantRedis(t, binary) {
  const { both } = cores();
  const redis = await startRedis(t);
  const delay = new Child(t, GENERATOR, ["delay", `--to=${redis.port}`, `--micros=${REDIS_ROUND_TRIP_MICROS}`]);
  const [, port] = await delay.printed(/listening on (\d+)/);
  await Promise.all([pin(redis.pid, both), pin(delay.pid, both)]);
  return aim(both, [await bridge(t, both, { redis_url: `redis://127.0.0.1:${port}` }, { binary })], [redis.pid]);
}

/**
 * One worker, untuned but for its connection limits and a history like the bridge's.
 * @param {Scope} t
 * @returns {Promise<Running>}
 */
async function nchan(t) {
  if (!existsSync(NCHAN_MODULE)) throw new Error(`install ${NCHAN_PACKAGE}, or name the module in NCHAN_MODULE`);
  const port = await freePort();
  const site = `
    listen 127.0.0.1:${port} backlog=4096;
    nchan_message_buffer_length 1000;
    nchan_message_timeout 600s;
    location ~ ^/sub/(\\w+)$ { nchan_subscriber; nchan_channel_id $1; }
    location ~ ^/pub/(\\w+)$ { nchan_publisher; nchan_channel_id $1; }`;
  const nginx = await startNginx(t, site, { main: `load_module ${NCHAN_MODULE};`, connections: 16_384 });
  const worker = Number(/start worker process (\d+)/.exec(nginx.logs)?.[1]);
  await pin(worker, cores().server);
  // The worker allocates its connection table as it starts, which must not count as its subscribers' memory.
  await (await fetch(`http://127.0.0.1:${port}/pub/ready`)).arrayBuffer();
  return { cores: cores().generator, args: ["--dialect=nchan", `--port=${port}`, `--pid=${worker}`] };
}

/**
 * Its defaults, which keep no history, but with no rate limit, metrics or telemetry, and with room for the load.
 * @param {Scope} t
 */
async function sockudo(t) {
  const [{ id, key, secret }, port] = [APPS[0], await freePort()];
  const env = {
    HOST: "127.0.0.1",
    PORT: String(port),
    RUST_LOG: "warn",
    METRICS_ENABLED: "false",
    RATE_LIMITER_ENABLED: "false",
    SOCKUDO_OTEL_ENABLED: "false",
    ADAPTER_DRIVER: "local",
    CACHE_DRIVER: "memory",
    QUEUE_DRIVER: "memory",
    RATE_LIMITER_DRIVER: "memory",
    SOCKUDO_DEFAULT_APP_ID: id,
    SOCKUDO_DEFAULT_APP_KEY: key,
    SOCKUDO_DEFAULT_APP_SECRET: secret,
    SOCKUDO_DEFAULT_APP_MAX_CONNECTIONS: "50000",
    SOCKUDO_DEFAULT_APP_MAX_BACKEND_EVENTS_PER_SECOND: "1000000",
  };
  const command = ["--cpu-list", cores().server, String(process.env.SOCKUDO_BIN)];
  const child = new Child(t, "taskset", command, { env, cwd: await tempDir(t) });
  await child.ready(async () => (await fetch(`http://127.0.0.1:${port}/up/${id}`)).ok);
  return aim(cores().generator, [{ port, pid: child.pid }]);
}

/**
 * @param {number} pid
 * @param {string} list
 */
async function pin(pid, list) {
  await promisify(execFile)("taskset", ["--all-tasks", "--pid", "--cpu-list", list, String(pid)]);
}
