// What the worker does to the rest of a site.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { built, ship, startSite } from "./site.js";

const OWN_LISTENER = `
  addEventListener("fetch", (event) => event.request.url.endsWith("?own") && event.respondWith(new Response("own")));`;

async function askOwnListener(browser, site) {
  const tab = await browser.open(`${site.url}/?own`);
  return tab.evaluate(() => document.body.textContent);
}

/** Its worker is `sw.js` and nothing else. */
async function startPlainSite(t, options) {
  return Object.assign(await startSite(t, options), { worker: built("sw.js") });
}

const routeOf = (tab) => tab.evaluate(() => performance.getEntriesByType("navigation")[0].workerMatchedSourceType);

inEachBrowser(
  "static routes",
  (browser) => {
    test("a navigation bypasses a worker that holds only the gateway, and still finds its update", async (t) => {
      const site = await startPlainSite(t);
      const [, tab] = await site.open(browser, 2);
      assert.equal(await routeOf(tab), "network");
      await tab.evaluate(() => void (window.oldWorker = navigator.serviceWorker.controller));
      site.worker = site.worker.replace("MIT licence", "next version");
      await browser.open(`${site.url}/`);
      await tab.until(() => oldWorker.state === "redundant");
    });

    test("a slow server does not cost the worker its routes", async (t) => {
      const site = await startPlainSite(t);
      const serve = site.routes["/sw.js"];
      // Only the browser's own requests for a worker have this header. Any other gets no answer.
      site.routes["/sw.js"] = (request, response) => request.headers["service-worker"] && serve(request, response);
      const [, tab] = await site.open(browser, 2);
      assert.equal(await routeOf(tab), "network");
    });

    test("a worker that may not be cached gets its routes too", async (t) => {
      const site = await startPlainSite(t, { workerHeaders: { "cache-control": "no-store" } });
      const [, tab] = await site.open(browser, 2);
      assert.equal(await routeOf(tab), "network");
    });

    for (const caching of ["no-cache", "max-age=3600", "no-store"]) {
      test(`a gateway's successor, sent with ${caching}, is judged by its own text`, async (t) => {
        const workerHeaders = { "cache-control": "max-age=3600" };
        const site = await startPlainSite(t, { workerHeaders });
        const [tab] = await site.open(browser);
        workerHeaders["cache-control"] = caching;
        await ship(site, tab, site.worker + OWN_LISTENER);
        assert.equal(await askOwnListener(browser, site), "own");
      });
    }

    test("a worker with a fetch listener of its own still sees every request", async (t) => {
      const site = await startPlainSite(t);
      site.routes["/gateway.js"] = (_, response) =>
        response.setHeader("content-type", "text/javascript").end(built("sw.js"));
      site.worker = `importScripts("/gateway.js");${OWN_LISTENER}`;
      await site.open(browser);
      assert.equal(await askOwnListener(browser, site), "own");
    });
  },
  ["chromium"],
);
