// Firefox stops a worker 30 s after its last event, and WebKit one that leaves a request unanswered for 70 s. These tests
// wait that out in real time, so they run side by side.
import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { launch } from "../support/browser.js";
import { sleep } from "../support/wait.js";
import { SHARE, STREAM, assertComplete, seen, startSite, watch } from "./site.js";

describe("the timers that stop a worker", { concurrency: true }, async () => {
  const [browser, webkit] = await Promise.all([launch({ after }, "firefox"), launch({ after }, "webkit")]);

  async function seventySeconds(t, open) {
    const site = await startSite(t, SHARE);
    const feed = site.feed("/a", { ids: false, retry: 4000 });
    const tabs = await site[open](browser, 2);
    await watch(tabs, "/a");
    await feed.settlesOn(1);
    const stop = feed.flow(10);
    await sleep(70_000);
    stop();
    await assertComplete(tabs, "/a", feed, 1);
    assert.equal(feed.requests.length, 2, "the upstream was kept");
    return { feed, tabs, logs: await Promise.all(tabs.map((tab) => seen(tab, "/a"))) };
  }

  test("with sw.js alone, 70 s of events without ids are all delivered, and retry is put back", async (t) => {
    const { feed, tabs, logs } = await seventySeconds(t, "open");
    assert.ok(logs.some(({ states }) => states.includes("error")));
    assert.deepEqual(
      logs.flatMap(({ hellos }) => hellos),
      ["hello", "hello"],
    );
    for (const tab of tabs) await tab.until(() => seen["/a"].source.readyState === EventSource.OPEN);
    feed.cut();
    await sleep(2000);
    assert.equal(feed.requests.length, 2, "no tab reconnects before the server's retry of 4 s");
  });

  test("with the page script, no tab sees an error either", async (t) => {
    const { logs } = await seventySeconds(t, "openScripted");
    assert.deepEqual(
      logs.map(({ states }) => states),
      [["open"], ["open"]],
    );
  });

  for (const engine of [browser, webkit]) {
    test(`in ${engine.name}, a stream outlasts a server that takes 85 s to send its head`, async (t) => {
      const site = await startSite(t);
      const responses = [];
      site.routes["/late"] = (_, response) => responses.push(response);
      const [tab] = await site.open(engine);
      await tab.evaluate(() => watch("/late"));
      await sleep(85_000);
      assert.equal(responses.length, 1);
      responses[0].writeHead(200, STREAM).write("data: at last\n\n");
      await tab.until(() => seen["/late"].data.includes("at last"));
    });
  }

  test("an event arrives after 90 s of silence", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a", { ids: false });
    const tabs = await site.open(browser);
    await watch(tabs, "/a");
    feed.send();
    await sleep(90_000);
    feed.send();
    await assertComplete(tabs, "/a", feed, 1);
    assert.equal(feed.requests.length, 1);
  });
});
