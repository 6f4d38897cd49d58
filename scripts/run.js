// Runs other programs from the project's root, with its tools on PATH.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { PATH, ROOT } from "./programs.js";

/** @typedef {Record<string, string | undefined>} Env */

const WORDS_SHOWN = 12;

/** A failure whose message is all that the user needs. */
export class Failure extends Error {}

/**
 * Runs a command to its end, and throws unless it succeeds.
 * @param {string[]} command
 * @param {{ env?: Env, held?: boolean, quiet?: boolean }} [options] `held` keeps the output back until the command ends, so that
 *   commands that run at once do not mix their lines; `quiet` shows it only after a failure
 */
export async function run([name, ...args], { env = {}, quiet = false, held = quiet } = {}) {
  const child = spawn(name, args, {
    cwd: ROOT,
    env: { ...process.env, PATH, ...env },
    stdio: held ? ["ignore", "pipe", "pipe"] : "inherit",
  });
  /** @type {Buffer[]} */
  const chunks = [];
  for (const stream of [child.stdout, child.stderr]) stream?.on("data", (chunk) => chunks.push(chunk));
  const forward = () => child.kill("SIGTERM");
  process.on("SIGTERM", forward);
  try {
    const [code, signal] = await once(child, "close").catch((error) => {
      throw new Failure(`Cannot run ${name}: ${error.message}`);
    });
    if (!quiet || code !== 0) process.stdout.write(Buffer.concat(chunks));
    if (code !== 0) throw new Failure(`\`${abridge([name, ...args])}\` ended with ${signal ?? `status ${code}`}`);
  } finally {
    process.off("SIGTERM", forward);
  }
}

/**
 * A long list of files would push the cause of a failure off the screen.
 * @param {string[]} command
 */
function abridge(command) {
  return (command.length > WORDS_SHOWN ? [...command.slice(0, WORDS_SHOWN), "…"] : command).join(" ");
}

/**
 * What a command prints, or nothing if it is missing or fails.
 * @param {string[]} command
 */
export function ask([name, ...args]) {
  const { status, stdout } = spawnSync(name, args, { cwd: ROOT, env: { ...process.env, PATH }, encoding: "utf8" });
  return status === 0 ? stdout.trim() : undefined;
}

/**
 * Prints an error, a `Failure` with no stack trace, and makes this process fail when it ends.
 * @param {unknown} error
 */
export function report(error) {
  console.error(error instanceof Failure ? `\n${error.message}` : error);
  process.exitCode = 1;
}

/**
 * Runs a script's body, and reports what it throws.
 * @param {() => Promise<unknown>} body
 */
export function main(body) {
  return body().catch(report);
}
