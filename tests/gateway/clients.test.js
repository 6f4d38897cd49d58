// Real clients and deployments that could split a key, or make a merge needless.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http2 from "node:http2";
import path from "node:path";
import { test } from "node:test";
import { ROOT } from "../../scripts/programs.js";
import { certificate } from "../bridge/helpers.js";
import { startBridge } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { defer } from "../support/scope.js";
import { until } from "../support/wait.js";
import { STREAM, assertComplete, seen, startSite, watch } from "./site.js";

const POLYFILL = readFileSync(path.join(ROOT, "node_modules/event-source-polyfill/src/eventsource.js"));

async function openWithPolyfill(site, browser) {
  site.routes["/polyfill.js"] = (_, response) => response.end(POLYFILL);
  site.routes["/"] = site.page(`<script src="/polyfill.js"></script>`);
  const [tab] = await site.open(browser);
  await tab.evaluate(() => void (window.EventSource = EventSourcePolyfill));
  return tab;
}

/** Serves the site's routes over HTTP/2 as well, and gives that origin. */
async function startHttp2(t, site) {
  const { key, cert } = await certificate(t);
  const server = http2.createSecureServer({ key: readFileSync(key), cert: readFileSync(cert) }, site.serve);
  server.on("session", (session) => defer(t, () => session.destroy()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(t, () => void server.close());
  return `https://127.0.0.1:${server.address().port}`;
}

inEachBrowser(
  "real clients",
  (browser) => {
    test("a stream that is closed before its late head leaves no connection, and its neighbour reads on", async (t) => {
      const site = await startSite(t);
      const feed = site.feed("/a");
      site.routes["/late"] = (request, response) => setTimeout(() => feed.serve(request, response), 1200);
      const [tab] = await site.open(browser);
      await tab.evaluate(async () => {
        for (const url of ["/late?closed", "/late?kept"]) watch(url);
        await fetch("/ping");
        seen["/late?closed"].source.close();
      });
      await tab.until(() => seen["/late?kept"].hellos.length > 0);
      feed.flow(10);
      const isLeft = (query) => [...feed.open].some(({ req }) => req.url.endsWith(query) && !req.socket.destroyed);
      await until(() => !isLeft("closed") && isLeft("kept"), "only the kept stream to be left");
    });

    test("a header that is not ASCII reaches the server as it does natively", async (t) => {
      const site = await startSite(t);
      const feed = site.feed("/a");
      const plain = await browser.open(`${site.url}/`);
      const ask = (tab) => tab.evaluate(() => void read("a", "/a", { cache: "no-store", headers: { "x-user": "é" } }));
      await ask(plain);
      await feed.settlesOn(1);
      await ask((await site.open(browser))[0]);
      await feed.settlesOn(2);
      assert.equal(feed.requests[1].headers["x-user"], feed.requests[0].headers["x-user"]);
    });

    test("a polyfill's cursor in the query resumes its stream, and does not split a key", async (t) => {
      const site = await startSite(t);
      const feed = site.feed("/a", { cursorParam: "lastEventId" });
      const tab = await openWithPolyfill(site, browser);
      const urls = ["/a", "a", "./a"];
      const stop = feed.flow(20);
      for (const url of urls) await watch(tab, url);
      await feed.settlesOn(1);
      feed.cut();
      for (const url of urls) await tab.until((key) => seen[key].hellos.length === 2, url);
      await feed.settlesOn(1);
      stop();
      for (const url of urls) await assertComplete(tab, url, feed);
      assert.match(feed.requests.at(-1).url, /lastEventId=\d/);
    });

    test("over HTTP/2, twenty streams with a backlog each read it once", async (t) => {
      const site = await startSite(t);
      let requests = 0;
      site.routes["/topic"] = (_, response) => response.writeHead(200, STREAM).write(`data: backlog ${++requests}\n\n`);
      site.url = await startHttp2(t, site);
      const [tab] = await site.openScripted(browser);
      const urls = Array.from({ length: 20 }, (_, n) => `/topic?${n % 5}#${n}`);
      for (const url of urls) {
        await tab.evaluate((key) => watch(key), url);
        await tab.until((key) => seen[key].data.length > 0, url);
      }
      for (const [n, url] of urls.entries()) assert.deepEqual((await seen(tab, url)).data, [`backlog ${n + 1}`]);
      const { upstreams, counters } = await tab.evaluate(() => tabwire.status());
      assert.deepEqual([upstreams, counters.guesses, counters.stalls], [20, 0, 0]);
    });

    test("a CORS refusal closes an EventSource, and a refused connection does not", async (t) => {
      const [site, other] = [await startSite(t), await startSite(t)];
      other.feed("/a");
      other.routes["/down"] = ({ socket }) => socket.destroy();
      const outcomes = (origin) => {
        const outcome = (source) =>
          new Promise((resolve) => (source.onerror = () => (resolve(source.readyState), source.close())));
        return Promise.all(["/a", "/down"].map((route) => outcome(new EventSource(origin + route))));
      };
      const native = await (await browser.open(`${site.url}/`)).evaluate(outcomes, other.url);
      assert.equal(native[0], 2);
      assert.deepEqual(await (await site.open(browser))[0].evaluate(outcomes, other.url), native);
    });

    // The engines do not differ in what follows.
    if (browser.name !== "chromium") return;

    test("tracing headers, and one that a rule names, do not split a key", async (t) => {
      const site = await startSite(t, { config: { rules: [{ path: "/a", ignoreHeaders: ["X-Tab"] }] } });
      const feed = site.feed("/a");
      const [tab] = await site.open(browser);
      feed.flow(20);
      await tab.evaluate(() => {
        for (const n of "123456") read(n, "/a", { headers: { "sentry-trace": n, baggage: n, "x-tab": n } });
      });
      await tab.until(() => Object.values(seen).every((log) => log.text.includes("id:")));
      await feed.settlesOn(1);
      assert.equal(feed.requests[0].headers["sentry-trace"].length, 1, "the server still gets them");
    });

    test("a polyfill misses nothing of a bridge's stream when the link is cut", async (t) => {
      const [site, bridge] = [await startSite(t), await startBridge(t)];
      const network = await startProxy(t, bridge.url);
      const url = network.url + bridge.ssePath("news");
      const tab = await openWithPolyfill(site, browser);
      await tab.evaluate((key) => watch(key), url);
      await until(async () => (await bridge.stats()).streams === 1);
      await bridge.publish("news", "message", "1");
      await tab.until((key) => seen[key].data.length > 0, url);
      network.cut();
      for (const data of ["2", "3"]) await bridge.publish("news", "message", data);
      await tab.until((key) => seen[key].data.includes("3"), url);
      assert.deepEqual((await seen(tab, url)).data, ["1", "2", "3"]);
      assert.equal((await bridge.stats()).connections.sse, 0);
    });

    test("reconnects leave no rows in storage", async (t) => {
      const site = await startSite(t);
      const feed = site.feed("/a", { retry: 10 });
      const [tab] = await site.open(browser);
      await watch(tab, "/a");
      for (let round = 2; round <= 6; round++) {
        feed.send();
        for (const response of feed.open) response.end();
        await until(() => feed.requests.length === round);
      }
      await assertComplete(tab, "/a", feed, 1);
      const countRows = async () => {
        const result = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
        return result((await result(indexedDB.open("tabwire"))).transaction("marks").objectStore("marks").count());
      };
      assert.equal(await tab.evaluate(countRows), 0);
    });
  },
  undefined,
  { acceptAnyCertificate: true },
);
