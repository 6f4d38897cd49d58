// Many tabs on one connection, through cuts and outages.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { inEachBrowser, isFrozen, metric, openTabs, runProxy, serveProxy, startApp } from "./setup.js";

const names = (app) => Object.keys(app.streams).toSorted();

inEachBrowser("carriage", (browser) => {
  test("the control: without the proxy, six streams freeze the site", async (t) => {
    const app = await startApp(t);
    const tab = await browser.open(app.url);
    await tab.evaluate(() => [1, 2, 3, 4, 5, 6].forEach((name) => watch(name, `/stream/${name}`)));
    await until(() => names(app).length === 6);
    assert.ok(await isFrozen(tab));
  });

  test("eight tabs read exactly their own bytes on one connection, through repeated cuts", async (t) => {
    const app = await startApp(t);
    const proxy = await runProxy(t, app.url);
    const network = await startProxy(t, proxy.url);
    const tabs = await openTabs(browser, network.url, 8);
    // The first request of a route that does not ask for a stream is the one that shows what the route is.
    await tabs[0].evaluate(() => void read("first", "/stream/answer0", { method: "POST" }));
    await tabs[0].until(() => seen.first.status);
    await tabs[0].evaluate(() => seen.first.close());
    await tabs.at(-1).until(() => localStorage.length > 0);
    for (const [index, tab] of tabs.entries()) {
      await tab.evaluate((n) => {
        watch("events", `/stream/events${n}`);
        void read("answer", `/stream/answer${n}`, { method: "POST", body: `question ${n}` });
      }, index + 1);
    }
    for (const tab of tabs) await tab.until(() => seen.events.states.length > 0 && seen.answer.status);
    await until(() => network.streams === 1 && names(app).length === 16, "16 streams on one connection");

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
      const cutAt = count;
      await until(() => count > cutAt + 8);
      network.refusing = false;
      await until(() => network.streams === 1, "the link to resume");
    }
    clearInterval(ticker);

    const all = (name) => Array.from({ length: count }, (_, number) => `${name} ${number}`);
    for (const [index, tab] of tabs.entries()) {
      await tab.until((last) => seen.events.data.length > last && seen.answer.text.endsWith(` ${last}\n\n`), count - 1);
      const { events, answer } = await tab.evaluate(() => seen);
      assert.deepEqual(events, { data: all(`events${index + 1}`), states: ["open"] });
      const blocks = all(`answer${index + 1}`).map((data) => `data: ${data}\n\n`);
      assert.deepEqual([answer.text, answer.end], [`retry: 200\n\n${blocks.join("")}`, undefined]);
    }
    assert.equal(app.requestsFor("/stream").length, 17);
    assert.equal(network.streams, 1);
    assert.ok((await metric(proxy, "resumes_total")) >= 3);
    assert.equal(await tabs[0].evaluate(async () => (await fetch("/ping")).text()), "pong");

    await tabs[0].evaluate(() => [seen.events.close(), seen.answer.close()]);
    await tabs[1].close();
    await until(
      () => !names(app).some((name) => /[12]$/.test(name)),
      () => `the app to see two tabs' streams close: ${names(app)}`,
    );
    assert.equal(names(app).length, 12);
  });

  test("a first visit that opens seven streams at once holds one connection", async (t) => {
    const app = await startApp(t);
    const script = `for (let n = 1; n <= 7; n++) new EventSource("/stream/" + n)`;
    app.routes["/"] = (_, response) =>
      response.setHeader("content-type", "text/html").end(`<script>${script}</script>`);
    const network = await startProxy(t, (await runProxy(t, app.url)).url);
    await browser.open(network.url);
    await until(() => names(app).length === 7 && network.streams === 1, "seven streams on one connection");
  });

  test("a live rule still cuts the app's connections to one", async (t) => {
    const app = await startApp(t);
    const gateway = { rules: [{ path: "/stream/feed", mode: "live" }] };
    const tabs = await openTabs(browser, (await serveProxy(t, { targets: [{ url: app.url }], gateway })).url, 2);
    for (const tab of tabs) await tab.evaluate(() => watch("feed", "/stream/feed"));
    for (const tab of tabs) await tab.until(() => seen.feed.states.includes("open"));
    app.streams.feed.write("data: for all\n\n");
    for (const tab of tabs) await tab.until(() => seen.feed.data.includes("for all"));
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
    assert.equal(await metric(proxy, "streams"), 1);
    assert.deepEqual(await tab.evaluate(() => seen.a.data), ["1", "2", "3"]);
  });
});
