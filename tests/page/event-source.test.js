// With the page script, an app cannot tell its EventSource from the browser's. Each test has a native control.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { STREAM, assertComplete, seen, watch } from "../gateway/site.js";
import { inEachBrowser } from "../support/browser.js";
import { sleep } from "../support/wait.js";
import { TAG, script, startSite, withholdWorker } from "./site.js";

const ZONE = readFileSync(new URL("../../node_modules/zone.js/bundles/zone.umd.js", import.meta.url), "utf8");

/** Serves one event for each name, and stays open. */
const named =
  (...names) =>
  (_, response) =>
    response.writeHead(200, STREAM).write(names.map((name, n) => `event: ${name}\nid: ${n}\ndata: ${n}\n\n`).join(""));

/** Runs in the page: listens in the ways that bypass an object's own `addEventListener`. */
function listenIndirectly() {
  const source = new EventSource("/named");
  const heard = [];
  const note = (way) => (event) => heard.push([way, event.type, event.data, event.target === source, event.isTrusted]);
  EventTarget.prototype.addEventListener.call(source, "first", note("prototype"));
  source.when?.("second").subscribe(note("when"));
  source.onmessage = note("handler");
  source.onopen = note("handler");
  window.outcome = new Promise((resolve) => {
    EventTarget.prototype.addEventListener.call(source, "last", () => {
      source.close();
      resolve({ heard, url: source.url, readyState: source.readyState, tag: `${source}`, keys: Object.keys(source) });
    });
  });
}

/** Runs in the page: says in which zone each kind of listener is called. */
async function zonesOfListeners() {
  const zones = [];
  const note = (way) => () => zones.push([way, Zone.current.name]);
  const source = Zone.current.fork({ name: "opener" }).run(() => new EventSource("/named"));
  Zone.current.fork({ name: "listener" }).run(() => {
    source.addEventListener("first", note("listener"));
    source.onmessage = note("handler");
  });
  await new Promise((resolve) => source.addEventListener("last", resolve));
  source.close();
  return zones;
}

/** What an app can find out about an EventSource. */
async function surface() {
  const source = new EventSource("/odd#own", { withCredentials: 1 });
  const calls = [];
  const note = (name) =>
    function (event) {
      calls.push([
        name,
        event.constructor.name,
        event.data,
        event.target === source,
        this === source,
        source.readyState,
      ]);
    };
  const removed = note("removed");
  source.addEventListener("message", note("before"));
  source.onmessage = note("replaced");
  source.addEventListener("message", note("once"), { once: true });
  source.onmessage = note("handler");
  source.addEventListener("message", removed);
  source.removeEventListener("message", removed);
  source.onopen = note("open");
  source.onerror = note("error");
  source.addEventListener("never", note("after close"));
  const initial = source.readyState;
  await new Promise((resolve) => source.addEventListener("last", { handleEvent: () => resolve(source.close()) }));
  await fetch("/ping");

  class Subclass extends EventSource {}
  const child = new Subclass("/odd");
  child.close();
  const thrown = (make) => Promise.try(make).catch((error) => error.name);
  return {
    calls,
    states: [initial, source.readyState, source.CONNECTING, source.OPEN, EventSource.OPEN, EventSource.CLOSED],
    attributes: [source.url, source.withCredentials, child.withCredentials, child.onmessage, typeof source.onopen],
    types: [source instanceof EventSource, source instanceof EventTarget, child instanceof Subclass, `${source}`],
    names: [EventSource.name, source.constructor === EventSource, Object.keys(source)],
    errors: [await thrown(() => new EventSource("http://")), await thrown(() => new EventSource())],
  };
}

/** Opens the page with no worker first, since the worker then controls the whole origin. */
async function nativeAndScripted(browser, site, probe, ...args) {
  const native = await (await browser.open(`${site.url}/`)).evaluate(probe, ...args);
  const [tab] = await site.openScripted(browser);
  return [native, await tab.evaluate(probe, ...args)];
}

