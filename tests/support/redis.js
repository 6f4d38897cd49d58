import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { program } from "../../scripts/programs.js";
import { Child } from "./process.js";
import { freePort, tempDir } from "./scope.js";

/**
 * Runs a Redis of its own until the scope `t` ends. It stores nothing unless `settings` say so.
 *
 *     const redis = await startRedis(t, { appendonly: "yes", appendfsync: "always" });
 */
export async function startRedis(t, settings = {}) {
  const dir = await tempDir(t);
  const port = await freePort();
  const flags = ([name, value]) => [`--${name}`, ...[value].flat().map(String)];
  let child;
  const redis = {
    url: `redis://127.0.0.1:${port}`,
    port,
    folder: dir,
    get pid() {
      return child.pid;
    },
    /** Starts a stopped server on the same port and folder, with `changes` to its settings for this run. */
    async start(changes = {}) {
      const all = { bind: "127.0.0.1", port, dir, save: "", ...settings, ...changes };
      child = new Child(t, program("redis-server"), Object.entries(all).flatMap(flags));
      await child.printed(/Ready to accept connections/);
    },
    stop: () => child.stop(),
    kill: () => child.kill(),
    signal: (signal) => child.signal(signal),
    async restart() {
      await redis.stop();
      await redis.start();
    },
    /** Runs one command and gives redis-cli's output. */
    command: (...words) => redisCli(port, ...words),
  };
  await redis.start();
  return redis;
}

/** Runs one command on the Redis or Sentinel at `port`, and gives redis-cli's output. */
export async function redisCli(port, ...words) {
  const { stdout } = await promisify(execFile)(program("redis-cli"), ["-p", port, ...words].map(String));
  return stdout.trimEnd();
}
