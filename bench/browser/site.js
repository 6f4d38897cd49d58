// A site that has adopted the gateway, and the event sources that its tabs read.
import http from "node:http";
import { listen } from "../../tests/support/scope.js";
import { sleep } from "../../tests/support/wait.js";

/** @typedef {import("../servers.js").Scope} Scope */

export const EVENT_BYTES = 200;

/**
 * A file that the bridge embeds.
 * @param {{ url: string }} bridge
 * @param {string} name
 */
export async function asset(bridge, name) {
  const response = await fetch(`${bridge.url}/${name}`);
  if (!response.ok) throw new Error(`/${name} answered ${response.status}`);
  return Buffer.from(await response.arrayBuffer());
}

/**
 * Serves a page with the bridge's own gateway and page script, and gives the page's URL.
 * @param {Scope} t
 * @param {{ url: string }} bridge
 * @param {object[]} [rules]
 * @returns {Promise<string>}
 */
export async function startSite(t, bridge, rules = []) {
  /** @type {Record<string, string | Buffer>} */
  const files = {
    "/": '<!doctype html><link rel="icon" href="data:,"><script src="/tabwire.js" data-worker="/worker.js"></script>',
    "/worker.js": `self.tabwireConfig = ${JSON.stringify({ rules })}; importScripts("/sw.js");`,
    "/sw.js": await asset(bridge, "sw.js"),
    "/tabwire.js": await asset(bridge, "tabwire.js"),
  };
  const server = http.createServer(({ url = "" }, response) => {
    response.writeHead(url in files ? 200 : 404, { "content-type": url === "/" ? "text/html" : "text/javascript" });
    response.end(files[url]);
  });
  return `${await listen(t, server)}/`;
}

/**
 * Opens tabs, and waits until the worker controls them.
 * @param {any} browser
 * @param {number} count
 * @param {string} site
 * @returns {Promise<any[]>}
 */
export async function openTabs(browser, count, site) {
  const tabs = await browser.openMany(Math.ceil(count), site);
  for (const tab of tabs) await tab.until(() => navigator.serviceWorker.controller !== null);
  return tabs;
}

/**
 * An ordinary SSE server that broadcasts to whoever is connected, and replays nothing.
 * @param {Scope} t
 */
export async function startBroadcast(t) {
  /** @type {Set<http.ServerResponse>} */
  const readers = new Set();
  let id = 0;
  const server = http.createServer((_, response) => {
    response.writeHead(200, { "content-type": "text/event-stream", "access-control-allow-origin": "*" });
    response.write(":\n\n");
    readers.add(response);
    response.on("close", () => readers.delete(response));
  });
  return {
    url: await listen(t, server),
    readers,
    /** @param {string} data */
    send(data) {
      id += 1;
      for (const reader of readers) reader.write(`id: ${id}\nevent: bench\ndata: ${data}\n\n`);
    },
  };
}

/**
 * Calls `send` with 0, 1, 2… on a fixed schedule, catching up after any delay.
 * @param {number} count
 * @param {number} perSecond
 * @param {(index: number) => unknown} send
 */
export async function pace(count, perSecond, send) {
  const start = performance.now();
  for (let index = 0; index < count; index++) {
    const early = start + (index * 1000) / perSecond - performance.now();
    if (early > 0) await sleep(early);
    await send(index);
  }
}
