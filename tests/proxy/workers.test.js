// The app's own service worker acts as it does natively, and the streams that it passes on are carried.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { gunzipSync } from "node:zlib";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { register } from "../support/worker.js";
import { angularRoutes, buildPwa, mswRoutes, script, startPwa } from "./apps.js";
import { ASKS, metric, openTabs, PAGE, runProxy, serveProxy, startApp, STREAM, streamInEach } from "./setup.js";

const pwaFolder = await buildPwa({ after });
const ANGULAR = await angularRoutes();
const MSW = await mswRoutes();

/** As the proxy of 0.2.0 served it. */
const RELEASED_WORKER = `self.tabwireProxy = { composed: false, resumeSeconds: 30, tag: "" }; self.tabwireConfig = {};
${gunzipSync(readFileSync(new URL("fixtures/sw-0.2.0.js.gz", import.meta.url)))}`;

const CLAIMS = "oninstall = () => skipWaiting(); onactivate = (event) => event.waitUntil(clients.claim());";
const worker = (onFetch) => script(`${CLAIMS} onfetch = ${onFetch};`);
const page = (code) => (_, response) =>
  response.setHeader("content-type", "text/html").end(`${PAGE}<script>${code}</script>`);
const scripts = async () =>
  (await navigator.serviceWorker.getRegistrations()).map(({ active }) => new URL(active.scriptURL).pathname);

async function start(t, routes) {
  const app = await startApp(t, routes);
  const proxy = await runProxy(t, app.url);
  return { app, proxy, network: await startProxy(t, proxy.url) };
}

