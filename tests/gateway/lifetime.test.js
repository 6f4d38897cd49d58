// Firefox stops a worker 30 s after its last event. Here it does so after 10 s, and the worker's clock runs three times
// as fast to match. The tests wait that out twice over, side by side.
import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { launch } from "../support/browser.js";
import { sleep } from "../support/wait.js";
import { STREAM, assertComplete, seen, startSite, watch } from "./site.js";

const SPEED = 3;
const IDLE_MS = 30_000 / SPEED;
const WAIT_MS = 2.3 * IDLE_MS;

describe("Firefox's timer that stops a worker", { concurrency: true }, async () => {
  const prefs = { "dom.serviceWorkers.idle_timeout": IDLE_MS, "dom.serviceWorkers.idle_extended_timeout": IDLE_MS };
  const browser = await launch({ after }, "firefox", { prefs });

  async function flowForLong(t, open, speed) {
    const site = await startSite(t, { speed });
    const feed = site.feed("/a", { ids: false, retry: 4000 });
    const tabs = await site[open](browser, 2);
    await watch(tabs, "/a");
    const stop = feed.flow(10);
    await sleep(WAIT_MS);
    stop();
    await assertComplete(tabs, "/a", feed, 1);
    assert.equal(feed.requests.length, 2, "the upstream was kept");
    return { feed, tabs, logs: await Promise.all(tabs.map((tab) => seen(tab, "/a"))) };
  }

  test("with sw.js alone, events without ids are all delivered, and retry is put back", async (t) => {
    const { feed, tabs, logs } = await flowForLong(t, "open", SPEED);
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
    const { logs } = await flowForLong(t, "openScripted", 1);
    assert.deepEqual(
      logs.map(({ states }) => states),
      [["open"], ["open"]],
    );
  });

  test("a stream outlasts a server that is late with its head, and sees nothing of it", async (t) => {
    const site = await startSite(t, { speed: SPEED });
    const responses = [];
    site.routes["/late"] = (_, response) => responses.push(response);
    const [tab] = await site.open(browser);
    await tab.evaluate(() => watch("/late"));
    await sleep(WAIT_MS);
    assert.equal(responses.length, 1);
    responses[0].writeHead(200, STREAM).write("data: at last\n\n");
    await tab.until(() => seen["/late"].data.includes("at last"));
    assert.equal((await seen(tab, "/late")).states[0], "open");
  });

  test("an event arrives after a long silence", async (t) => {
    const site = await startSite(t, { speed: SPEED });
    const feed = site.feed("/a", { ids: false });
    const tabs = await site.open(browser);
    await watch(tabs, "/a");
    feed.send();
    await sleep(WAIT_MS);
    feed.send();
    await assertComplete(tabs, "/a", feed, 1);
    assert.equal(feed.requests.length, 1);
  });
});
