// The servers that the bridge is compared with, each on one core.
import { existsSync, readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import path from "node:path";
import { findProgram } from "../scripts/programs.js";
import { run } from "../scripts/run.js";
import { startNginx } from "../tests/support/nginx.js";
import { Child } from "../tests/support/process.js";
import { defer, freePort, tempDir } from "../tests/support/scope.js";
import { sleep } from "../tests/support/wait.js";
import { aim, APPS } from "./generator.js";
import { cores, pin } from "./machine.js";

/** @typedef {import("./servers.js").Scope} Scope */
/** @typedef {import("./servers.js").Running} Running */

const NCHAN_PACKAGE = "libnginx-mod-nchan";
const NCHAN_MODULE = process.env.NCHAN_MODULE ?? "/usr/lib/nginx/modules/ngx_nchan_module.so";

/**
 * Installs the peers among `servers` where that takes no password. Elsewhere they fail, and say what to install.
 * @param {string[]} servers
 */
export async function installPeers(servers) {
  const missing = [];
  if (servers.includes("nchan") && !existsSync(NCHAN_MODULE)) missing.push(NCHAN_PACKAGE);
  if (servers.includes("pushpin") && !findProgram("pushpin")) missing.push("pushpin");
  if (missing.length === 0 || process.getuid?.() !== 0 || !findProgram("apt-get")) return;
  const env = { DEBIAN_FRONTEND: "noninteractive" };
  await run(["apt-get", "-qq", "update"], { env });
  await run(["apt-get", "-qq", "install", "--no-install-recommends", ...missing], { env });
}

/**
 * One worker, untuned but for its connection limits and a history like the bridge's.
 * @param {Scope} t
 * @returns {Promise<Running>}
 */
export async function nchan(t) {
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
 * Its three processes, with no rate limit and no check for updates. Its built-in test route stands in for the app that
 * would accept each subscriber.
 * @param {Scope} t
 * @returns {Promise<Running>}
 */
export async function pushpin(t) {
  if (!findProgram("pushpin")) throw new Error("install pushpin");
  const folder = await tempDir(t);
  const port = await freePort();
  const publishPort = await freePort();
  const config = `[global]
include={libdir}/internal.conf
rundir=${folder}

[runner]
services=condure,pushpin-proxy,pushpin-handler
http_port=127.0.0.1:${port}
client_maxconn=16384
logdir=${folder}
log_level=1

[proxy]
routesfile=routes
updates_check=off
zurl_out_specs=ipc://{rundir}/zurl-in
zurl_out_stream_specs=ipc://{rundir}/zurl-in-stream
zurl_in_specs=ipc://{rundir}/zurl-out

[handler]
push_in_http_addr=127.0.0.1
push_in_http_port=${publishPort}
`;
  const configFile = path.join(folder, "pushpin.conf");
  await writeFile(configFile, config);
  await writeFile(path.join(folder, "routes"), "* test\n");
  const runner = new Child(t, "taskset", ["--cpu-list", cores().server, "pushpin", `--config=${configFile}`]);
  // Its processes leave the runner's group, so only the runner can end them.
  defer(t, () => runner.stop());
  await runner.ready(async () => (await fetch(`http://127.0.0.1:${port}/`, { signal: AbortSignal.timeout(1000) })).ok);
  // Nothing shows when its processes have all found each other. Until then it drops subscribers.
  await sleep(1000);
  const children = readFileSync(`/proc/${runner.pid}/task/${runner.pid}/children`, "utf8").trim().split(" ");
  const args = ["--dialect=pushpin", `--port=${port}`, `--publish-port=${publishPort}`];
  return { cores: cores().generator, args: [...args, ...children.map((pid) => `--pid=${pid}`)] };
}

/**
 * Its defaults, which keep no history, but with no rate limit, metrics or telemetry, and with room for the load.
 * @param {Scope} t
 */
export async function sockudo(t) {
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