inEachBrowser("an EventSource under the page script", (browser) => {
  test("keeps the native surface", async (t) => {
    const site = await startSite(t);
    const events = ["", "", "event: error\n", "event: last\n", "event: never\n"];
    site.routes["/odd"] = (_, response) =>
      response.writeHead(200, STREAM).write(events.map((name, n) => `${name}id: ${n}\ndata: ${n}\n\n`).join(""));
    const native = await (await browser.open(`${site.url}/`)).evaluate(surface);
    assert.equal(native.calls.length, 7);
    assert.deepEqual(await (await site.openScripted(browser))[0].evaluate(surface), native);
  });

  test("is the browser's own: events are trusted, and reach listeners however they were added", async (t) => {
    const site = await startSite(t);
    site.routes["/named"] = named("first", "second", "message", "last");
    const [native, scripted] = await nativeAndScripted(browser, site, `((${listenIndirectly})(), outcome)`);
    assert.ok(native.heard.length >= 3);
    assert.deepEqual(scripted, native);
  });

  test("has a stand-in on a first visit, which differs only in that its events are not trusted", async (t) => {
    const site = await startSite(t);
    site.routes["/named"] = named("first", "second", "message", "last");
    const native = await (await browser.open(`${site.url}/`)).evaluate(`((${listenIndirectly})(), outcome)`);
    site.routes["/first"] = site.page(`${TAG}<script>(${listenIndirectly})()</script>`);
    const standIn = await (await browser.open(`${site.url}/first`)).evaluate(() => outcome);
    assert.deepEqual(standIn, { ...native, heard: native.heard.map((event) => event.with(-1, false)) });
  });

  test("calls listeners in their own zone, whether zone.js loads before the script or after", async (t) => {
    const site = await startSite(t);
    site.routes["/named"] = named("first", "message", "last");
    site.routes["/zone.js"] = script(ZONE);
    const zone = `<script src="/zone.js"></script>`;
    const run = `<script>window.outcome = (${zonesOfListeners})()</script>`;
    const outcomes = [];
    // The second of these is a first visit.
    for (const head of [zone, TAG + zone, TAG + zone, zone + TAG]) {
      site.routes["/zoned"] = site.page(head + run);
      outcomes.push(await (await browser.open(`${site.url}/zoned`)).evaluate(() => outcome));
    }
    assert.deepEqual(outcomes[0][0], ["listener", "listener"]);
    assert.deepEqual(outcomes, Array(4).fill(outcomes[0]));
  });

  test("is not reopened after window.stop()", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    site.routes["/named"] = named("message");
    const [native, scripted] = await nativeAndScripted(browser, site, async () => {
      watch("/a");
      await new Promise((resolve) => seen["/a"].source.addEventListener("hello", resolve));
      stop();
      // A stream that was reopened at once would be open before one that is opened later.
      await fetch("/ping");
      await window.tabwire?.status();
      const later = new EventSource("/named");
      await new Promise((resolve) => (later.onmessage = resolve));
      later.close();
      const { source, states, hellos } = seen["/a"];
      const { readyState } = source;
      source.close();
      return { readyState, states, hellos };
    });
    assert.deepEqual(scripted, native);
    assert.equal(feed.requests.length, 2);
  });

  test("closes, once, when its server or CORS refuses it", async (t) => {
    const [site, other] = [await startSite(t), await startSite(t)];
    other.feed("/a");
    site.routes["/forbidden"] = (_, response) => response.writeHead(403).end();
    site.routes["/text"] = (_, response) => response.writeHead(200, { "content-type": "text/plain" }).end("hello");
    const statesOf = async (urls) => {
      const ends = urls.map((url) => {
        const source = new EventSource(url);
        return new Promise((resolve) => (source.onerror = source.onopen = () => resolve(source.readyState)));
      });
      return Promise.all(ends);
    };
    const [native, scripted] = await nativeAndScripted(browser, site, statesOf, [
      "/forbidden",
      "/text",
      `${other.url}/a`,
    ]);
    assert.deepEqual(native, [2, 2, 2]);
    assert.deepEqual(scripted, native);
  });

  test("opens on a page whose address holds a user and a password", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    await site.openScripted(browser);
    const tab = await browser.open(`${site.url.replace("//", "//user:pass@")}/scripted`);
    await watch(tab, "/a");
    feed.send();
    await assertComplete(tab, "/a", feed, 1);
    assert.deepEqual((await seen(tab, "/a")).states, ["open"]);
  });

  test("goes out natively if the worker is late, and moves to the gateway only once it has a cursor", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    site.routes["/impatient"] = site.page(`<script src="/tabwire.js" data-hold="0"></script>`);
    const release = withholdWorker(site);
    const tab = await browser.open(`${site.url}/impatient`);
    const withoutIds = ["/b", "/c"].map((route) => site.feed(route, { ids: false }));
    const quiet = site.feed("/d");
    for (const route of ["/b", "/c", "/d", "/a"]) await watch(tab, route);
    const stop = feed.flow(20);
    await tab.until(() => seen["/a"].data.length > 0);
    release();
    await tab.until(async () => (await tabwire.status()).upstreams === 1 && seen["/a"].hellos.length === 2);
    stop();
    await assertComplete(tab, "/a", feed, 1);
    assert.deepEqual((await seen(tab, "/a")).states, ["open", "error", "open"]);
    for (const { requests } of [...withoutIds, quiet]) assert.equal(requests.length, 1);

    const stopQuiet = quiet.flow(20);
    await tab.until(async () => (await tabwire.status()).upstreams === 2 && seen["/d"].hellos.length === 2);
    stopQuiet();
    await assertComplete(tab, "/d", quiet, 1);
  });

  if (browser.name !== "chromium") return;

  test("reads CONNECTING from the moment that its worker dies, and resumes with nothing lost", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const [tab] = await site.openScripted(browser);
    await watch(tab, "/a");
    for (const greetings of [2, 3]) {
      feed.send(2);
      await assertComplete(tab, "/a", feed, 1);
      await browser.stopWorkers();
      feed.send(2);
      await tab.until((count) => seen["/a"].hellos.length === count, greetings);
    }
    await assertComplete(tab, "/a", feed, 1);
    assert.deepEqual((await seen(tab, "/a")).states, ["open", "error", "open", "error", "open"]);
    await tab.evaluate(() => seen["/a"].source.close());
    await feed.settlesOn(0);
  });

  test("loses no event without an id while its page is in the back/forward cache", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a", { ids: false });
    const [tab] = await site.openScripted(browser);
    await watch(tab, "/a");
    feed.send(2);
    await assertComplete(tab, "/a", feed, 1);
    await tab.navigate(`${site.url}/scripted?away`);
    // The gateway looks for pages that have gone every 2 s.
    await sleep(3000);
    feed.send(2);
    await tab.back();
    await tab.until(() => seen["/a"]?.source.readyState === EventSource.OPEN);
    feed.send(2);
    await assertComplete(tab, "/a", feed, 1);
  });

  test("goes out natively once its hold has run out, and resumes through the gateway", async (t) => {
    const site = await startSite(t);
    site.routes["/scripted"] = site.page(`<script src="/tabwire.js"></script>`);
    const feed = site.feed("/a", { retry: 1000 });
    const serveWorker = site.routes["/sw.js"];
    const asked = new Promise((resolve) => (site.routes["/sw.js"] = (...exchange) => resolve(exchange)));
    const tab = await browser.open(`${site.url}/scripted`);
    await watch(tab, "/a");
    feed.send(2);
    site.routes["/sw.js"] = serveWorker;
    serveWorker(...(await asked));
    assert.equal(await tab.evaluate(() => tabwire.ready), true);
    await assertComplete(tab, "/a", feed, 1);
    feed.cut();
    feed.send(2);
    await assertComplete(tab, "/a", feed, 1);
    assert.equal((await tab.evaluate(() => tabwire.status())).upstreams, 1);
  });
});