inEachBrowser("an app's own worker", (browser) => {
  test("it is the only one, and a first visit has the loads and updates that it has natively", async (t) => {
    async function firstVisit() {
      sessionStorage.loads = Number(sessionStorage.loads ?? 0) + 1;
      watch("own", "/stream/a");
      navigator.serviceWorker.oncontrollerchange = () => location.reload();
      if (!(await navigator.serviceWorker.getRegistration())) return navigator.serviceWorker.register("/own.js");
      const registration = await navigator.serviceWorker.ready;
      await registration.update();
      window.hasUpdate = Boolean(registration.installing ?? registration.waiting);
    }
    const routes = { "/": page(`(${firstVisit})()`), "/own.js": worker(() => {}) };
    const { proxy } = await start(t, routes);
    for (const { url } of [await startApp(t, routes), proxy]) {
      const tab = await browser.open(url, { wait: false });
      await tab.until(() => "hasUpdate" in window && seen.own.states.includes("open"));
      assert.deepEqual(await tab.evaluate(() => [sessionStorage.loads, hasUpdate]), ["2", false]);
      assert.deepEqual(await tab.evaluate(scripts), ["/own.js"]);
    }
    await until(async () => (await metric(proxy, "streams")) === 1);
  });

  test("one that adds a token sees every stream", async (t) => {
    const addToken = (event) => {
      if (!event.request.url.includes("/stream/")) return;
      const headers = new Headers(event.request.headers);
      headers.set("authorization", "Bearer token");
      event.respondWith(fetch(new Request(event.request, { headers })));
    };
    const { app, proxy } = await start(t, { "/own.js": worker(addToken) });
    const [tab] = await openTabs(browser, proxy.url);
    await register(tab, "/own.js");
    await streamInEach(app, [tab]);
    for (const name of ["1", "2", "3"]) {
      await tab.evaluate((it) => void read(it, `/stream/${it}`, { method: "POST", body: "question" }), name);
      await tab.until((it) => seen[it].text, name);
    }
    assert.deepEqual(
      app.requestsFor("/stream").map(({ headers }) => headers.authorization),
      Array(4).fill("Bearer token"),
    );
    assert.equal(await metric(proxy, "streams"), 3);
  });

  test("MSW mocks a stream, and one that it lets through is carried", async (t) => {
    const { app, proxy } = await start(t, MSW);
    const [tab] = await openTabs(browser, proxy.url);
    await tab.evaluate(() => import("/mocks.js").then(() => window.mocking));
    await tab.evaluate(() => watch("mocked", "/mocked"));
    assert.deepEqual(await tab.until(() => seen.mocked.data[0] && seen.mocked.data), ["from the mock"]);
    await streamInEach(app, [tab]);
    assert.deepEqual([app.requestsFor("/mocked"), await metric(proxy, "streams")], [[], 1]);
  });

  test("eight apps, each with a worker under its own path, hold one connection", async (t) => {
    const passOn = worker((event) => event.respondWith(fetch(event.request)));
    const spa = (request, response) => (request.url.endsWith(".js") ? passOn : page(""))(request, response);
    const paths = Array.from({ length: 8 }, (_, index) => `/app${index}`);
    const { app, network } = await start(t, Object.fromEntries(paths.map((path) => [path, spa])));
    const tabs = [];
    for (const path of paths) {
      tabs.push(await browser.open(`${network.url}${path}/`));
      await register(tabs.at(-1), "sw.js");
    }
    await streamInEach(app, tabs);
    await until(() => network.streams === 1);
  });

  test("one whose policy allows nothing changes nothing", async (t) => {
    const strict = (request, response) =>
      worker(() => {})(request, response.setHeader("content-security-policy", "default-src 'none'"));
    const { app, proxy } = await start(t, { "/own.js": strict });
    const [tab] = await openTabs(browser, proxy.url);
    await register(tab, "/own.js");
    await streamInEach(app, [tab]);
    assert.equal(await metric(proxy, "streams"), 1);
  });

  test("one that stores or rewrites a ticket is noticed, and its page reads what it would natively", async (t) => {
    const meddle = (event) => {
      const { request } = event;
      const stored = async () => {
        const cache = await caches.open("all");
        const response = (await cache.match(request)) ?? (await fetch(request));
        await cache.put(request, response.clone());
        return response;
      };
      const shouted = async () => new Response((await (await fetch(request)).text()) + "!");
      if (request.url.endsWith("/stored")) event.respondWith(stored());
      if (request.url.endsWith("/rewritten")) event.respondWith(shouted());
    };
    const slow = (_, response) => (
      response.writeHead(200, STREAM).write("answer"),
      setTimeout(() => response.end(), 100)
    );
    const { proxy } = await start(t, { "/own.js": worker(meddle), "/stored": slow, "/rewritten": slow });
    const [tab] = await openTabs(browser, proxy.url);
    await register(tab, "/own.js");
    for (const [path, expected] of Object.entries({ "/stored": "answer", "/rewritten": "answer!" })) {
      for (let count = 0; count < 3; count++) {
        assert.equal((await tab.evaluate((url, headers) => read("it", url, { headers }), path, ASKS)).text, expected);
      }
    }
    const { notCarried } = (await tab.evaluate(() => tabwire.status())).proxy;
    assert.match(notCarried.find(({ route }) => route === "GET /stored").reason, /service worker/);
  });

  test("one that rewrites the ticket of a POST gets the real answer, and the app gets one request", async (t) => {
    const shout = (event) => {
      const keepsHead = event.request.url.endsWith("/same");
      const shouted = async (answer) => new Response(`${await answer.text()}!`, keepsHead ? answer : {});
      if (event.request.url.includes("/chat/")) event.respondWith(fetch(event.request).then(shouted));
    };
    const echo = ({ body }, response) => {
      response.writeHead(200, STREAM).write(body);
      setTimeout(() => response.end(), 100);
    };
    const { app, proxy } = await start(t, { "/own.js": worker(shout), "/chat": echo });
    const [tab] = await openTabs(browser, proxy.url);
    await register(tab, "/own.js");
    for (const path of ["/chat/same", "/chat/new"]) {
      const init = { method: "POST", body: "question", headers: ASKS };
      const { status, text } = await tab.evaluate((url, options) => read("it", url, options), path, init);
      assert.deepEqual([status, text, app.requestsFor(path).length], [200, "question!", 1]);
    }
  });

  test("a stock vite-plugin-pwa app loads once, has its streams carried, and still opens offline", async (t) => {
    const proxy = await runProxy(t, (await startPwa(t, pwaFolder)).url);
    const network = await startProxy(t, proxy.url);
    const first = await browser.open(network.url);
    // WebKit may never update the state of a worker, so that is not waited for.
    await first.until(() => navigator.serviceWorker.controller !== null);
    for (const tab of [first, ...(await browser.openMany(7, network.url))]) {
      await tab.until(() => window.heard === window.id);
      assert.deepEqual(
        [await tab.evaluate(scripts), await tab.evaluate(() => sessionStorage.loads)],
        [["/sw.js"], "1"],
      );
    }
    assert.equal(await metric(proxy, "streams"), 8);
    await until(() => network.streams === 1, "one connection");

    network.refusing = true;
    network.cut();
    await first.reload();
    assert.equal(await first.evaluate(() => sessionStorage.loads), "2");
  });

  test("Angular's worker accepts the page's hash, and the pages from its cache have their streams carried", async (t) => {
    const { app, proxy, network } = await start(t, ANGULAR);
    const first = await browser.open(network.url);
    await register(first, "/ngsw-worker.js");
    await first.until(async () =>
      /Driver state: NORMAL[^]*Latest manifest hash: \w{40}/.test(await (await fetch("/ngsw/state")).text()),
    );
    await first.until(() => caches.match("/"));
    const loads = app.requests.filter(({ url }) => url === "/").length;
    await streamInEach(app, [first, ...(await browser.openMany(2, network.url))]);
    assert.equal(app.requests.filter(({ url }) => url === "/").length, loads);
    assert.equal(await metric(proxy, "streams"), 3);
  });

  test("the worker that the proxy of 0.2.0 installed removes itself, and mixes no streams meanwhile", async (t) => {
    const { app, proxy, network } = await start(t);
    const released = (request, response) =>
      script(RELEASED_WORKER)(request, response.setHeader("service-worker-allowed", "/"));
    network.target = (await startApp(t, { "/_tabwire": released })).url;
    const earlier = await browser.open(network.url);
    await earlier.evaluate(() => void navigator.serviceWorker.register("/_tabwire/sw.js", { scope: "/" }));
    await earlier.until(() => navigator.serviceWorker.controller !== null);
    // In Chromium, a request that restarts the old worker as it stops keeps the new one waiting for five minutes.
    await earlier.evaluate(async () => {
      const ping = () => fetch("/ping").then(ping);
      window.registration = await navigator.serviceWorker.getRegistration();
      registration.onupdatefound = ping;
    });
    network.target = proxy.url;
    network.cut();

    let count = 0;
    app.routes["/same"] = (_, response) => response.writeHead(200, STREAM).write(`retry: 200\ndata: ${++count}\n\n`);
    const tabs = await openTabs(browser, network.url, 2);
    for (const tab of tabs) await tab.evaluate(() => watch("own", "/same"));
    await earlier.until(async () => (await navigator.serviceWorker.getRegistrations()).length === 0);
    const heard = [];
    for (const tab of tabs) heard.push(...(await tab.until(() => seen.own.data[0] && seen.own.data)));
    assert.equal(new Set(heard).size, heard.length);
    await until(async () => (await metric(proxy, "streams")) >= 2, "the streams to be carried");
  });

  test("a gateway that the proxy once registered removes itself, and its streams come back carried", async (t) => {
    const app = await startApp(t);
    const targets = [{ url: app.url }];
    const proxy = await serveProxy(t, { targets, gateway: { rules: [{ path: "/feed", mode: "live" }] } });
    const [earlier] = await openTabs(browser, proxy.url);
    assert.deepEqual(await earlier.evaluate(scripts), ["/_tabwire/sw.js"]);
    await proxy.reload({ proxy: { targets } });

    const [tab] = await openTabs(browser, proxy.url);
    await streamInEach(app, [earlier, tab]);
    await tab.until(async () => (await navigator.serviceWorker.getRegistrations()).length === 0);
    assert.equal(await metric(proxy, "streams"), 2);
  });
});
