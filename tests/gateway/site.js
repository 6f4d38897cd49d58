// A plain Node server that knows nothing of Tabwire but serves its files, and the pages that the tests drive.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import http from "node:http";
import path from "node:path";
import { ROOT } from "../../scripts/programs.js";
import { reset } from "../support/reset.js";
import { defer, listen } from "../support/scope.js";
import { until } from "../support/wait.js";
import { register } from "../support/worker.js";

const DIST = process.env.TABWIRE_DIST ?? path.join(ROOT, "www/dist");
export const built = (name) => readFileSync(path.join(DIST, name), "utf8");

export const STREAM = { "content-type": "text/event-stream", "cache-control": "no-cache" };

/** For a test of merging quiet streams, which the default mode keeps apart while there is room. */
export const SHARE = { config: { mode: "share" } };

/** Runs in the worker. It speeds up the clock, and lets a page put it forward. */
function testClock(speed) {
  const now = performance.now.bind(performance);
  const wait = setTimeout;
  const waiting = new Map();
  let skipped = 0;
  performance.now = () => now() * speed + skipped;
  self.setTimeout = (callback, ms = 0) => {
    const run = () => waiting.delete(timer) && callback();
    const timer = wait(run, ms / speed);
    waiting.set(timer, { run, due: performance.now() + ms });
    return timer;
  };
  self.clearTimeout = (timer) => waiting.delete(timer);
  addEventListener("message", ({ data, ports }) => {
    if (data?.skip === undefined) return;
    skipped += data.skip;
    for (const { run, due } of Array.from(waiting.values())) if (due <= performance.now()) run();
    ports[0].postMessage(null);
  });
}

/** Puts the worker's clock forward, and runs the timers that are then due. */
export function skip(tab, ms) {
  return tab.evaluate((time) => {
    const { port1, port2 } = new MessageChannel();
    navigator.serviceWorker.controller.postMessage({ skip: time }, [port2]);
    return new Promise((resolve) => (port1.onmessage = () => resolve()));
  }, ms);
}

/** Gives "pong" if the site answers an ordinary request in time, or else "stalled". */
export function ping(tab, ms = 30_000) {
  return tab.evaluate(async (limit) => {
    const response = await fetch("/ping", { signal: AbortSignal.timeout(limit) }).catch(() => undefined);
    return response?.text() ?? "stalled";
  }, ms);
}

/** Runs in each page. `watch(url)` opens an EventSource, and logs what it sees in `seen[url]`. */
function pageHelpers() {
  window.seen = {};
  window.watch = (url, init) => {
    const source = new EventSource(url, init);
    const log = (seen[url] = { source, data: [], hellos: [], states: [] });
    source.addEventListener("message", (event) => log.data.push(event.data));
    source.addEventListener("hello", (event) => log.hellos.push(event.data));
    source.addEventListener("open", () => log.states.push("open"));
    source.addEventListener("error", () => log.states.push(source.readyState === source.CLOSED ? "closed" : "error"));
  };
  // Reads a stream with fetch, into `seen[name]`.
  window.read = async (name, url, init = {}) => {
    const log = (seen[name] = { bytes: [], text: "", abort: new AbortController() });
    try {
      const headers = { accept: "text/event-stream", ...init.headers };
      const response = await fetch(url, { ...init, headers, signal: log.abort.signal });
      Object.assign(log, { status: response.status, statusText: response.statusText });
      log.headers = Object.fromEntries(response.headers);
      const reader = response.body?.getReader();
      for (let chunk; (chunk = (await reader?.read())?.value);) {
        log.bytes.push(...chunk);
        log.text += String.fromCharCode(...chunk);
      }
      log.end = "clean";
    } catch (error) {
      log.end = error.name;
    }
  };
}

/**
 * `/` has no script of Tabwire's, and `/scripted` has the page script. `config` is the worker's `tabwireConfig`, and
 * `speed` makes its clock run faster.
 * Routes can be added to `site.routes`, and the worker's text changed in `site.worker`.
 */
