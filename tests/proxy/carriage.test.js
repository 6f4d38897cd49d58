// Many tabs on one connection: through cuts, outages and a full pool, and as tabs come and go.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { ASKS, isFrozen, metric, onHost, openTabs, runProxy, serveProxy, startApp, streamInEach } from "./setup.js";

const names = (app) => Object.keys(app.streams).toSorted();

/** An app, its proxy, and before that a network which can be cut. `url` is plain HTTP, and not localhost. */
async function start(t, options) {
  const app = await startApp(t);
  const proxy = await (options ? serveProxy(t, { targets: [{ url: app.url }], ...options }) : runProxy(t, app.url));
  const network = await startProxy(t, proxy.url);
  return { app, proxy, network, url: onHost(network.url) };
}

inEachBrowser("carriage", (browser) => {
  test("the control: without the proxy, six streams freeze the site", async (t) => {
    const app = await startApp(t);
    const tab = await browser.open(app.url);
    await tab.evaluate(() => [1, 2, 3, 4, 5, 6].forEach((name) => watch(name, `/stream/${name}`)));
    await until(() => names(app).length === 6);
    assert.ok(await isFrozen(tab));
  });

  test("on plain HTTP, eight tabs read their own bytes on one connection, through cuts and the first tab's end", async (t) => {
    const { app, proxy, network, url } = await start(t);
    const tabs = await openTabs(browser, url, 8);
    assert.deepEqual(await tabs[0].evaluate(() => [isSecureContext, localStorage.length]), [false, 0]);
    assert.equal(await metric(proxy, "links"), 0);
    // The first request of a route that does not ask for a stream is the one that shows what the route is.
    await tabs[0].evaluate(() => void read("first", "/stream/answer0", { method: "POST" }));
    await tabs[0].until(() => seen.first.status);
    await tabs[0].evaluate(() => seen.first.close());
    for (const [index, tab] of tabs.entries()) {
      await tab.until(() => localStorage.length > 0);
      await tab.evaluate((n) => {
        watch("events", `/stream/events${n}`);
        void read("answer", `/stream/answer${n}`, { method: "POST", body: `question ${n}` });
      }, index + 1);
    }
    for (const tab of tabs) await tab.until(() => seen.events.states.length > 0 && seen.answer.status);
    await until(() => network.streams === 1 && names(app).length === 16, "16 streams on one connection");
    const { streams, upstreams, proxy: link } = await tabs[7].evaluate(() => tabwire.status());
    assert.deepEqual([streams, upstreams, link.state, link.holder], [16, 1, "open", "worker"]);

    let count = 0;
    const sendToAll = () => {
      for (const name of names(app)) app.streams[name].write(`data: ${name} ${count}\n\n`);
      count += 1;
    };
    const ticker = setInterval(sendToAll, 50);
    t.after(() => clearInterval(ticker));
    for (let cuts = 1; cuts <= 3; cuts++) {
      network.refusing = true;
      network.cut();
      if (cuts === 2) await tabs[0].close();
      const cutAt = count;
      await until(() => count > cutAt + 8);
      network.refusing = false;
      await until(() => network.streams === 1, "the link to resume");
    }
    clearInterval(ticker);

    const all = (name) => Array.from({ length: count }, (_, number) => `${name} ${number}`);
    for (const [index, tab] of [...tabs.entries()].slice(1)) {
      await tab.until((last) => seen.events.data.length > last && seen.answer.text.endsWith(` ${last}\n\n`), count - 1);
      const { events, answer } = await tab.evaluate(() => seen);
      assert.deepEqual(events, { data: all(`events${index + 1}`), states: ["open"] });
      const blocks = all(`answer${index + 1}`).map((data) => `data: ${data}\n\n`);
      assert.deepEqual([answer.text, answer.end], [`retry: 200\n\n${blocks.join("")}`, undefined]);
    }
    assert.equal(app.requestsFor("/stream").length, 17);
    assert.equal(await tabs[1].evaluate(async () => (await fetch("/ping")).text()), "pong");

    await tabs[1].evaluate(() => [seen.events.close(), seen.answer.close()]);
    await until(
      () => names(app).length === 12,
      () => `the app to see two tabs' streams close: ${names(app)}`,
    );
    await browser.closeTabs();
    await until(
      () => names(app).length === 0,
      () => `the last tab's streams to close: ${names(app)}`,
      { timeout: 20_000 },
    );
  });

  test("a first visit that opens seven streams at once holds one connection", async (t) => {
    const { app, network } = await start(t);
    const script = `for (let n = 1; n <= 7; n++) new EventSource("/stream/" + n)`;
    app.routes["/"] = (_, response) =>
      response.setHeader("content-type", "text/html").end(`<script>${script}</script>`);
    const tab = await browser.open(network.url);
    await until(() => names(app).length === 7 && network.streams === 1, "seven streams on one connection");
    assert.deepEqual(await tab.evaluate(() => navigator.serviceWorker.getRegistrations()), []);
  });

  test("a stream goes on while five uploads take the other connections", async (t) => {
    const { app, network } = await start(t);
    app.routes["/upload"] = () => {};
    const [tab] = await openTabs(browser, network.url);
    await tab.evaluate((headers) => void read("it", "/stream/a", { headers }), ASKS);
    await tab.until(() => seen.it.status);
    await tab.evaluate(() => [1, 2, 3, 4, 5].forEach((n) => read(n, `/upload/${n}`, { method: "POST", body: "file" })));
    await until(() => app.requestsFor("/upload").length === 5);
    app.streams.a.write("x".repeat(100_000));
    await tab.until(() => seen.it.text.length > 100_000);
    assert.equal(app.requestsFor("/stream").length, 1);
  });

  test("a stream retries while the app is down, and after the proxy restarts, from its last id", async (t) => {
    const app = await startApp(t);
    const proxy = await runProxy(t, app.url);
    const [tab] = await openTabs(browser, proxy.url);
    await tab.evaluate(() => watch("a", "/stream/a"));
    const exchange = async (id, lastId) => {
      await until(() => app.streams.a, `the stream for event ${id}`);
      assert.equal(app.requestsFor("/stream").at(-1).headers["last-event-id"], lastId);
      app.streams.a.write(`id: ${id}\ndata: ${id}\n\n`);
      await tab.until((data) => seen.a.data.includes(data), id);
    };
    await exchange("1", undefined);

    app.server.close().closeAllConnections();
    await until(async () => (await metric(proxy, "unreachable_total")) >= 2, "two attempts");
    app.server.listen(new URL(app.url).port, "127.0.0.1");
    await exchange("2", "1");

    await proxy.kill();
    await until(() => !app.streams.a);
    await proxy.start();
    await exchange("3", "2");
    await until(async () => (await metric(proxy, "streams")) === 1, "the stream to be carried");
    assert.deepEqual(await tab.evaluate(() => seen.a.data), ["1", "2", "3"]);
  });

  test("a page comes back from the back/forward cache whenever it would natively, and its stream goes on", async (t) => {
    async function leaveAndReturn(app, url) {
      const tab = await browser.open(url);
      await streamInEach(app, [tab]);
      app.streams.tab0.write("id: 7\ndata: before\n\n");
      await tab.until(() => seen.own.data.includes("before"));
      // The page may be gone before it has answered.
      await tab.evaluate(() => location.assign("/?away")).catch(() => {});
      await tab.until(() => location.search === "?away" && document.readyState === "complete");
      await tab.back();
      await tab.until(() => location.search === "" && window.seen);
      return Object.assign(tab, { isRestored: await tab.evaluate(() => "own" in seen) });
    }
    const plain = await startApp(t);
    const native = await leaveAndReturn(plain, plain.url);
    await native.close();
    const { app, network } = await start(t);
    const tab = await leaveAndReturn(app, network.url);
    t.diagnostic(`restored: natively ${native.isRestored}, carried ${tab.isRestored}`);
    assert.ok(tab.isRestored || !native.isRestored);
    if (!tab.isRestored) return void (await until(() => !app.streams.tab0));
    await until(() => app.streams.tab0 && app.requestsFor("/stream").at(-1).headers["last-event-id"] === "7");
    app.streams.tab0.write("data: after\n\n");
    assert.deepEqual(await tab.until(() => seen.own.data[2] && seen.own.data), ["for 0", "before", "after"]);
  });

  test("a live rule still cuts the app's connections to one, and other streams are carried", async (t) => {
    const { app, proxy } = await start(t, { gateway: { rules: [{ path: "/stream/feed", mode: "live" }] } });
    const tabs = await openTabs(browser, proxy.url, 2);
    for (const tab of tabs) await tab.evaluate(() => watch("feed", "/stream/feed"));
    for (const tab of tabs) await tab.until(() => seen.feed.states.includes("open"));
    app.streams.feed.write("data: for all\n\n");
    for (const tab of tabs) await tab.until(() => seen.feed.data.includes("for all"));
    assert.equal(app.requestsFor("/stream").length, 1);
    await streamInEach(app, tabs);
    assert.equal(await metric(proxy, "streams"), 2);
  });
});

