import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { STREAM, assertComplete, logged, seen, startSite, watch } from "./site.js";

const status = (tab) => tab.evaluate(() => tabwire.status());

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

inEachBrowser("the page script", (browser) => {
  test("keeps the native surface of EventSource", async (t) => {
    const site = await startSite(t);
    const events = ["", "", "event: error\n", "event: last\n", "event: never\n"];
    site.routes["/odd"] = (_, response) =>
      response.writeHead(200, STREAM).write(events.map((name, n) => `${name}id: ${n}\ndata: ${n}\n\n`).join(""));
    const native = await (await browser.open(`${site.url}/`)).evaluate(surface);
    assert.equal(native.calls.length, 7);
    assert.deepEqual(await (await site.openScripted(browser))[0].evaluate(surface), native);
  });

  test("shares the streams of a first visit, and of a hard reload", async (t) => {
    const site = await startSite(t, { config: { mode: "live" } });
    const feed = site.feed("/a");
    const start = `<script>addEventListener("DOMContentLoaded", () => (watch("/a"), read("fetched", "/a")))</script>`;
    // The hold is two seconds, which a busy machine can overrun. This stretches it without changing the script.
    const stretch = `<script>const wait = setTimeout; setTimeout = (f, ms, ...a) => wait(f, ms * 10, ...a)</script>`;
    site.routes["/app"] = site.page(`${stretch}<script src="/tabwire.js"></script>${start}`);
    const isReading = () => seen["/a"].states.includes("open") && seen.fetched.text;
    const first = await browser.open(`${site.url}/app`);
    await first.until(isReading);
    assert.equal((await status(first)).keys[0].tabs, 2);

    const second = await browser.open(`${site.url}/app`);
    await second.reload({ hard: true });
    await second.until(isReading);
    feed.send();
    await assertComplete([first, second], "/a", feed, 1);
    assert.equal(feed.requests.length, 1);
  });

  test("opens a stream natively if the worker is late, and resumes it through the gateway", async (t) => {
    const site = await startSite(t);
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
    assert.equal((await status(tab)).upstreams, 1);
  });

  test("disable() returns every tab to native connections, and enable() takes them back", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const tabs = await site.openScripted(browser, 7);
    const stop = feed.flow(20);
    await watch(tabs, "/a");
    await feed.settlesOn(1);
    for (const tab of tabs) await tab.until(() => seen["/a"].data.length > 0);
    await tabs[0].evaluate(() => tabwire.disable());
    await feed.settlesOn(6);
    const { state, upstreams } = await status(tabs[1]);
    assert.deepEqual([state, upstreams], ["disabled", 0]);

    await tabs[2].evaluate(() => tabwire.enable());
    await tabs[0].until(async () => (await tabwire.status()).keys[0]?.tabs === 7);
    await feed.settlesOn(1);
    stop();
    await assertComplete(tabs, "/a", feed);
  });

  test("says once why there is no worker on plain HTTP, and leaves the page native", async (t) => {
    const site = await startSite(t);
    site.feed("/a");
    const tab = await browser.open(`${site.url.replace("127.0.0.1", "insecure.test")}/scripted`);
    await watch(tab, "/a");
    assert.equal(await tab.evaluate(() => tabwire.reset().then(() => tabwire.ready)), false);
    assert.match(await tab.evaluate(() => String(EventSource)), /native code/);
    assert.match((await status(tab)).reason, /HTTPS/);
    assert.deepEqual(
      tab.console.map((line) => /^Tabwire: .*HTTPS/.test(line)),
      [true],
    );
  });

  const newerFormat = () =>
    new Promise((resolve) => {
      indexedDB.open("tabwire", 2).addEventListener("success", ({ target }) => resolve(target.result.close()));
    });
  for (const [fault, options, reason, prepare] of [
    ["a bad config", { config: { rules: [{ path: "/a", mode: "drect" }] } }, /rules\[0\]\.mode must be .*drect/],
    [
      "a CSP that blocks WASM",
      { workerHeaders: { "content-security-policy": "script-src 'self'" } },
      /wasm-unsafe-eval/,
    ],
    ["storage in a newer format", {}, /IndexedDB .* newer format than 1/, newerFormat],
  ]) {
    test(`the gateway steps aside for ${fault}, and says so`, async (t) => {
      const site = await startSite(t, options);
      const feed = site.feed("/a");
      if (prepare) await (await browser.open(`${site.url}/`)).evaluate(prepare);
      const tabs = await site.openScripted(browser, 2);
      await watch(tabs, "/a");
      feed.send();
      await assertComplete(tabs, "/a", feed, 1);
      feed.cut();
      feed.send();
      await assertComplete(tabs, "/a", feed, 1);
      assert.deepEqual([feed.open.size, (await seen(tabs[0], "/a")).states], [2, ["open", "error", "open"]]);
      assert.match((await status(tabs[0])).reason, reason);
      await logged(browser, reason);
    });
  }

  // The engines do not differ in what follows.
  if (browser.name !== "chromium") return;

  test("status() lists each key without its secrets, and reset() makes every stream reconnect", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const url = "/a?token=secret";
    const tabs = [...(await site.openScripted(browser)), ...(await site.open(browser))];
    await watch(tabs, url);
    const stop = feed.flow(20);
    await feed.settlesOn(1);
    const { state, upstreams, keys } = await status(tabs[0]);
    assert.deepEqual([state, upstreams, typeof keys[0].ageSeconds], ["on", 1, "number"]);
    const expected = {
      url: `${site.url}/a?token=***`,
      method: "GET",
      mode: "auto",
      credentials: true,
      headers: [],
      tabs: 2,
    };
    assert.deepEqual(keys, [{ ...expected, upstreams: 1, guesses: 0, ageSeconds: keys[0].ageSeconds }]);

    const [before] = feed.open;
    await tabs[0].evaluate(() => tabwire.reset());
    for (const tab of tabs) await tab.until((key) => seen[key].hellos.length === 2, url);
    stop();
    await assertComplete(tabs, url, feed, 1);
    assert.ok(!feed.open.has(before));
  });

  test("says why a worker could not be registered", async (t) => {
    const site = await startSite(t);
    site.feed("/a");
    site.routes["/named"] = site.page(`<script src="/tabwire.js" data-worker="missing.js"></script>`);
    const tab = await browser.open(`${site.url}/named`);
    await watch(tab, "/a");
    assert.equal(await tab.evaluate(() => tabwire.ready), false);
    assert.match((await status(tab)).reason, /missing\.js could not be registered/);
  });
});
