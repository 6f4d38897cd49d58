import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { startBridge } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { SHARE, assertComplete, built, seen, ship, startSite, watch } from "./site.js";

/** Browsers keep the first release's worker and page script, and what those stored. `fixtures/` holds both. */
const released = (name) => gunzipSync(readFileSync(new URL(`fixtures/${name}.gz`, import.meta.url))).toString();

async function startReleasedSite(t) {
  const site = await startSite(t);
  site.worker = released("sw-1.js");
  site.routes["/tabwire.js"] = (_, response) =>
    response.setHeader("content-type", "text/javascript").end(released("tabwire-1.js"));
  return site;
}

/** Waits until every tab has been greeted this often, and has read on since. */
async function reconnected(tabs, feed, times) {
  for (const tab of tabs) await tab.until((count) => seen["/a"].hellos.length > count, times);
  await feed.settlesOn(1);
}

inEachBrowser("a change of worker", (browser) => {
  test("a new one takes over from one that has open streams, and nothing is lost with sw.js alone", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a", { retry: 20 });
    const tabs = await site.open(browser, 3);
    await watch(tabs, "/a");
    const stop = feed.flow(20);
    await feed.settlesOn(1);
    const start = performance.now();
    await ship(site, tabs[0], `${site.worker}\n// version 2`);
    t.diagnostic(`took over in ${Math.round(performance.now() - start)} ms`);
    await reconnected(tabs, feed, 1);
    stop();
    await assertComplete(tabs, "/a", feed, 1);
  });

  test("the tombstone removes the gateway, and streams go on natively", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const tabs = [...(await site.open(browser)), ...(await site.openScripted(browser))];
    await watch(tabs, "/a");
    const stop = feed.flow(20);
    await feed.settlesOn(1);
    await ship(site, tabs[0], built("tombstone.js"));
    for (const tab of tabs) await tab.until(() => seen["/a"].hellos.length > 1);
    stop();
    await assertComplete(tabs, "/a", feed, 1);
    await feed.settlesOn(2);
    await tabs[0].until(async () => !(await navigator.serviceWorker.getRegistration()));
    await tabs[0].until(async () => (await indexedDB.databases()).length === 0);
    const late = await browser.open(`${site.url}/scripted`);
    assert.equal(await late.evaluate(() => tabwire.ready), false);
  });

  // The first release was not tested in WebKit.
  if (browser.name === "webkit") return;

  test("the first release hands its streams and their stored cursors to this worker, which its page script can still command", async (t) => {
    const site = await startReleasedSite(t);
    const feed = site.feed("/a");
    const tabs = [...(await site.open(browser)), ...(await site.openScripted(browser))];
    await watch(tabs, "/a");
    const stop = feed.flow(20);
    await feed.settlesOn(1);

    await ship(site, tabs[0], built("sw.js"));
    await tabs[1].until(async () => (await tabwire.status()).streams === 2);
    await feed.settlesOn(1);
    const greetings = (await seen(tabs[0], "/a")).hellos.length;
    await tabs[1].evaluate(() => tabwire.reset());
    await tabs[0].until((count) => seen["/a"].hellos.length > count, greetings);
    stop();
    await assertComplete(tabs, "/a", feed, 1);
  });

  test("the first release stays disabled after the update, until it is enabled", async (t) => {
    const site = await startReleasedSite(t);
    site.feed("/a");
    const [tab] = await site.openScripted(browser);
    await tab.evaluate(() => tabwire.disable());
    await ship(site, tab, built("sw.js"));
    await watch(tab, "/a");
    const { state, streams } = await tab.evaluate(() => tabwire.status());
    assert.deepEqual([state, streams], ["disabled", 0]);
    await tab.evaluate(() => tabwire.enable());
    await tab.until(async () => (await tabwire.status()).streams === 1);
  });

  test("the first release still links to this bridge under this page script, and resumes", async (t) => {
    const [site, bridge] = [await startSite(t), await startBridge(t)];
    site.worker = released("sw-1.js");
    const network = await startProxy(t, bridge.url);
    const urls = Array.from({ length: 8 }, (_, n) => network.url + bridge.ssePath("news", `own-${n}`));
    const [tab] = await site.openScripted(browser);
    await tab.evaluate((keys) => keys.forEach((key) => watch(key)), urls);
    const allHave = (data) => tab.until((last) => Object.values(seen).every((log) => log.data.includes(last)), data);

    await until(async () => (await bridge.stats()).streams === 8);
    await bridge.publish("news", "message", "1");
    await allHave("1");
    network.cut();
    await bridge.publish("news", "message", "2");
    await allHave("2");
    for (const url of urls) assert.deepEqual((await seen(tab, url)).data, ["1", "2"]);
    assert.equal(network.streams, 1);
  });

  // Only Chromium's workers can be stopped from outside.
  if (browser.name !== "chromium") return;

  test("8 tabs lose and repeat nothing when the worker is stopped twice and then updated", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const tabs = await site.openScripted(browser, 8);
    await watch(tabs, "/a");
    const stop = feed.flow(20);
    await until(() => feed.sent > 5);
    for (const times of [1, 2]) {
      await browser.stopWorkers();
      await reconnected(tabs, feed, times);
    }
    await ship(site, tabs[0], `${site.worker}\n// version 2`);
    await reconnected(tabs, feed, 3);
    stop();
    await assertComplete(tabs, "/a", feed, 1);
    for (const tab of tabs) assert.ok(!(await seen(tab, "/a")).states.includes("closed"));
  });

  test("a stopped worker still makes way for a waiting successor when a request starts it again", async (t) => {
    const site = await startSite(t);
    site.worker += `\naddEventListener("message", (event) => event.waitUntil(new Promise(() => {})));`;
    const feed = site.feed("/a");
    const [tab] = await site.openScripted(browser);
    await watch(tab, "/a");
    site.worker += "\n// version 2";
    await tab.evaluate(async () => {
      window.registration = await navigator.serviceWorker.getRegistration();
      window.oldWorker = registration.active;
      // An event that never ends keeps the successor waiting, and the pings may restart the worker as it is stopped.
      oldWorker.postMessage("stay");
      window.pings = setInterval(() => [1, 2, 3].forEach(() => oldWorker.postMessage({ tabwire: "ping" })));
      await registration.update();
    });
    await tab.until(() => registration.waiting !== null);
    await browser.stopWorkers();
    await tab.evaluate(() => clearInterval(pings));
    await tab.until(() => oldWorker.state === "redundant");
    await reconnected([tab], feed, 1);
  });

  test("a stopped worker is followed by one that resumes a stream whose app has heard no event", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const [tab] = await site.openScripted(browser);
    await watch(tab, "/a");
    feed.sent = 7;
    feed.write("id: 7\nevent: unheard\ndata:\n\n");
    // The app hears nothing of that event, so a later round trip through the worker stands in for it.
    site.feed("/b");
    await watch(tab, "/b");
    await browser.stopWorkers();
    await until(() => feed.requests.length === 2);
    assert.equal(feed.requests[1].headers["last-event-id"], "7");
  });

  test("a stopped worker has stored the cursor of a stream that was between connections, with sw.js alone", async (t) => {
    const site = await startSite(t, SHARE);
    const feed = site.feed("/a", { retry: 2500 });
    const tabs = await site.open(browser, 2);
    await watch(tabs, "/a");
    feed.send(3);
    await assertComplete(tabs, "/a", feed, 1);
    feed.cut();
    for (const tab of tabs) await tab.until(() => seen["/a"].states.includes("error"));
    await browser.stopWorkers();
    feed.send(2);
    await assertComplete(tabs, "/a", feed, 1);
    feed.flow(20);
    await feed.settlesOn(1);
  });

  test("a stopped worker is still disabled when it starts again", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a", { retry: 1500 });
    const [tab] = await site.openScripted(browser);
    await tab.evaluate(() => tabwire.disable());
    await watch(tab, "/a");
    feed.send();
    await assertComplete(tab, "/a", feed, 1);
    feed.cut();
    await tab.until(() => seen["/a"].states.includes("error"));
    await browser.stopWorkers();
    feed.send();
    await assertComplete(tab, "/a", feed, 1);
    const { state, upstreams } = await tab.evaluate(() => tabwire.status());
    assert.deepEqual([state, upstreams], ["disabled", 0]);
  });
});
