// Carried streams on a slow network, beside the same streams straight from the app, in Chromium.
import http from "node:http";
import { constants, createGzip } from "node:zlib";
import { metric, runProxy, STREAM } from "../../tests/proxy/setup.js";
import { launch } from "../../tests/support/browser.js";
import { startProxy as startCounter } from "../../tests/support/proxy.js";
import { listen, withScope } from "../../tests/support/scope.js";
import { sleep, until } from "../../tests/support/wait.js";
import { timeStreams } from "../browser/latency.js";
import { pace } from "../browser/site.js";
import { format, median } from "../figures.js";
import { startNetwork } from "./network.js";

/**
 * @typedef {object} Rig
 * @property {import("../servers.js").Scope} t
 * @property {any} tab
 * @property {string} url the app's, or the proxy's
 * @property {(path: string) => Promise<http.ServerResponse>} opened gives the app's end of a stream
 * @property {number} scale
 */

const WARM_UP_MS = 2000;
const FAST_MS = 3000;
const QUIET_EVENTS = 25;
const QUIET_PER_SECOND = 5;
const GZIP_EVENTS = 2000;
const GZIP_PER_SECOND = 1000;
const FAST_EVENT = Buffer.from(`data: ${"x".repeat(64_000)}\n\n`);

/** @type {import("../figures.js").Workload} */
export const proxyWire = {
  title: "Proxy: streams on a slow network, in Chromium",
  servers: ["tabwire", "native"],
  labels: { tabwire: "Carried", native: "Straight from the app" },
  runs: 1,
  figures: {
    fast: { label: "One stream's bytes per second, 50 ms away", format: format.bytes },
    quiet: { label: "A quiet stream's median beside three fast ones, at 1 Mbit/s", format: format.millis },
    quietWorst: { label: "Its slowest", format: format.millis },
    gzip: { label: "Wire bytes per gzipped event of 1 KB", format: format.bytes },
  },
  measure: (server, scale) =>
    withScope(async (outer) => {
      const browser = await launch(outer);
      /** @type {import("../figures.js").Sample} */
      const sample = {};
      for (const part of [oneFastStream, aQuietStream, aGzippedStream]) {
        await withScope(async (t) => {
          const tab = await browser.open("about:blank");
          Object.assign(sample, await part({ t, tab, scale, ...(await startSite(t, server === "tabwire")) }));
          await tab.close();
        });
      }
      return sample;
    }),
};

/**
 * An app whose every path but `/` is a stream.
 * @param {import("../servers.js").Scope} t
 * @param {boolean} isProxied
 */
async function startSite(t, isProxied) {
  /** @type {Map<string, http.ServerResponse>} */
  const streams = new Map();
  const server = http.createServer(({ url = "" }, response) => {
    if (url === "/") return void response.setHeader("content-type", "text/html").end('<link rel="icon" href="data:,">');
    response.writeHead(200, url === "/gzip" ? { ...STREAM, "content-encoding": "gzip" } : STREAM).flushHeaders();
    streams.set(url, response);
  });
  const app = await listen(t, server);
  const proxy = isProxied ? await runProxy(t, app) : undefined;
  /** @param {string} path */
  async function opened(path) {
    const response = await until(() => streams.get(path), `a request for ${path}`);
    if (proxy) await until(async () => (await metric(proxy, "streams")) === streams.size, `${path} to be carried`);
    return response;
  }
  return { url: proxy?.url ?? app, opened };
}

/** @param {Rig} rig */
async function oneFastStream({ t, tab, url, opened, scale }) {
  await tab.navigate(await startNetwork(t, url, { roundTripMs: 50 }));
  await tab.evaluate(count, "/fast");
  flood(await opened("/fast"));
  const progress = () => tab.evaluate(() => ({ bytes: globalThis.bytesRead, at: performance.now() }));
  await sleep(WARM_UP_MS * scale);
  const start = await progress();
  await sleep(FAST_MS * scale);
  const end = await progress();
  return { fast: ((end.bytes - start.bytes) * 1000) / (end.at - start.at) };
}

/** @param {Rig} rig */
async function aQuietStream({ t, tab, url, opened, scale }) {
  await tab.navigate(await startNetwork(t, url, { roundTripMs: 20, bitsPerSecond: 1e6 }));
  await tab.evaluate(timeStreams, ["/quiet"]);
  const quiet = await opened("/quiet");
  const fast = [];
  for (const path of ["/one", "/two", "/three"]) {
    await tab.evaluate(count, path);
    fast.push(await opened(path));
  }
  fast.forEach(flood);
  await sleep(WARM_UP_MS * scale);
  const events = Math.ceil(QUIET_EVENTS * scale);
  await pace(events, QUIET_PER_SECOND, () =>
    quiet.write(`event: bench\ndata: ${performance.timeOrigin + performance.now()}\n\n`),
  );
  await tab.until((/** @type {number} */ n) => globalThis.streams[0].delays.length === n, events);
  const delays = await tab.evaluate(() => globalThis.streams[0].delays);
  return { quiet: median(delays), quietWorst: Math.max(...delays) };
}

/** @param {Rig} rig */
async function aGzippedStream({ t, tab, url, opened, scale }) {
  const counter = await startCounter(t, url);
  await tab.navigate(counter.url);
  await tab.evaluate(count, "/gzip");
  const gzip = createGzip({ flush: constants.Z_SYNC_FLUSH });
  gzip.pipe(await opened("/gzip"));
  const events = Math.ceil(GZIP_EVENTS * scale);
  const before = counter.bytesToClients;
  await pace(events, GZIP_PER_SECOND, (index) => gzip.write(`${`data: ${index}`.padEnd(998, " price")}\n\n`));
  await tab.until((/** @type {number} */ bytes) => globalThis.bytesRead === bytes, events * 1000);
  return { gzip: (counter.bytesToClients - before) / events };
}

/**
 * Writes for as long, and as fast, as the response is read.
 * @param {http.ServerResponse} response
 */
function flood(response) {
  const fill = () => {
    while (response.write(FAST_EVENT));
  };
  response.on("drain", fill);
  fill();
}

/**
 * Runs in a tab. Starts to read a stream, and adds its bytes to `bytesRead`.
 * @param {string} path
 */
function count(path) {
  globalThis.bytesRead ??= 0;
  const sink = new WritableStream({ write: (chunk) => void (globalThis.bytesRead += chunk.length) });
  void fetch(path, { headers: { accept: "text/event-stream" } }).then(({ body }) => body?.pipeTo(sink));
}
