// The two reverse proxies that are compared, each on one core, and what they use.
import { readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { startTabwireProxy } from "../../tests/support/bridge.js";
import { startNginx } from "../../tests/support/nginx.js";
import { Child } from "../../tests/support/process.js";
import { freePort } from "../../tests/support/scope.js";
import { cores } from "../machine.js";

/** @typedef {import("../servers.js").Scope} Scope */
/** @typedef {{ url: string, pid: number }} Running */

/** @param {Scope} t */
export async function startApp(t) {
  const port = await freePort();
  const command = [process.execPath, fileURLToPath(new URL("app.js", import.meta.url)), String(port)];
  await new Child(t, "taskset", ["--cpu-list", cores().generator, ...command]).printed(/listening/);
  return `http://127.0.0.1:${port}`;
}

/**
 * nginx has one worker, keeps its connections to the app, and sets the headers that the proxy sets.
 * @param {Scope} t
 * @param {string} server
 * @param {string} app
 * @returns {Promise<Running>}
 */
export async function startReverseProxy(t, server, app) {
  if (server === "tabwire") return startTabwireProxy(t, app, { prefix: ["taskset", "--cpu-list", cores().server] });
  const site = `location / {
    proxy_pass http://app;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    proxy_set_header X-Forwarded-Host $http_host;
    proxy_set_header X-Forwarded-Proto $scheme;
  }`;
  const http = `upstream app { server ${new URL(app).host}; keepalive 64; }`;
  const main = `worker_cpu_affinity ${(1n << BigInt(cores().server)).toString(2)};`;
  const nginx = await startNginx(t, site, { http, main, connections: 16_384 });
  return { url: nginx.url, pid: Number(/start worker process (\d+)/.exec(nginx.logs)?.[1]) };
}

/** @param {number} pid */
export function cpuMicros(pid) {
  const ofThread = (/** @type {string} */ id) => parseInt(readFileSync(`/proc/${pid}/task/${id}/schedstat`, "utf8"));
  return readdirSync(`/proc/${pid}/task`).reduce((total, id) => total + ofThread(id) / 1000, 0);
}

/** @param {number} pid */
export function memoryBytes(pid) {
  return 1024 * Number(/^Pss:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1]);
}

export function openFileLimit() {
  return Number(/^Max open files\s+(\d+)/m.exec(readFileSync("/proc/self/limits", "utf8"))?.[1]);
}
