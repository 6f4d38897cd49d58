// Streams to another origin that is behind the proxy. Cookies and CORS act as they do natively.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { ASKS, metric, openTabs, PAGE, runProxy, serveProxy, startApp, STREAM, streamInEach } from "./setup.js";

/** An API that lets `api.allowed` read it, with cookies. Each port is an origin of its own, and all share cookies. */
async function startApi(t) {
  const api = await startApp(t, {
    "/login": (_, response) => response.setHeader("set-cookie", "user=ann; HttpOnly").end(),
  });
  api.server.prependListener("request", ({ headers }, response) => {
    if (headers.origin !== api.allowed) return;
    response
      .setHeader("access-control-allow-origin", headers.origin)
      .setHeader("access-control-allow-credentials", "true");
  });
  return api;
}

/** A site and its API, each behind a proxy. With `isConfigured`, the site's is told of the API's. */
async function start(t, isConfigured = true) {
  const api = await startApi(t);
  const apiProxy = await runProxy(t, api.url);
  const network = await startProxy(t, apiProxy.url);
  const streams = { origins: isConfigured ? [network.url] : [] };
  const site = await serveProxy(t, { targets: [{ url: (await startApp(t)).url }], streams });
  api.allowed = site.url;
  return { api, apiProxy, network, site };
}

const preflights = (api) => api.requests.filter(({ method }) => method === "OPTIONS");

inEachBrowser("other origins", (browser) => {
  test("seven tabs on one URL each read their own answer, with their cookie, and the app sees no preflight", async (t) => {
    const { api, network, site } = await start(t);
    const responses = [];
    api.routes["/same"] = (_, response) =>
      response.writeHead(200, STREAM).write(`retry: 50\nid: 1\ndata: ${responses.push(response)}\n\n`);
    const tabs = await openTabs(browser, site.url, 7);
    await tabs[0].evaluate((url) => fetch(url, { credentials: "include" }), `${network.url}/login`);
    for (const [index, tab] of tabs.entries()) {
      await tab.evaluate((url) => watch("it", url, { withCredentials: true }), `${network.url}/same`);
      assert.equal(await tab.until(() => seen.it.data[0]), String(index + 1));
    }
    await until(() => network.streams === 1);
    responses[0].end();
    await tabs[0].until(() => seen.it.data[1] === "8");
    assert.ok(api.requestsFor("/same").every(({ headers }) => headers.cookie.includes("user=ann")));
    assert.deepEqual([api.requests.at(-1).headers["last-event-id"], preflights(api)], ["1", []]);
  });

  test("a page reads what the app allows it, early or late, as it does natively", async (t) => {
    const { api, network, site } = await start(t);
    const head = { ...STREAM, "x-shown": "1", "x-hidden": "1", "access-control-expose-headers": "x-shown" };
    const answer = (response) => (
      response.writeHead(200, head).write("private"),
      setTimeout(() => response.end(), 100)
    );
    api.routes["/early"] = (_, response) => answer(response);
    api.routes["/late"] = (_, response) => setTimeout(answer, 700, response);
    const [tab] = await openTabs(browser, site.url);
    async function readAt(base, path) {
      const init = { headers: ASKS, credentials: "include" };
      const { url, ...result } = await tab.evaluate((it, options) => read("it", it, options), base + path, init);
      return { ...result, url: url?.replace(base, "") };
    }
    for (api.allowed of [site.url, "http://other.test"]) {
      for (const path of ["/early", "/late"]) {
        const native = await readAt(api.url, path);
        assert.equal(native.text, api.allowed === site.url ? "private" : "");
        assert.deepEqual(await readAt(network.url, path), native);
      }
    }
    await tab.evaluate((url) => watch("refused", url), `${network.url}/early`);
    assert.deepEqual(await tab.until(() => seen.refused.states[0] && seen.refused.states), ["closed"]);
  });

  test("with no config, a page learns of the proxy from an answer, and never probes a stranger", async (t) => {
    const { api, apiProxy, network, site } = await start(t, false);
    const stranger = Object.assign(await startApi(t), { allowed: site.url });
    const tabs = await openTabs(browser, site.url, 2);
    for (const { url } of [stranger, network]) await tabs[0].evaluate((it) => fetch(`${it}/ping`), url);
    await streamInEach(stranger, tabs, stranger.url);
    assert.deepEqual(
      stranger.requests.map(({ url }) => url),
      ["/ping", "/stream/tab0", "/stream/tab1"],
    );
    await streamInEach(api, tabs.slice(0, 1), network.url);
    await tabs[1].evaluate((url) => watch("later", url), `${network.url}/stream/later`);
    await until(async () => (await metric(apiProxy, "streams")) === 2);
  });

  test("once the proxy is taken from before the API, its streams are native", async (t) => {
    const { api, network, site } = await start(t);
    const stream = api.routes["/stream"];
    api.routes["/stream"] = (request, response) =>
      request.method === "OPTIONS" ? response.end() : stream(request, response);
    network.target = api.url;
    await streamInEach(api, await openTabs(browser, site.url), network.url);
  });

  test("pages on a static host, which add the tag by hand, hold one connection to the API", async (t) => {
    const { api, network } = await start(t);
    const html = PAGE.replace("<script>", `<script src="${network.url}/_tabwire/tabwire.js"></script>$&`);
    const host = await startApp(t, { "/": (_, response) => response.setHeader("content-type", "text/html").end(html) });
    api.allowed = host.url;
    const tabs = await openTabs(browser, host.url, 7);
    await streamInEach(api, tabs, network.url, { withCredentials: true });
    await until(
      () => network.streams === 1,
      () => `one connection, not ${network.streams}`,
    );
    await streamInEach(host, tabs.slice(0, 1));
    assert.doesNotMatch(JSON.stringify([api.requests, host.requests]), /tabwire/i);
  });
});
