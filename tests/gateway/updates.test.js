import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { SHARE, assertComplete, built, seen, ship, startSite, watch } from "./site.js";

/** Waits until every tab has been greeted this often, and has read on since. */
async function reconnected(tabs, feed, times) {
  for (const tab of tabs) await tab.until((count) => seen["/a"].hellos.length > count, times);
  await feed.settlesOn(1);
}

inEachBrowser("a new worker", (browser) => {
  test("takes over from one that has open streams, and nothing is lost with sw.js alone", async (t) => {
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

  test("that is the tombstone removes the gateway, and streams go on natively", async (t) => {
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
});

inEachBrowser(
  "a stopped worker",
  (browser) => {
    test("8 tabs lose and repeat nothing when it is stopped twice and then updated", async (t) => {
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

    test("still makes way for a waiting successor when a request starts it again", async (t) => {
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

    test("is followed by one that resumes a stream whose app has heard no event", async (t) => {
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

    test("has stored the cursor of a stream that was between connections, with sw.js alone", async (t) => {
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

    test("is still disabled when it starts again", async (t) => {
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
  },
  ["chromium"],
);
