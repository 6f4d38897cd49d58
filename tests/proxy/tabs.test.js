// A tab that is frozen or crashes fares as it would natively, and no other tab can tell.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { sleep, until } from "../support/wait.js";
import { ASKS, metric, onHost, openTabs, runProxy, serveProxy, startApp, streamInEach } from "./setup.js";

/** Only the first has Web Locks. */
const SITES = { "a secure page": (url) => url, "plain HTTP": onHost };

/** Two of the hub's pings, after which it asks whether a silent tab lives. */
const SUSPECT_MS = 4000;

const crash = (tab) => void tab.send("Page.crash").catch(() => {});

inEachBrowser(
  "a tab",
  (browser) => {
    test("that is frozen for longer than a cut may last keeps its stream, and holds up no other", async (t) => {
      const event = `data: ${"x".repeat(100_000)}\n\n`;
      const frozen = [];
      for (const address of Object.values(SITES)) {
        const app = await startApp(t);
        const proxy = await serveProxy(t, { targets: [{ url: app.url }], limits: { resume_seconds: 1 } });
        const tabs = await openTabs(browser, address(proxy.url), 2);
        await streamInEach(app, tabs);
        await tabs[0].send("Page.setWebLifecycleState", { state: "frozen" });
        for (let count = 0; count < 20; count++) Object.values(app.streams).forEach((stream) => stream.write(event));
        await tabs[1].until(() => seen.own.data.length === 21);
        frozen.push(tabs[0]);
      }
      await sleep(12_000);
      for (const tab of frozen) {
        await tab.send("Page.setWebLifecycleState", { state: "active" });
        await tab.until(() => seen.own.data.length === 21 || seen.own.states.length > 1);
        assert.deepEqual(await tab.evaluate(() => seen.own.states), ["open"]);
      }
    });

    for (const [site, address] of Object.entries(SITES)) {
      test(`that crashes on ${site} ends its own stream, and the others' go on at their next byte`, async (t) => {
        const late = [];
        const app = await startApp(t, { "/late": (_, response) => late.push(response) });
        const proxy = await serveProxy(t, { targets: [{ url: app.url }], limits: { resume_seconds: 1 } });
        const tabs = await openTabs(browser, address(proxy.url), 4);
        await streamInEach(app, tabs);
        const post = (name, url, headers) => void read(name, url, { method: "POST", headers });
        await tabs[2].evaluate(post, "answer", "/stream/answer", ASKS);
        await tabs[3].evaluate(post, "late", "/late", ASKS);
        await until(async () => (await metric(proxy, "streams")) === 6 && (await metric(proxy, "tickets")) === 0);

        const sent = [];
        const ticker = setInterval(() => {
          sent.push(String(sent.length).padEnd(2000));
          for (const name of ["tab2", "tab3", "answer"]) app.streams[name]?.write(`data: ${sent.at(-1)}\n\n`);
        }, 20);
        t.after(() => clearInterval(ticker));
        crash(tabs[1]);
        await until(() => !app.streams.tab1, "the crashed tab's stream to end");
        // The worker runs in the first tab's process.
        crash(tabs[0]);
        await until(async () => (await metric(proxy, "links")) === 2, "a new worker's link");
        clearInterval(ticker);
        app.streams.answer.end();
        late[0].end("at last");

        const text = `retry: 200\n\n${sent.map((data) => `data: ${data}\n\n`).join("")}`;
        assert.equal(await tabs[2].until(() => seen.answer.end), "clean");
        assert.ok((await tabs[2].evaluate(() => seen.answer.text)) === text);
        assert.equal(await tabs[3].until(() => seen.late.end && seen.late.text), "at last");
        for (const tab of tabs.slice(2)) {
          const { data, states } = await tab.until((count) => seen.own.data[count] && seen.own, sent.length);
          assert.deepEqual([data.slice(1), states], [sent, ["open"]]);
        }
        assert.equal(app.requestsFor("/stream").length, 5);
        await until(() => !app.streams.tab0, "the stream of the worker's tab to end");
        assert.ok(app.streams.tab2 && app.streams.tab3);
      });
    }
  },
  ["chromium"],
);

inEachBrowser(
  "a tab",
  (browser) => {
    test("that is blocked on plain HTTP keeps its stream", async (t) => {
      const app = await startApp(t, { "/block": (_, response) => setTimeout(() => response.end(), SUSPECT_MS + 500) });
      const tabs = await openTabs(browser, onHost((await runProxy(t, app.url)).url), 2);
      await streamInEach(app, tabs);
      await tabs[1].evaluate(() => {
        const request = new XMLHttpRequest();
        request.open("GET", "/block", false);
        request.send();
      });
      app.streams.tab1.write("data: after\n\n");
      assert.deepEqual(await tabs[1].until(() => seen.own.data[1] && seen.own.states), ["open"]);
    });
  },
  ["webkit"],
);
