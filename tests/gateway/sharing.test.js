import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { inEachBrowser } from "../support/browser.js";
import { sleep, until } from "../support/wait.js";
import { SHARE, STREAM, assertComplete, built, ping, seen, skip, startSite, watch } from "./site.js";

test("sw.js is at most 100 KB gzipped", () => {
  assert.ok(gzipSync(built("sw.js")).length <= 100_000);
});

inEachBrowser("many tabs", (browser) => {
  // The differential has twenty streams in each engine, on fewer pages.
  const crowd = browser.name === "chromium" ? 20 : 7;

  test(`${crowd} tabs on 2 URLs settle on 2 connections, get each event once, and can still fetch`, async (t) => {
    const site = await startSite(t);
    const feeds = { "/a": site.feed("/a"), "/b": site.feed("/b", { ids: false }) };
    const tabs = await site.open(browser, crowd);
    const stops = Object.values(feeds).map((feed) => feed.flow(10));
    await Promise.all(tabs.map((tab) => tab.evaluate(() => ["/a", "/b"].forEach((url) => watch(url)))));
    for (const tab of tabs) await tab.until(() => Object.values(seen).every((log) => log.data.length > 0));
    for (const feed of Object.values(feeds)) await feed.settlesOn(1);
    assert.equal(await ping(tabs.at(-1)), "pong");

    stops.forEach((stop) => stop());
    for (const [url, feed] of Object.entries(feeds)) {
      feed.send();
      await assertComplete(tabs, url, feed);
      for (const tab of tabs) {
        const { hellos, states } = await seen(tab, url);
        assert.deepEqual({ hellos, states }, { hellos: ["hello"], states: ["open"] });
      }
    }
  });

  for (const mode of ["auto", "share"]) {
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
});
