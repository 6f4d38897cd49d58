// The proxy, and a plain app that knows nothing of it.
import assert from "node:assert/strict";
import http from "node:http";
import { startBridge, startTabwireProxy } from "../support/bridge.js";
import { listen } from "../support/scope.js";
import { until } from "../support/wait.js";

export const ASKS = { accept: "text/event-stream" };
export const STREAM = { "content-type": "text/event-stream", "cache-control": "no-cache" };

const METRICS_TOKEN = "test-metrics-token-0123456789abcdef";

/** Runs the one command. */
export function runProxy(t, url, env = {}) {
  return startTabwireProxy(t, url, { env: { TABWIRE_METRICS_TOKEN: METRICS_TOKEN, ...env } });
}

/** Runs the proxy from a config file, whose `[proxy]` table is `proxy`. */
export function serveProxy(t, proxy, config = {}, options = {}) {
  return startBridge(t, { apps: [], metrics_token: METRICS_TOKEN, proxy, ...config }, options);
}

/** One sample of the proxy's metrics, such as `streams` or `refusals_total{cause="links"}`. */
export async function metric(proxy, name) {
  const headers = { authorization: `Bearer ${METRICS_TOKEN}` };
  const response = await fetch(`${proxy.url}/_tabwire/metrics`, { headers });
  const text = await response.text();
  assert.ok(response.ok, text);
  const line = text.split("\n").find((one) => one.startsWith(`tabwire_proxy_${name} `));
  return Number(line?.split(" ").at(-1) ?? 0);
}

/** The same server under a name that is not localhost, where a page is no secure context. */
export const onHost = (url, host = "lan.test") => url.replace("127.0.0.1", host);

/** Runs in each page. Each function logs what it sees in `seen[name]`. */
function pageHelpers() {
  window.seen = {};
  window.watch = (name, url, init) => {
    const source = new EventSource(url, init);
    const log = (seen[name] = { data: [], states: [], close: () => source.close() });
    source.addEventListener("message", (event) => log.data.push(event.data));
    source.addEventListener("open", () => log.states.push("open"));
    source.addEventListener("error", () => log.states.push(source.readyState === source.CLOSED ? "closed" : "error"));
  };
  window.read = async (name, url, init = {}) => {
    const abort = new AbortController();
    const log = (seen[name] = { text: "", close: () => abort.abort() });
    try {
      const response = await fetch(url, { ...init, signal: abort.signal });
      const { status, statusText, redirected, type } = response;
      Object.assign(log, { status, statusText, redirected, type, url: response.url.replace(location.origin, "") });
      log.headers = Object.fromEntries(response.headers);
      const reader = response.body?.getReader();
      const bytes = new TextDecoder("latin1");
      for (let chunk; (chunk = (await reader?.read())?.value);) log.text += bytes.decode(chunk);
      log.end = "clean";
    } catch (error) {
      log.end = error.name;
    }
    return log;
  };
}

export const HELPERS = `(${pageHelpers})()`;

export const PAGE = `<!doctype html><html><head><meta charset="utf-8"><link rel="icon" href="data:,">
<script>${HELPERS}</script></head><body></body></html>`;

/**
 * An app with a page at `/`, and `/stream/NAME`, whose response is `app.streams[NAME]` while it is open. Tests add
 * to `app.routes`, by a path's first segment. Each request is logged in `app.requests`, with its body.
 */
export async function startApp(t, routes = {}) {
  const app = { requests: [], streams: {} };
  app.routes = {
    "/": (_, response) => response.writeHead(200, { "content-type": "text/html" }).end(PAGE),
    "/ping": (_, response) => response.end("pong"),
    "/stream": (request, response) => {
      const name = request.url.split("/")[2];
      response.writeHead(200, STREAM).write("retry: 200\n\n");
      app.streams[name] = response;
      response.on("close", () => app.streams[name] === response && delete app.streams[name]);
    },
    ...routes,
  };
  app.requestsFor = (path) => app.requests.filter(({ url }) => url.startsWith(path));
  app.server = http.createServer(async (request, response) => {
    const { method, url, headers } = request;
    const route = app.routes[/^\/[^/?]*/.exec(url)?.[0]] ?? (() => response.writeHead(404).end());
    if (route.readsBody) return route(request, response);
    const body = Buffer.concat(await request.toArray().catch(() => [])).toString();
    app.requests.push({ method, url, headers, body });
    route(Object.assign(request, { body }), response);
  });
  app.url = await listen(t, app.server);
  return app;
}

/** Opens tabs, and waits until each can have its streams carried. */
export async function openTabs(browser, url, count = 1) {
  const tabs = await browser.openMany(count, url);
  for (const tab of tabs) await tab.until(() => tabwire.ready);
  return tabs;
}

/** Has each tab open an `EventSource` of its own, and waits until each has read its own event. */
export async function streamInEach(app, tabs, base = "", init = {}) {
  for (const [index, tab] of tabs.entries()) {
    await tab.evaluate((url, options) => watch("own", url, options), `${base}/stream/tab${index}`, init);
  }
  for (const [index, tab] of tabs.entries()) {
    // An event that was sent any sooner could come with the ticket, and show nothing of the link.
    await tab.until(() => seen.own.states.includes("open"));
    (await until(() => app.streams[`tab${index}`])).write(`data: for ${index}\n\n`);
    assert.deepEqual(await tab.until(() => seen.own.data.length > 0 && seen.own.data), [`for ${index}`]);
  }
}

/** Whether a tab's ordinary request is stuck behind its streams. */
export function isFrozen(tab) {
  return tab.evaluate(() => fetch("/ping", { signal: AbortSignal.timeout(1000) }).then(() => false, Boolean));
}