inEachBrowser(
  "carriage, where engines do not differ",
  (browser) => {
    test("reset(), disable() and enable() act on every tab", async (t) => {
      const { app, proxy, url } = await start(t);
      const tabs = await openTabs(browser, url, 2);
      await streamInEach(app, tabs);
      for (const [index, [command, carried]] of [
        ["reset", 2],
        ["disable", 0],
        ["enable", 2],
      ].entries()) {
        await tabs[0].evaluate((name) => tabwire[name](), command);
        await tabs[1].until((count) => seen.own.states.length === count, 2 * index + 3);
        await until(async () => (await metric(proxy, "streams")) === carried && names(app).length === 2, command);
        assert.equal((await tabs[1].evaluate(() => tabwire.status())).state, carried ? "on" : "disabled");
      }
    });

    test("the browser reports its counts, and the answer switches carrying off and on", async (t) => {
      const { app, proxy, url } = await start(t, { gateway: { report: "/report" } });
      let enabled = true;
      app.routes["/report"] = (_, response) => response.end(JSON.stringify({ enabled }));
      const reported = () => JSON.parse(app.requestsFor("/report").at(-1).body);
      const tabs = await openTabs(browser, url, 2);
      await streamInEach(app, tabs);
      await until(() => reported().streams === 2 && reported().connections === 1);

      enabled = false;
      await tabs[0].evaluate(() => watch("more", "/stream/more"));
      await tabs[1].until(async () => (await tabwire.status()).disabledBy === "fleet");
      enabled = true;
      await until(() => reported().streams === 0);
      await until(async () => (await metric(proxy, "streams")) === 3, "the streams to return");
    });

    test("the config names routes to carry from their first request, or never, and status() says why not", async (t) => {
      const { app, proxy, url } = await start(t, {
        streams: { always: ["POST /stream/al*"], never: ["/stream/never"] },
      });
      const [tab] = await openTabs(browser, url);
      await tab.evaluate(() => {
        void read("always", "/stream/always", { method: "POST" });
        void read("first", "/stream/first", { method: "POST" });
        watch("never", "/stream/never");
      });
      await tab.until(() => seen.always.status && seen.first.status && seen.never.states.length > 0);
      assert.deepEqual([names(app).length, await metric(proxy, "streams")], [3, 1]);
      assert.deepEqual((await tab.evaluate(() => tabwire.status())).proxy.notCarried, [
        { route: "GET /stream/never", reason: "a rule says so" },
        { route: "POST /stream/first", reason: "it was its route's first" },
      ]);
    });

    test("where no link can be opened, an answer is collected, and later streams are native", async (t) => {
      const { app, proxy, url } = await start(t, { limits: { links: 1 } });
      await fetch(`${proxy.url}/_tabwire/link`, { method: "POST", body: `{"call":"open","link":"${"0".repeat(32)}"}` });
      const [tab] = await openTabs(browser, url);
      await tab.evaluate((headers) => void read("it", "/stream/a", { method: "POST", headers }), ASKS);
      await tab.until(() => seen.it.status);
      app.streams.a.end("the answer");
      assert.equal(await tab.until(() => seen.it.end && seen.it.text), "retry: 200\n\nthe answer");
      await streamInEach(app, [tab]);
      assert.match((await tab.evaluate(() => tabwire.status())).proxy.notCarried[0].reason, /refused a link/);
    });
  },
  ["chromium"],
);
