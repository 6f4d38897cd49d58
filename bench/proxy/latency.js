// The time that the proxy and its script add in a browser: to an event, to an ordinary request, and to a first visit.
import http from "node:http";
import { metric, runProxy, STREAM } from "../../tests/proxy/setup.js";
import { launch } from "../../tests/support/browser.js";
import { listen, withScope } from "../../tests/support/scope.js";
import { until } from "../../tests/support/wait.js";
import { timeStreams } from "../browser/latency.js";
import { EVENT_BYTES, pace, startBroadcast } from "../browser/site.js";
import { timeRequests } from "../browser/toll.js";
import { format, median } from "../figures.js";
import { startNetwork } from "./network.js";

/** @typedef {import("../servers.js").Scope} Scope */
/** @typedef {{ t: Scope, tab: any, app: Awaited<ReturnType<typeof startSite>>, proxy: any, scale: number }} Rig */

export const ENGINES = { chromium: "Chromium", firefox: "Firefox", webkit: "WebKitGTK" };
export const ROUND_TRIP_MS = 50;
const EVENTS = 150;
const PER_SECOND = 60;
const FETCH_ROUNDS = 7;
const FRAME_ROUNDS = 40;
const FETCHES = 40;
const VISITS = 5;
/** By then the stream's ticket has left, so the event must wait for the link. */
const LATER_MS = 20;

const BLANK = '<!doctype html><link rel="icon" href="data:,">';
const EAGER = 'times = {}; new EventSource("/stream").onmessage = ({ data }) => (times[data] ??= performance.now())';
/** @type {Record<string, string>} */
const BODIES = {
  "/eager": `<script>${EAGER}</script>`,
  "/frames": '<iframe src="/"></iframe><iframe src="/untouched"></iframe>',
};

/** @type {import("../figures.js").Workload} */
export const proxyLatency = {
  title: "Proxy: median time in a browser, straight from the app and as added by the proxy",
  servers: Object.keys(ENGINES),
  labels: ENGINES,
  runs: 1,
  figures: {
    nativeEvent: { label: "An event", format: format.millis },
    event: { label: "Added", format: format.millis },
    nativeFetch: { label: "A `fetch`", format: format.millis },
    fetch: { label: "Added", format: format.millis },
    script: { label: "Of that, by the script", format: format.millis },
    nativeVisit: { label: `A first visit's first event, ${ROUND_TRIP_MS} ms away`, format: format.millis },
    visit: { label: "Added", format: format.millis },
    later: { label: `Added to an event ${LATER_MS} ms later`, format: format.millis },
  },
  measure: (engine, scale) =>
    withScope(async (t) => {
      const app = await startSite(t);
      const proxy = await runProxy(t, app.url);
      const tab = await (await launch(t, engine)).open(proxy.url);
      const rig = { t, tab, app, proxy, scale };
      const figures = {};
      for (const time of [timeEvents, timeFetches, timeScript, timeFirstVisits])
        Object.assign(figures, await time(rig));
      return figures;
    }),
};

/**
 * `/untouched` is a page that gets no tag.
 * @param {Scope} t
 */
async function startSite(t) {
  /** @type {http.ServerResponse[]} */
  const readers = [];
  const server = http.createServer(({ url }, response) => {
    if (url === "/stream") {
      readers.push(response);
      setTimeout(() => response.write("data: later\n\n"), LATER_MS);
      return void response.writeHead(200, STREAM).write("data: first\n\n");
    }
    response.setHeader("content-type", "text/html");
    response.setHeader("cache-control", url === "/untouched" ? "no-store, no-transform" : "no-store");
    response.end(BLANK + (BODIES[url ?? ""] ?? ""));
  });
  return {
    url: await listen(t, server),
    /** @param {string} data */
    send: (data) => readers.forEach((reader) => reader.write(`event: bench\ndata: ${data}\n\n`)),
  };
}

/**
 * The tab reads both streams, so that the error between its clock and this process's cancels out.
 * @param {Rig} rig
 */
async function timeEvents({ t, tab, app, proxy, scale }) {
  const events = Math.ceil(EVENTS * scale);
  const sources = [await startBroadcast(t), app];
  await tab.evaluate(timeStreams, [sources[0].url, "/stream"]);
  await tab.until(() => globalThis.streams.every(({ source }) => source.readyState === 1));
  await until(async () => (await metric(proxy, "streams")) === 1, "the stream to be carried");
  await pace(events * sources.length, PER_SECOND, (index) =>
    sources[index % sources.length].send(String(performance.timeOrigin + performance.now()).padEnd(EVENT_BYTES)),
  );
  await tab.until((/** @type {number} */ n) => globalThis.streams.every(({ delays }) => delays.length === n), events);
  const [native, carried] = (await tab.evaluate(() => globalThis.streams.map(({ delays }) => delays))).map(median);
  return { nativeEvent: native, event: carried - native };
}

/** @param {Rig} rig */
async function timeFetches({ tab, app, proxy, scale }) {
  const [native, proxied] = await inTurn(FETCH_ROUNDS * scale, [app.url, proxy.url], async (page) => {
    await tab.navigate(page);
    await tab.evaluate(timeRequests, "fetch", FETCHES / 4);
    return tab.evaluate(timeRequests, "fetch", FETCHES);
  });
  return { nativeFetch: native, fetch: proxied - native };
}

/**
 * Two frames of one page take turns, since the script's part is smaller than the difference between two pages.
 * @param {Rig} rig
 */
async function timeScript({ tab, proxy, scale }) {
  await tab.navigate(`${proxy.url}/frames`);
  /** @type {(frame: number) => Promise<number>} */
  const time = (frame) =>
    tab.evaluate(`frames[${frame}].eval(${JSON.stringify(`(${timeRequests})`)})("fetch", ${FETCHES})`);
  const differences = [];
  while (differences.length < FRAME_ROUNDS * scale) differences.push((await time(0)) - (await time(1)));
  return { script: median(differences) };
}

/**
 * Each visit has a new relay, and so an origin of which the browser has nothing.
 * @param {Rig} rig
 */
async function timeFirstVisits({ t, tab, app, proxy, scale }) {
  /** @param {"first" | "later"} event */
  const time = (event) =>
    inTurn(VISITS * scale, [app.url, proxy.url], async (server) => {
      await tab.navigate(`${await startNetwork(t, server, { roundTripMs: ROUND_TRIP_MS })}/eager`);
      return tab.until((/** @type {string} */ name) => globalThis.times[name], event);
    });
  const [native, proxied] = await time("first");
  const [nativeLater, proxiedLater] = await time("later");
  return { nativeVisit: native, visit: proxied - native, later: proxiedLater - nativeLater };
}

/**
 * Times each URL once a round, and gives their medians.
 * @param {number} rounds
 * @param {string[]} urls
 * @param {(url: string) => Promise<number>} time
 */
async function inTurn(rounds, urls, time) {
  /** @type {number[][]} */
  const times = urls.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, url] of urls.entries()) times[index].push(await time(url));
  }
  return times.map(median);
}
