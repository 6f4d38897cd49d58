// What the worker does to the rest of a site.
import assert from "node:assert/strict";
import { test } from "node:test";
import { built, inEachBrowser, startSite } from "./site.js";

inEachBrowser(
  "static routes",
  (browser) => {
    test("a navigation bypasses a worker that holds only the gateway, and still finds its update", async (t) => {
      const site = await startSite(t);
      const [, tab] = await site.open(browser, 2);
      assert.equal(
        await tab.evaluate(() => performance.getEntriesByType("navigation")[0].workerMatchedSourceType),
        "network",
      );
      await tab.evaluate(() => void (window.oldWorker = navigator.serviceWorker.controller));
      site.worker = site.worker.replace("MIT licence", "next version");
      await browser.open(`${site.url}/`);
      await tab.until(() => oldWorker.state === "redundant");
    });

    test("a worker with a fetch listener of its own still sees every request", async (t) => {
      const site = await startSite(t);
      site.routes["/gateway.js"] = (_, response) =>
        response.setHeader("content-type", "text/javascript").end(built("sw.js"));
      site.worker = `importScripts("/gateway.js");
        addEventListener("fetch", (event) => event.request.url.endsWith("?own") && event.respondWith(new Response("own")));`;
      await site.open(browser);
      assert.equal(await (await browser.open(`${site.url}/?own`)).evaluate(() => document.body.textContent), "own");
    });
  },
  ["chromium"],
);
