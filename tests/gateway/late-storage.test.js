// Only Chromium hides `Last-Event-ID` from a worker, so only there does the gateway have to know which streams it missed.
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { assertComplete, startSite, watch } from "./site.js";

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

inEachBrowser(
  "storage that is late",
  (browser) => {
    test("a stream that the browser served meanwhile keeps its Last-Event-ID", async (t) => {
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
  },
  ["chromium"],
);
