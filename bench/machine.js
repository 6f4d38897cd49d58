// The machine that the figures come from.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import os from "node:os";
import { promisify } from "node:util";
import { findProgram } from "../scripts/programs.js";
import { ask, Failure } from "../scripts/run.js";

/** The first two cores that this process may use: one for the server and one for the generator. */
export function cores() {
  if (process.platform !== "linux") throw new Failure("The benchmarks need Linux, for its process accounting.");
  const list = /^Cpus_allowed_list:\s*(\S+)/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1] ?? "";
  const [server, generator] = list.split(",").flatMap((range) => {
    const [first, last = first] = range.split("-").map(Number);
    return last > first ? [first, first + 1] : [first];
  });
  if (generator === undefined) throw new Failure("The benchmarks need two cores.");
  return { server: String(server), generator: String(generator), both: `${server},${generator}` };
}

/**
 * Moves a running process to a list of cores.
 * @param {number} pid
 * @param {string} list
 */
export async function pin(pid, list) {
  await promisify(execFile)("taskset", ["--all-tasks", "--pid", "--cpu-list", list, String(pid)]);
}

/** A name for the file of this machine's results. */
export function machineName() {
  const words = `${os.cpus()[0].model} ${os.availableParallelism()} cores linux ${os.release()}`;
  return words
    .toLowerCase()
    .match(/[a-z\d.]+/g)
    ?.join("-");
}

export function describeMachine() {
  const memory = `${Math.round(os.totalmem() / 2 ** 30)} GiB`;
  const versions = [
    ["Linux", os.release()],
    ["nginx", ask(["sh", "-c", "nginx -v 2>&1"])],
    ["Nchan", ask(["dpkg-query", "--show", "--showformat=${Version}", "libnginx-mod-nchan"])],
    ["Pushpin", ask(["pushpin", "--version"])],
    ["HAProxy", ask(["haproxy", "-v"])],
    ["Sockudo", process.env.SOCKUDO_BIN && ask([process.env.SOCKUDO_BIN, "--version"])],
    ["Redis", ask(["redis-server", "--version"])],
    ["Chromium", ask([findProgram("chromium") ?? "chromium", "--version"])],
    ["Firefox", ask([findProgram("firefox") ?? "firefox", "--version"])],
    ["WebKitGTK", ask(["dpkg-query", "--show", "--showformat=${Version}", "libwebkit2gtk-4.1-0"])],
  ].flatMap(([name, text]) => /\d+(?:\.\d+)+/.exec(text ?? "")?.map((version) => `${name} ${version}`) ?? []);
  return [`${os.availableParallelism()} cores of ${os.cpus()[0].model.trim()}`, memory, ...versions].join(", ");
}
