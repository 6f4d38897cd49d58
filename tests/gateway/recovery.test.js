// Whatever goes wrong, a stream ends up working, with nothing lost.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { assertComplete, logged, seen, skip, startSite, watch } from "./site.js";

const status = (tab) => tab.evaluate(() => tabwire.status());

/** Runs in the worker. After a message, the next call from the WebAssembly to the clock unwinds it as a trap does. */
function trapOnRequest() {
  const now = performance.now.bind(performance);
  let isArmed = false;
  addEventListener("message", ({ data }) => data === "trap" && setTimeout(() => (isArmed = true)));
  performance.now = () => {
    if (!isArmed) return now();
    isArmed = false;
    throw new WebAssembly.RuntimeError("unreachable");
  };
}

/** Runs in a page. It keeps the gateway's settings locked for as long as `isLocked` is set. */
async function lockSettings() {
  const opening = indexedDB.open("tabwire");
  await new Promise((resolve) => opening.addEventListener("success", resolve));
  const settings = opening.result.transaction("settings", "readwrite").objectStore("settings");
  const hold = () => window.isLocked && settings.count().addEventListener("success", hold);
  window.isLocked = true;
  hold();
}

/** Runs in a page that has no page script. */
async function isGatewayOn() {
  const { port1, port2 } = new MessageChannel();
  navigator.serviceWorker.controller.postMessage({ tabwire: "status" }, [port2]);
  const { data } = await new Promise((resolve) => (port1.onmessage = resolve));
  return data.value.state === "on";
}

inEachBrowser("recovery", (browser) => {
  test("after a trap every stream resumes, and after the third the browser serves them", async (t) => {
    const site = await startSite(t);
    site.worker = `(${trapOnRequest})();\n${site.worker}`;
    const feed = site.feed("/a");
    const tabs = [...(await site.open(browser)), ...(await site.openScripted(browser))];
    await watch(tabs, "/a");
    const stop = feed.flow(20);
    for (const traps of [1, 2, 3]) {
      await feed.settlesOn(1);
      await tabs[0].evaluate(() => navigator.serviceWorker.controller.postMessage("trap"));
      for (const tab of tabs) await tab.until((count) => seen["/a"].hellos.length > count, traps);
    }
    stop();
    await assertComplete(tabs, "/a", feed, 1);
    await feed.settlesOn(2);
    assert.match((await status(tabs[1])).reason, /failed 3 times/);
    await logged(browser, /the gateway failed .*unreachable/);
  });

  test("after an outage, disable() and enable() bring streams back to one connection", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const serve = site.routes["/a"];
    const tabs = await site.openScripted(browser, 2);
    await watch(tabs, "/a");
    feed.send();
    await assertComplete(tabs, "/a", feed, 1);

    // Firefox gives up after a refused connection, as it does natively, but not after an empty stream.
    const isRefusing = browser.name === "chromium";
    let attempts = 0;
    site.routes["/a"] = (request, response) => {
      attempts += 1;
      if (isRefusing) request.socket.destroy();
      else response.writeHead(200, { "content-type": "text/event-stream" }).end();
    };
    feed.cut();
    await until(() => attempts >= 4);
    await tabs[0].evaluate(() => tabwire.disable().then(tabwire.enable));
    feed.send(2);
    site.routes["/a"] = serve;
    await assertComplete(tabs, "/a", feed, 1);

    await tabs[0].evaluate(() => tabwire.disable());
    for (const tab of tabs) await tab.until(() => seen["/a"].hellos.length > 2);
    await tabs[0].evaluate(() => tabwire.enable());
    const stop = feed.flow(20);
    await tabs[0].until(async () => (await tabwire.status()).streams === 2);
    await feed.settlesOn(1);
    stop();
    await assertComplete(tabs, "/a", feed, 1);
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

  test("a live stream that its app reopens on a silent connection brings all tabs a new one", async (t) => {
    const [site, other] = [await startSite(t, { config: { mode: "live" } }), await startSite(t)];
    const feed = other.feed("/a", { headers: () => ({ "access-control-allow-origin": "*" }) });
    const url = `${(await startProxy(t, other.url)).url}/a`;
    const [tab] = await site.open(browser);
    await watch(tab, url);
    await tab.evaluate((key) => watch(key), `${url}#watchdog`);
    await tab.until((key) => seen[key].states.includes("open"), `${url}#watchdog`);
    feed.open.clear();
    await until(
      async () => {
        await tab.evaluate((key) => (seen[key].source.close(), watch(key)), `${url}#watchdog`);
        return feed.requests.length > 1;
      },
      "a new request",
      { interval: 1000 },
    );
    await skip(tab, 10_000);
    await until(() => feed.requests[0].socket.destroyed, "the silent connection to be closed");
    feed.send();
    await assertComplete(tab, url, feed, 1);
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

  test("a stream that the browser served while storage was late keeps its Last-Event-ID", async (t) => {
    const site = await startSite(t, { speed: 2 });
    const feed = site.feed("/a");
    const [, tab] = await site.open(browser, 2);
    await tab.evaluate(lockSettings);
    await browser.stopWorkers();
    await watch(tab, "/a");
    feed.send(2);
    await assertComplete(tab, "/a", feed, 1);
    await tab.evaluate(() => (window.isLocked = false));
    await until(() => tab.evaluate(isGatewayOn), "the gateway");
    feed.cut();
    feed.send(2);
    await assertComplete(tab, "/a", feed, 1);
  });
});