export async function startSite(t, { config, workerHeaders, speed = 1 } = {}) {
  const page = (head) => (_, response) => {
    response.writeHead(200, { "content-type": "text/html" });
    response.end(`<!doctype html><link rel="icon" href="data:,">${head}<script>(${pageHelpers})()</script>`);
  };
  const script = (text, headers) => (_, response) =>
    response.writeHead(200, { "content-type": "text/javascript", ...headers }).end(text());
  const site = {
    worker: `(${testClock})(${speed});\nself.tabwireConfig = ${JSON.stringify(config)};\n${built("sw.js")}`,
    routes: {
      "/": page(""),
      "/scripted": page(`<script src="/tabwire.js"></script>`),
      "/sw.js": script(() => site.worker, workerHeaders),
      "/tabwire.js": script(() => built("tabwire.js")),
      "/ping": (_, response) => response.end("pong"),
    },
    page,
    serve(request, response) {
      const route = site.routes[request.url.split("?")[0]];
      if (route) route(request, response);
      else response.writeHead(404).end();
    },
    feed(route, options) {
      const feed = new Feed(t, options);
      site.routes[route] = (request, response) => feed.serve(request, response);
      return feed;
    },
    /** Opens tabs that the worker controls, with no page script. */
    async open(browser, count = 1) {
      const first = await browser.open(`${site.url}/`);
      await register(first);
      return [first, ...(await browser.openMany(count - 1, `${site.url}/`))];
    },
    async openScripted(browser, count = 1) {
      const tabs = await browser.openMany(count, `${site.url}/scripted`);
      for (const tab of tabs) await tab.evaluate(() => tabwire.ready);
      return tabs;
    },
  };
  site.url = await listen(t, http.createServer(site.serve));
  return site;
}

/** A broadcast of numbered events, which greets each connection and replays after a `Last-Event-ID`. */
class Feed {
  /** The responses that are open. */
  open = new Set();
  requests = [];
  sent = 0;
  #scope;
  #options;

  constructor(t, { ids = true, retry = 200, hello = () => "hello", headers = () => ({}), cursorParam } = {}) {
    this.#scope = t;
    this.#options = { ids, retry, hello, headers, cursorParam };
  }

  serve(request, response) {
    const { retry, hello, headers, cursorParam } = this.#options;
    this.requests.push(request);
    this.open.add(response);
    response.on("close", () => this.open.delete(response));
    response.writeHead(200, { ...STREAM, ...headers(request) });
    response.write(`retry: ${retry}\nevent: hello\ndata: ${hello(request)}\n\n`);
    const inQuery = new URLSearchParams(request.url.split("?")[1]).get(cursorParam);
    const cursor = Number(request.headers["last-event-id"] ?? inQuery ?? this.sent);
    for (let n = cursor + 1; n <= this.sent; n++) response.write(this.#event(n));
  }

  #event(n) {
    return `${this.#options.ids ? `id: ${n}\n` : ""}data: ${n}\n\n`;
  }

  write(bytes) {
    for (const response of this.open) response.write(bytes);
  }

  send(count = 1) {
    for (let left = count; left > 0; left--) this.write(this.#event(++this.sent));
  }

  /** Sends events at a steady rate until the function that it returns is called. */
  flow(perSecond) {
    const timer = setInterval(() => this.send(), 1000 / perSecond);
    defer(this.#scope, () => clearInterval(timer));
    return () => clearInterval(timer);
  }

  cut() {
    for (const response of this.open) reset(response.socket);
    this.open.clear();
  }

  settlesOn(count, options) {
    return until(
      () => this.open.size === count,
      () => `${count} upstreams, not ${this.open.size}`,
      options,
    );
  }
}

export const seen = (tab, name) => tab.evaluate((key) => seen[key], name);

/** Opens an EventSource in each tab, and waits for its greeting. */
export async function watch(tabs, url, init) {
  for (const tab of [tabs].flat()) await tab.evaluate((...args) => watch(...args), url, init ?? {});
  for (const tab of [tabs].flat()) await tab.until((key) => seen[key].hellos.length > 0, url);
}

/** Asserts that each tab has every event from `first` (or from its own first) to the feed's last, once and in order. */
export async function assertComplete(tabs, url, feed, first) {
  for (const tab of [tabs].flat()) {
    await tab.until((key, last) => seen[key].data.includes(last), url, String(feed.sent));
    const data = (await seen(tab, url)).data.map(Number);
    const start = first ?? data[0];
    assert.deepEqual(
      data,
      Array.from({ length: feed.sent - start + 1 }, (_, index) => start + index),
    );
  }
}

export function logged(browser, pattern) {
  const what = () => `${pattern} in ${JSON.stringify(browser.console)}`;
  return until(() => browser.console.find((line) => pattern.test(line)), what);
}

/** Ships `worker`, and waits until it is the active one. */
export async function ship(site, tab, worker) {
  site.worker = worker;
  await tab.evaluate(async () => {
    // It is kept, so that WebKit goes on updating the old worker's `state`.
    window.registration = await navigator.serviceWorker.getRegistration();
    window.oldWorker = registration.active;
    // Firefox rejects an update whose worker unregisters itself.
    await registration.update().catch(() => {});
  });
  await tab.until(() => oldWorker.state === "redundant");
}
