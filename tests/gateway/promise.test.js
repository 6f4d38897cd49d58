// The gateway never mixes, never invents an answer, and never lets the site freeze.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { defer } from "../support/scope.js";
import { until } from "../support/wait.js";
import { SHARE, STREAM, assertComplete, ping, seen, skip, startSite, watch } from "./site.js";

const status = (tab) => tab.evaluate(() => tabwire.status());

/** Serves a route whose connections are numbered from 0, and gives their responses. */
function serveEach(site, route, start = () => ":\n") {
  const responses = [];
  site.routes[route] = (_, response) => response.writeHead(200, STREAM).write(start(responses.push(response) - 1));
  return responses;
}

/** Runs in the worker, and tells a page when a redirect has brought a late request back. */
function reportRenewals() {
  addEventListener("fetch", async ({ request, clientId }) => {
    if (/late.*#/.test(request.url)) (await clients.get(clientId)).postMessage(request.url);
  });
}

inEachBrowser("the promise", (browser) => {
  test("eight clocks reconnect, and all read one response from its first byte", async (t) => {
    const site = await startSite(t, { speed: 3 });
    const responses = serveEach(site, "/clock", (n) => `data: ${n} starts\n\n`);
    let ticks = 0;
    const tick = () =>
      responses.forEach((response, n) => response.write(`id: ${++ticks}\ndata: ${n} ticks ${ticks}\n\n`));
    const timer = setInterval(tick, 200);
    defer(t, () => clearInterval(timer));
    const tabs = await site.open(browser, 2);
    const urls = [1, 2, 3, 4].map((n) => `/clock#${n}`);
    for (const tab of tabs) {
      await tab.evaluate((keys) => {
        for (const key of keys) {
          watch(key);
          seen[key].source.addEventListener("error", () => seen[key].data.push("error"));
        }
      }, urls);
    }

    const readAll = async () => {
      // This also keeps Firefox's worker busy, which would otherwise have a stream reconnect for that purpose.
      assert.equal(await ping(tabs[0]), "pong");
      const logs = await Promise.all(tabs.flatMap((tab) => urls.map((url) => seen(tab, url))));
      return logs.map(({ data }) =>
        data
          .join()
          .split(",error")
          .map((part) => part.split(",").filter(Boolean)),
      );
    };
    const areTogether = (reads) => new Set(reads.map((read) => read.at(-1)[0])).size === 1 && reads[0].at(-1)[0];
    await until(async () => areTogether(await readAll()), "all to read one response", {
      timeout: 60_000,
      interval: 250,
    });
    for (const events of (await readAll()).flat().filter((read) => read.length > 0)) {
      assert.match(events[0], /starts/);
      assert.equal(new Set(events.map((data) => data.split(" ")[0])).size, 1, `${events}`);
    }
    await until(() => responses.filter((response) => !response.destroyed).length === 1, "one upstream");
  });

  test("a stream whose page sends back the id of its greeting is never shared", async (t) => {
    const site = await startSite(t, SHARE);
    const responses = serveEach(site, "/chat", (n) => `data: {"you":"client-${n}"}\n\n`);
    site.routes["/say"] = async (request, response) => {
      const { from, words } = JSON.parse(await text(request));
      responses[from.at(-1)].write(`data: ${words}\n\n`);
      response.end();
    };
    const tabs = await site.openScripted(browser, 2);
    const say = async (words) => {
      const body = JSON.stringify({ from: JSON.parse(seen["/chat"].data[0]).you, words, photo: "x".repeat(1 << 20) });
      await fetch("/say", { method: "POST", headers: { "content-type": "application/json" }, body });
    };
    for (const tab of tabs) {
      await tab.evaluate(() => watch("/chat"));
      await tab.until(() => seen["/chat"].data.length > 0);
      await tab.evaluate(say, "hello");
    }
    await until(async () => /binds/.test((await status(tabs[0])).keys[0].notShared), "the key to be bound");
    await skip(tabs[0], 60_000);
    for (const [index, tab] of tabs.entries()) {
      await tab.evaluate(say, `only ${index}`);
      const data = await tab.until(() => seen["/chat"].data.length > 2 && seen["/chat"].data);
      assert.deepEqual(data.slice(1), ["hello", `only ${index}`]);
    }
  });

  test("a head that is later than the browser lets a worker wait is still the server's own", async (t) => {
    const site = await startSite(t);
    const late = [];
    site.routes["/late"] = (request, response) => late.push({ request, response });
    site.worker = `(${reportRenewals})();\n${site.worker}`;
    const [tab] = await site.open(browser);
    await tab.evaluate(() => void read("refused", "/late?refused"));
    await until(() => late.length === 1);
    await tab.evaluate(() => watch("/late?served"));
    await until(() => late.length === 2);
    await tab.evaluate(() => {
      window.renewals = [];
      navigator.serviceWorker.onmessage = ({ data }) => renewals.push(data);
    });
    await skip(tab, 250_000);
    await tab.until(() => renewals.length > 0);

    const responseTo = (query) => late.find(({ request }) => request.url.endsWith(query)).response;
    responseTo("refused").writeHead(500).end("broken");
    responseTo("served").writeHead(200, STREAM).write("data: at last\n\n");
    await tab.until(() => seen.refused.end && seen["/late?served"].data.length > 0);
    const { status: code, text: body } = await seen(tab, "refused");
    assert.deepEqual([code, body, late.length], [500, "broken", 2]);
    assert.deepEqual((await seen(tab, "/late?served")).states, ["open"]);
  });

  test("a stream that is older than the worker keeps its Last-Event-ID, with register() alone", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const tab = await browser.open(`${site.url}/`);
    await watch(tab, "/a");
    feed.send(2);
    await tab.evaluate(() => void (window.registered = navigator.serviceWorker.register("/sw.js")));
    await tab.until(() => navigator.serviceWorker.controller?.state === "activated");
    if (browser.name === "chromium") await browser.stopWorkers();
    feed.cut();
    feed.send(2);
    await assertComplete(tab, "/a", feed, 1);
  });

  // WebKit's tabs are windows, and are never hidden.
  if (browser.name === "webkit") return;

  test("ten tabs on ten URLs take turns: each is live when shown, and none misses an event", async (t) => {
    const site = await startSite(t);
    const feeds = Array.from({ length: 10 }, (_, n) => site.feed(`/${n}`));
    const stops = feeds.map((feed) => feed.flow(5));
    const tabs = [];
    for (const n of feeds.keys()) {
      tabs.push(...(n === 0 ? await site.openScripted(browser) : [await browser.open(`${site.url}/`)]));
      await watch(tabs[n], `/${n}`);
      await tabs[n].until((url) => seen[url].data.length > 0, `/${n}`);
    }
    const { waiting, keys, counters } = await status(tabs[0]);
    assert.deepEqual([waiting, counters.stalls], [5, 0]);
    assert.match(keys.find((key) => key.waiting).advice, /tabwire proxy/);

    let slowest = 0;
    for (const [n, tab] of tabs.entries()) {
      await tab.activate();
      const shownAt = performance.now();
      await until(() => feeds[n].open.size === 1, `tab ${n} to be live`);
      slowest = Math.max(slowest, performance.now() - shownAt);
      assert.equal(await ping(tab), "pong");
      stops[n]();
      feeds[n].send();
      await assertComplete(tab, `/${n}`, feeds[n]);
    }
    t.diagnostic(`the slowest tab was live ${Math.round(slowest)} ms after it was shown`);
  });

  if (browser.name !== "chromium") return;

  test("two reports that are silent for minutes each get their own result", async (t) => {
    const site = await startSite(t);
    const responses = serveEach(site, "/report");
    const tabs = await site.openScripted(browser, 2);
    for (const tab of tabs) {
      await tab.evaluate(() => watch("/report"));
      await tab.until(() => seen["/report"].states.includes("open"));
    }
    await skip(tabs[0], 180_000);
    responses.forEach((response, index) => response.write(`data: result ${index}\n\n`));
    for (const [index, tab] of tabs.entries()) {
      assert.equal(await tab.until(() => seen["/report"].data[0]), `result ${index}`);
    }
  });

  test("a stream that the browser serves, unknown to the gateway, does not cost the site its last connection", async (t) => {
    const site = await startSite(t, { speed: 2 });
    const feed = site.feed("/a");
    const first = await browser.open(`${site.url}/`);
    await watch(first, "/a");
    await first.evaluate(() => navigator.serviceWorker.register("/sw.js").then(() => navigator.serviceWorker.ready));
    const others = await browser.openMany(5, `${site.url}/`);
    await watch(others, "/a");
    assert.equal(await ping(first), "pong");
    await feed.settlesOn(2);
  });

  test("a server that is slow is not taken for a site that has run out of connections", async (t) => {
    const site = await startSite(t, { speed: 10 });
    const feed = site.feed("/a");
    const serveWorker = site.routes["/sw.js"];
    const soundings = [];
    site.routes["/sw.js"] = (request, response) =>
      request.method === "HEAD" ? soundings.push(response) : serveWorker(request, response);
    // This page is older than the worker, so it may have streams that the gateway cannot count.
    const [tab] = await site.openScripted(browser);
    await tab.evaluate(() => [1, 2, 3, 4].forEach((n) => watch(`/a#${n}`)));
    await until(() => soundings.length === 2, "a second request, to compare with the late one");
    await skip(tab, 60_000);
    assert.deepEqual([(await status(tab)).upstreams, feed.requests.length], [4, 4]);
  });

  test("a stream that was opened while the gateway was disabled keeps its Last-Event-ID", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const [scripted] = await site.openScripted(browser);
    await scripted.evaluate(() => tabwire.disable());
    const tab = await browser.open(`${site.url}/`);
    await watch(tab, "/a");
    feed.send(2);
    await assertComplete(tab, "/a", feed, 1);
    await scripted.evaluate(() => tabwire.enable());
    feed.cut();
    feed.send(2);
    await assertComplete(tab, "/a", feed, 1);
  });

  test("a request that the proxy's page script has marked is passed by", async (t) => {
    const site = await startSite(t);
    site.feed("/a");
    const [tab] = await site.openScripted(browser);
    await tab.evaluate(() => void read("marked", "/a", { headers: { "tabwire-link": "1" } }));
    await tab.until(() => seen.marked.text);
    assert.deepEqual((await status(tab)).keys, []);
  });
});
