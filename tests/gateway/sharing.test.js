import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http2 from "node:http2";
import path from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { ROOT } from "../../scripts/programs.js";
import { certificate } from "../bridge/helpers.js";
import { startBridge } from "../support/bridge.js";
import { BROWSERS, inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { defer } from "../support/scope.js";
import { sleep, until } from "../support/wait.js";
import { SHARE, STREAM, assertComplete, built, ping, seen, skip, startSite, watch } from "./site.js";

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

test("sw.js is at most 100 KB gzipped", () => {
  assert.ok(gzipSync(built("sw.js")).length <= 100_000);
});

inEachBrowser("many tabs", defineTests, BROWSERS, { acceptAnyCertificate: true });

function defineTests(browser) {
  for (const mode of browser.name === "chromium" ? ["auto", "share"] : ["auto"]) {
    test(`in ${mode}, after a logout and a login, the new user sees nothing of the old user's`, async (t) => {
      const site = await startSite(t, { config: { mode } });
      const userOf = (request) => /user=(\w+)/.exec(request.headers.cookie)?.[1];
      const feed = site.feed("/a");
      site.routes["/login"] = ({ url }, response) =>
        response.setHeader("set-cookie", `${url.split("?")[1]}; HttpOnly`).end();
      site.routes["/mine"] = (request, response) =>
        userOf(request) ? feed.serve(request, response) : response.writeHead(401).end();
      const tell = () => feed.open.forEach((response) => response.write(`data: for ${userOf(response.req)}\n\n`));
      const [ann, bob] = await site.open(browser, 2);

      await ann.evaluate(() => fetch("/login?user=ann"));
      await watch(ann, "/mine");
      await ann.evaluate(() => fetch("/login?user="));
      await bob.evaluate(() => watch("/mine#nobody"));
      await bob.until(() => seen["/mine#nobody"].states.includes("closed"));
      assert.equal(feed.open.size, 1, "a refusal leaves the older stream alone");

      await bob.evaluate(() => fetch("/login?user=bob"));
      await watch(bob, "/mine");
      const stop = feed.flow(20);
      await feed.settlesOn(1);
      stop();
      tell();
      await bob.until(() => seen["/mine"].data.includes("for bob"));
      assert.ok(!(await seen(bob, "/mine")).data.includes("for ann"));
      assert.deepEqual(
        [...feed.open].map(({ req }) => userOf(req)),
        ["bob"],
      );
      assert.deepEqual((await seen(bob, "/mine#nobody")).data, []);
    });
  }

  test("the upstream lasts until the last tab has left, by close(), by closing or by navigating", async (t) => {
    const site = await startSite(t, { config: { mode: "live" } });
    const feed = site.feed("/a");
    const [closer, closed, navigator] = await site.open(browser, 3);
    await watch(closer, "/a");
    for (const tab of [closed, navigator]) {
      await tab.evaluate(() => watch("/a"));
      await tab.until(() => seen["/a"].states.includes("open"));
    }
    await closer.evaluate(() => seen["/a"].source.close());
    await closed.close();
    feed.send();
    await assertComplete(navigator, "/a", feed, 1);
    assert.equal(feed.requests.length, 1);
    await navigator.navigate(`${site.url}/?elsewhere`);
    await feed.settlesOn(0);
  });

  test("a stream in a dedicated worker is shared, and outlasts the sweep for departed pages", async (t) => {
    const site = await startSite(t, SHARE);
    const feed = site.feed("/a");
    site.routes["/reader.js"] = (_, response) =>
      response.setHeader("content-type", "text/javascript").end(`new EventSource("/a").onerror = () => postMessage(0)`);
    const [tab] = await site.open(browser);
    await tab.evaluate(() => new Worker("/reader.js").addEventListener("message", () => (window.failed = true)));
    await feed.settlesOn(1);
    await watch(tab, "/a");
    await feed.settlesOn(1);
    // In Firefox, a minute without an event would also renew a stream, to keep the worker alive.
    if (browser.name !== "firefox") await skip(tab, 61_000);
    await sleep(500);
    assert.deepEqual([await tab.evaluate(() => window.failed), feed.requests.length], [undefined, 2]);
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

  // The engines do not differ in what follows.
  if (browser.name !== "chromium") return;

  test("with no worker, the seventh stream and every fetch stall", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const tab = await browser.open(`${site.url}/`);
    await tab.evaluate(() => [1, 2, 3, 4, 5, 6, 7].forEach((n) => watch(`/a?${n}`)));
    await feed.settlesOn(6);
    assert.equal(await ping(tab, 1000), "stalled");
    assert.equal(feed.open.size, 6);
  });

  test("a late tab gets its own snapshot, and the first tab no second one", async (t) => {
    const site = await startSite(t, SHARE);
    const feed = site.feed("/a", { hello: () => `after ${feed.sent}` });
    const [early, late] = await site.open(browser, 2);
    await watch(early, "/a");
    feed.send(3);
    await watch(late, "/a");
    const stop = feed.flow(10);
    await feed.settlesOn(1);
    stop();
    feed.send();
    await assertComplete(early, "/a", feed, 1);
    await assertComplete(late, "/a", feed, 4);
    assert.deepEqual((await seen(early, "/a")).hellos, ["after 0"]);
    assert.deepEqual((await seen(late, "/a")).hellos, ["after 3"]);
  });

  test("a live tab that joins in the middle of an event never sees the half", async (t) => {
    const site = await startSite(t, { config: { rules: [{ path: "/a", mode: "live", ignoreParams: ["_"] }] } });
    const feed = site.feed("/a");
    const [tab] = await site.open(browser);
    await tab.evaluate(() => void read("first", "/a?_=1"));
    await feed.settlesOn(1);
    feed.write("data: one\nda");
    await tab.until(() => seen.first.text.endsWith("da"));
    await tab.evaluate(() => watch("/a?_=2"));
    await tab.until(() => seen["/a?_=2"].states.includes("open"));
    feed.write("ta: two\n\ndata: whole\n\n");
    await tab.until(() => seen["/a?_=2"].data.length > 0);
    assert.deepEqual((await seen(tab, "/a?_=2")).data, ["whole"]);
    assert.equal(feed.requests.length, 1);
  });

  test("a direct rule leaves a stream alone, and a claim takes one that accepts anything", async (t) => {
    const rules = [
      { path: "/llm/*", mode: "direct" },
      { path: "/any", mode: "live", claim: true },
    ];
    const site = await startSite(t, { config: { rules } });
    const [direct, claimed] = [site.feed("/llm/1"), site.feed("/any")];
    const [tab] = await site.openScripted(browser);
    await watch([tab, tab], "/llm/1");
    await tab.evaluate(() => ["x", "y"].forEach((name) => read(name, "/any", { headers: { accept: "*/*" } })));
    await tab.until(() => seen.x.text && seen.y.text);
    await direct.settlesOn(2);
    const { keys, upstreams } = await tab.evaluate(() => tabwire.status());
    assert.deepEqual(
      keys.map((key) => [key.mode, key.tabs]),
      [
        ["live", 2],
        ["direct", 0],
      ],
    );
    assert.deepEqual([upstreams, claimed.requests.length], [1, 1]);
  });

  test("streams that differ in a header or in credentials, or are bound, are never shared", async (t) => {
    const [site, other] = [await startSite(t, SHARE), await startSite(t)];
    const cors = { "access-control-allow-origin": site.url, "access-control-allow-credentials": "true" };
    const byToken = site.feed("/a", { hello: (request) => request.headers.authorization });
    const byCookie = other.feed("/a", { headers: () => cors });
    const witness = site.feed("/same");
    let sessions = 0;
    other.routes["/mcp"] = (_, response) =>
      response.writeHead(200, { ...STREAM, ...cors }).write(`event: endpoint\ndata: ${++sessions}\n\n`);
    const [tab] = await site.openScripted(browser);
    await tab.evaluate((origin) => {
      for (const [n, credentials] of ["omit", "include"].entries()) {
        read(`token${n}`, "/a", { headers: { authorization: `secret${n}` } });
        read(`cookie${n}`, `${origin}/a`, { credentials });
        read(`mcp${n}`, `${origin}/mcp`);
      }
    }, other.url);
    await tab.until(() => Object.values(seen).every((log) => log.text));

    // Two equal streams that start later have merged, so these would have too.
    await watch([tab, tab], "/same");
    await until(() => witness.requests.length === 2);
    await skip(tab, 2000);
    await witness.settlesOn(1);
    assert.deepEqual([byToken.open.size, byCookie.open.size], [2, 2]);
    assert.match((await seen(tab, "token1")).text, /secret1/);
    const { keys } = await tab.evaluate(() => tabwire.status());
    const reasons = (url) => keys.filter((key) => key.url === url).map((key) => `${key.upstreams} ${key.notShared}`);
    assert.match(reasons(`${site.url}/a`).join(), /^1 .*headers,1 .*headers$/);
    assert.match(reasons(`${other.url}/a`).join(), /^1 .*credentials,1 .*credentials$/);
    assert.match(reasons(`${other.url}/mcp`).join(), /^2 .*own connection$/);
    assert.doesNotMatch(JSON.stringify(keys), /secret/);
  });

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
}
