// The servers that the load generator is pointed at. Each measurement starts its own, with empty storage.
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { promisify } from "node:util";
import { findProgram } from "../scripts/programs.js";
import { run } from "../scripts/run.js";
import { APP, startBridge } from "../tests/support/bridge.js";
import { startNginx } from "../tests/support/nginx.js";
import { startRedis } from "../tests/support/redis.js";
import { freePort } from "../tests/support/scope.js";
import { until } from "../tests/support/wait.js";
import { cores } from "./machine.js";

/** @typedef {{ after: (hook: () => unknown) => void }} Scope */
/** @typedef {{ cores: string, args: string[] }} Running where the generator runs, and the arguments that aim it */

const NCHAN_PACKAGE = "libnginx-mod-nchan";
const NCHAN_MODULE = process.env.NCHAN_MODULE ?? "/usr/lib/nginx/modules/ngx_nchan_module.so";

/** @type {Record<string, { label: string, start: (t: Scope) => Promise<Running> }>} */
export const SERVERS = {
  tabwire: { label: "Tabwire", start: (t) => bridges(t, { pinned: true }) },
  nchan: { label: "Nchan", start: nchan },
  unpinned: { label: "Tabwire, both cores", start: (t) => bridges(t, {}) },
  "redis-1": { label: "Tabwire, one node on Redis", start: (t) => bridges(t, { redis: true }) },
  "redis-2": { label: "Tabwire, two nodes on Redis", start: (t) => bridges(t, { redis: true, nodes: 2 }) },
};

/** Installs Nchan where that takes no password. Elsewhere its measurements fail, and say what to install. */
export async function installNchan() {
  if (existsSync(NCHAN_MODULE) || process.getuid?.() !== 0 || !findProgram("apt-get")) return;
  const env = { DEBIAN_FRONTEND: "noninteractive" };
  await run(["apt-get", "-qq", "update"], { env });
  await run(["apt-get", "-qq", "install", "--no-install-recommends", NCHAN_PACKAGE], { env });
}

/**
 * @param {Scope} t
 * @param {{ pinned?: boolean, redis?: boolean, nodes?: number }} options
 * @returns {Promise<Running>}
 */
async function bridges(t, { pinned = false, redis = false, nodes = 1 }) {
  const { server, generator, both } = cores();
  const args = ["--dialect=tabwire", `--app-id=${APP.id}`, `--app-key=${APP.key}`, `--token=${APP.api_token}`];
  const store = redis ? await startRedis(t) : undefined;
  if (store) {
    await pin(store.pid, both);
    args.push(`--pid=${store.pid}`);
  }
  for (let node = 0; node < nodes; node++) {
    const prefix = ["taskset", "--cpu-list", pinned ? server : both];
    const bridge = await startBridge(t, store ? { redis_url: store.url } : {}, { prefix });
    await until(async () => (await fetch(`${bridge.url}/readyz`)).ok, "the bridge to be ready");
    args.push(`--port=${bridge.port}`, `--pid=${bridge.pid}`);
  }
  return { cores: pinned ? generator : both, args };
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
 * @param {number} pid
 * @param {string} list
 */
async function pin(pid, list) {
  await promisify(execFile)("taskset", ["--all-tasks", "--pid", "--cpu-list", list, String(pid)]);
}
