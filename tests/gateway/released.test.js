// Browsers keep the first release's worker and page script, and what those stored. `fixtures/` holds both as released.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { startBridge } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { assertComplete, built, seen, ship, startSite, watch } from "./site.js";

const released = (name) => gunzipSync(readFileSync(new URL(`fixtures/${name}.gz`, import.meta.url))).toString();

/** The engines that the first release was tested in. */
const ENGINES = ["chromium", "firefox"];

async function startReleasedSite(t) {
  const site = await startSite(t);
  site.worker = released("sw-1.js");
  site.routes["/tabwire.js"] = (_, response) =>
    response.setHeader("content-type", "text/javascript").end(released("tabwire-1.js"));
  return site;
}

inEachBrowser(
  "the first release",
  (browser) => {
    test("hands its streams and their stored cursors to this worker, which its page script can still command", async (t) => {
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

    test("stays disabled after the update, until it is enabled", async (t) => {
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

    test("still links to this bridge under this page script, and resumes", async (t) => {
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
  },
  ENGINES,
);
