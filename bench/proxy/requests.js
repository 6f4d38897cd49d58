// What ordinary requests cost a proxy, under `wrk`.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { gunzipSync } from "node:zlib";
import { program } from "../../scripts/programs.js";
import { ask } from "../../tests/support/http.js";
import { withScope } from "../../tests/support/scope.js";
import { format } from "../figures.js";
import { cores } from "../machine.js";
import { FETCH, NAVIGATION } from "./headers.js";
import { cpuMicros, LABELS, startApp, startReverseProxy } from "./servers.js";

/** @typedef {import("../figures.js").Workload} Workload */

const CONNECTIONS = 16;
const SECONDS = 2;

/** @type {Workload} */
export const proxyRequests = {
  title: "Proxy: ordinary GETs on 16 connections",
  servers: ["tabwire", "nginx", "haproxy"],
  labels: LABELS,
  figures: {
    small: { label: "CPU per GET of 1 KB", format: format.micros },
    large: { label: "Of 500 KB", format: format.micros },
  },
  measure: (server, scale) =>
    withScope(async (t) => {
      const { url, pid } = await startReverseProxy(t, server, await startApp(t));
      return {
        small: await cpuEach(pid, `${url}/small`, FETCH, scale),
        large: await cpuEach(pid, `${url}/large`, FETCH, scale),
      };
    }),
};

/** @type {Workload} */
export const proxyPages = {
  title: "Proxy: a page of 50 KB that gets the tag and leaves gzipped, on 16 connections",
  servers: ["tabwire", "nginx", "nginx-fast"],
  labels: LABELS,
  figures: {
    cpu: { label: "CPU per page", format: format.micros },
    bytes: { label: "Size on the wire", format: format.bytes },
  },
  measure: (server, scale) =>
    withScope(async (t) => {
      const { url, pid } = await startReverseProxy(t, server, await startApp(t), { addsTag: true });
      const { body } = await ask(`${url}/page`, { headers: NAVIGATION });
      if (!gunzipSync(body).includes("/_tabwire/tabwire.js")) throw new Error("the page got no tag");
      return { cpu: await cpuEach(pid, `${url}/page`, NAVIGATION, scale), bytes: body.length };
    }),
};

/**
 * The microseconds of CPU time that a process spends on each request.
 * @param {number} pid
 * @param {string} url
 * @param {Record<string, string>} headers
 * @param {number} scale
 */
async function cpuEach(pid, url, headers, scale) {
  const lines = Object.entries(headers).map(([name, value]) => `--header=${name}: ${value}`);
  const load = ["--threads=1", `--connections=${CONNECTIONS}`, `--duration=${Math.ceil(SECONDS * scale)}s`];
  const before = cpuMicros(pid);
  const words = ["--cpu-list", cores().generator, program("wrk"), ...load, ...lines, url];
  const { stdout } = await promisify(execFile)("taskset", words);
  const failures = /(Socket errors|Non-2xx).*/.exec(stdout);
  if (failures) throw new Error(failures[0]);
  return (cpuMicros(pid) - before) / Number(/(\d+) requests in/.exec(stdout)?.[1]);
}
