// Runs the load generator, which is the Rust program in src/.
import { execFile } from "node:child_process";
import path from "node:path";
import { promisify } from "node:util";
import { TARGET } from "../scripts/programs.js";
import { withScope } from "../tests/support/scope.js";

export const GENERATOR = process.env.TABWIRE_BENCH_BIN ?? path.join(TARGET, "release/tabwire-bench");
const TIMEOUT_MS = 60_000;

/** The generator derives an app's key and secret from its id. The second app is the bystander's. */
export const APPS = ["benchmark-app-1", "benchmark-app-2"].map((id) => ({
  id,
  key: `key-${id}`,
  secret: `secret-${id}`,
  api_token: `api-token-of-${id}`,
}));

/**
 * Aims the generator at nodes that speak Pusher's protocol.
 * @param {string} list the generator's cores
 * @param {{ port: number, pid: number }[]} nodes
 * @param {number[]} [others] further processes whose CPU time and memory count
 * @returns {import("./servers.js").Running}
 */
export function aim(list, nodes, others = []) {
  const pids = [...nodes.map(({ pid }) => pid), ...others].map((pid) => `--pid=${pid}`);
  const ports = nodes.map(({ port }) => `--port=${port}`);
  return { cores: list, args: ["--dialect=pusher", `--app=${APPS[0].id}`, ...ports, ...pids] };
}

/**
 * Starts a server, runs one of the generator's commands against it, and gives the generator's report.
 * @param {import("./servers.js").Server} server
 * @param {string} command
 * @param {Record<string, number | string | true>} options
 * @returns {Promise<any>}
 */
export function generate(server, command, options) {
  return withScope(async (t) => {
    const { cores, args } = await server.start(t);
    const flags = Object.entries(server.transport ? { ...options, transport: server.transport } : options).map(flag);
    const words = ["--cpu-list", cores, GENERATOR, command, ...args, ...flags];
    const { stdout } = await promisify(execFile)("taskset", words, { timeout: TIMEOUT_MS }).catch((error) => {
      throw new Error(error.killed ? `not done after ${TIMEOUT_MS / 1000} s` : error.stderr.trim() || error.message);
    });
    return JSON.parse(stdout);
  });
}

/** @param {[string, number | string | true]} option */
function flag([name, value]) {
  if (value === true) return `--${name}`;
  return `--${name}=${typeof value === "number" ? Math.ceil(value) : value}`;
}

/** @type {(cost: { serverCpu: number }, operations: number) => number} */
export const microsEach = ({ serverCpu }, operations) => (serverCpu * 1e6) / Math.ceil(operations);
