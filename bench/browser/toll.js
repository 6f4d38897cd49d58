// What the worker adds to requests that are not streams: the same page is timed on an origin with it and on one without.
import http from "node:http";
import { startBridge } from "../../tests/support/bridge.js";
import { launch } from "../../tests/support/browser.js";
import { listen, withScope } from "../../tests/support/scope.js";
import { register } from "../../tests/support/worker.js";
import { format, median } from "../figures.js";
import { asset } from "./site.js";

const WARM_ROUNDS = 40;
const COLD_ROUNDS = 8;

/** @type {import("../figures.js").Workload} */
export const toll = {
  title: "Added by the worker to other requests, median",
  servers: ["tabwire"],
  runs: 1,
  figures: {
    navigation: { label: "Navigation, warm", format: format.millis },
    image: { label: "Image, warm", format: format.millis },
    fetch: { label: "`fetch`, warm", format: format.millis },
    coldNavigation: { label: "Navigation, cold", format: format.millis },
    coldFetch: { label: "`fetch`, cold", format: format.millis },
  },
  measure: (_, scale) => withScope((t) => measure(t, "chromium", scale)),
};

/**
 * Only Chromium's worker can be stopped, so other browsers give no cold figures.
 * @param {import("../servers.js").Scope} t
 * @param {string} name
 * @param {number} scale
 */
export async function measure(t, name, scale) {
  const worker = await asset(await startBridge(t), "sw.js");
  const browser = await launch(t, name);
  const [plain, controlled] = [await browser.open(await serve(t, worker)), await browser.open(await serve(t, worker))];
  await register(controlled);

  /** @type {(rounds: number, time: (tab: any) => Promise<number>) => Promise<number>} */
  async function added(rounds, time) {
    const differences = [];
    while (differences.length < rounds * scale) differences.push((await time(controlled)) - (await time(plain)));
    return median(differences);
  }

  /** @type {(time: (tab: any) => Promise<number>) => (tab: any) => Promise<number>} */
  const cold = (time) => async (tab) => {
    await browser.stopWorkers();
    return time(tab);
  };

  return {
    navigation: await added(WARM_ROUNDS, timeNavigation),
    image: await added(WARM_ROUNDS, (tab) => tab.evaluate(timeRequests, "image", 10)),
    fetch: await added(WARM_ROUNDS, (tab) => tab.evaluate(timeRequests, "fetch", 10)),
    ...(name === "chromium" && {
      coldNavigation: await added(COLD_ROUNDS, cold(timeNavigation)),
      coldFetch: await added(
        COLD_ROUNDS,
        cold((tab) => tab.evaluate(timeRequests, "fetch", 1)),
      ),
    }),
  };
}

/**
 * @param {import("../servers.js").Scope} t
 * @param {Buffer} worker
 */
function serve(t, worker) {
  const server = http.createServer(({ url }, response) => {
    response.writeHead(200, {
      "content-type": url === "/sw.js" ? "text/javascript" : "text/html",
      "cache-control": "no-store",
    });
    response.end(url === "/sw.js" ? worker : '<!doctype html><link rel="icon" href="data:,">');
  });
  return listen(t, server);
}

/** @param {any} tab */
async function timeNavigation(tab) {
  await tab.navigate(await tab.evaluate(() => `${location.origin}/?${Math.random()}`));
  return tab.evaluate(() => /** @type {any} */ (performance.getEntriesByType("navigation")[0]).responseEnd);
}

/**
 * Runs in a tab, and gives the mean time of some requests in a row, since its clock may be coarse.
 * @param {"image" | "fetch"} kind
 * @param {number} count
 */
export async function timeRequests(kind, count) {
  const start = performance.now();
  for (let sent = 0; sent < count; sent++) {
    const src = `/?${Math.random()}`;
    if (kind === "fetch") await (await fetch(src)).text();
    else await new Promise((onerror) => Object.assign(new Image(), { src, onerror }));
  }
  return (performance.now() - start) / count;
}
