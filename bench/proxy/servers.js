// The reverse proxies that are compared, each on one core, and what they use.
import { readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { program } from "../../scripts/programs.js";
import { startTabwireProxy } from "../../tests/support/bridge.js";
import { ask } from "../../tests/support/http.js";
import { startNginx } from "../../tests/support/nginx.js";
import { Child } from "../../tests/support/process.js";
import { freePort, tempDir } from "../../tests/support/scope.js";
import { cores } from "../machine.js";

/** @typedef {import("../servers.js").Scope} Scope */
/** @typedef {{ url: string, pid: number }} Running */

export const LABELS = { nginx: "nginx", "nginx-fast": "nginx at gzip level 1", haproxy: "HAProxy" };
/** At this level, nginx's page is about as large as the proxy's. */
const GZIP_LEVEL = 4;

/** @param {Scope} t */
export async function startApp(t) {
  const port = await freePort();
  const command = [process.execPath, fileURLToPath(new URL("app.js", import.meta.url)), String(port)];
  await new Child(t, "taskset", ["--cpu-list", cores().generator, ...command]).printed(/listening/);
  return `http://127.0.0.1:${port}`;
}

/**
 * @param {Scope} t
 * @param {string} server
 * @param {string} app
 * @param {{ addsTag?: boolean, hasStreams?: boolean }} [options] whether nginx rewrites pages, and HAProxy sends at once
 * @returns {Promise<Running>}
 */
export function startReverseProxy(t, server, app, { addsTag = false, hasStreams = false } = {}) {
  if (server === "tabwire") return startTabwireProxy(t, app, { prefix: ["taskset", "--cpu-list", cores().server] });
  if (server === "haproxy") return haproxy(t, app, hasStreams);
  return nginx(t, app, addsTag ? addingTag(server === "nginx-fast" ? 1 : GZIP_LEVEL) : "");
}

/**
 * `sub_filter` cannot read a compressed page, so nginx asks the app for a plain one.
 * @param {number} level
 */
function addingTag(level) {
  return `proxy_set_header Accept-Encoding "";
    sub_filter '<head>' '<head><script src="/_tabwire/tabwire.js"></script>';
    gzip on;
    gzip_comp_level ${level};`;
}

/**
 * One worker, which keeps its connections to the app, sets the headers that the proxy sets, and writes no files.
 * @param {Scope} t
 * @param {string} app
 * @param {string} directives
 */
async function nginx(t, app, directives) {
  const site = `location / {
    proxy_pass http://app;
    proxy_http_version 1.1;
    proxy_max_temp_file_size 0;
    proxy_set_header Connection "";
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    proxy_set_header X-Forwarded-Host $http_host;
    proxy_set_header X-Forwarded-Proto $scheme;
    ${directives}
  }`;
  const http = `upstream app { server ${new URL(app).host}; keepalive 64; }`;
  const main = `worker_cpu_affinity ${(1n << BigInt(cores().server)).toString(2)};`;
  const { url, logs } = await startNginx(t, site, { http, main, connections: 16_384 });
  return { url, pid: Number(/start worker process (\d+)/.exec(logs)?.[1]) };
}

/**
 * One thread, set up like nginx's worker.
 * @param {Scope} t
 * @param {string} app
 * @param {boolean} hasStreams
 */
async function haproxy(t, app, hasStreams) {
  const url = `http://127.0.0.1:${await freePort()}`;
  const config = `global
  nbthread 1
  maxconn 6000
listen site
  mode http
  bind ${new URL(url).host}
  timeout connect 10s
  timeout client 1h
  timeout server 1h
  option forwardfor
  ${hasStreams ? "option http-no-delay" : ""}
  http-request set-header X-Forwarded-Host %[req.hdr(host)]
  http-request set-header X-Forwarded-Proto http
  server app ${new URL(app).host}
`;
  const configFile = path.join(await tempDir(t), "haproxy.cfg");
  await writeFile(configFile, config);
  const child = new Child(t, "taskset", ["--cpu-list", cores().server, program("haproxy"), "-db", "-f", configFile]);
  await child.ready(() => ask(url));
  return { url, pid: child.pid };
}

/**
 * User and kernel time, with that of threads that have ended. Linux gives it in hundredths of a second.
 * @param {number} pid
 */
export function cpuMicros(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return (Number(fields[11]) + Number(fields[12])) * 10_000;
}

/** @param {number} pid */
export function memoryBytes(pid) {
  return 1024 * Number(/^Pss:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1]);
}

export function openFileLimit() {
  return Number(/^Max open files\s+(\d+)/m.exec(readFileSync("/proc/self/limits", "utf8"))?.[1]);
}
