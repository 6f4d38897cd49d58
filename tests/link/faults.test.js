// Whatever breaks the link, its streams lose and repeat nothing.
import assert from "node:assert/strict";
import { test } from "node:test";
import { BROWSERS, inEachBrowser, launch } from "../support/browser.js";
import { until } from "../support/wait.js";
import { assertComplete, startSite, startTraffic } from "./site.js";

/** Opens each channel in each of `tabCount` tabs. No two streams have the same URL. */
async function watchEverywhere(site, tabCount, channels) {
  const streams = [];
  for (let index = 0; index < tabCount; index++) {
    const urls = channels.map((channel) => site.url(channel, `tab-${index}`));
    streams.push(...(await site.watchAll(await site.open(), urls)));
  }
  await Promise.all(streams.map((stream) => stream.subscribed()));
  await site.onOneLink(streams.length);
  return streams;
}

/** Waits until each stream has been greeted `count` times, so has reconnected one time fewer. */
async function greeted(streams, count) {
  await Promise.all(streams.map((stream) => stream.received("pusher:connection_established", count)));
}

inEachBrowser("a link that breaks", (browser) => {
  const tabs = browser.name === "chromium" ? 10 : 3;

  test(`${tabs} tabs x 10 URLs hold one connection, through a reload of nginx and a cut in mid-traffic`, async (t) => {
    const site = await startSite(t, browser, { pageScript: false });
    const channels = Array.from({ length: 10 }, (_, index) => `room-${index}`);
    const streams = await watchEverywhere(site, tabs, channels);

    const traffic = startTraffic(t, site.bridge, channels);
    await traffic.more(5);
    await site.nginx.reload();
    await traffic.more(5);
    await site.onOneLink(streams.length);
    site.proxy.cut();
    await greeted(streams, 2);
    await traffic.more(5);

    await assertComplete(streams, await traffic.stop());
    await site.onOneLink(streams.length);
  });

  test("streams outlast the 502s of a restarted bridge, stopped or killed, and miss nothing", async (t) => {
    const site = await startSite(t, browser);
    const streams = await watchEverywhere(site, 2, ["a", "b"]);
    const sent = [];
    async function publish(data) {
      await site.bridge.publish(["a", "b"], "message", data);
      sent.push(data);
    }

    await publish("at first");
    for (const way of ["stop", "kill"]) {
      await assertComplete(streams, sent);
      const refusals = async () => (await site.accessLog()).split('" 502 ').length;
      const before = await refusals();
      await site.bridge[way]();
      await until(async () => (await refusals()) > before, "a reconnect to meet nginx's 502");
      await site.bridge.start();
      await publish(`after the ${way}`);
    }
    await assertComplete(streams, sent);
    await site.onOneLink(4);
  });

  test("streams that are closed as they open, under traffic, leave nothing on the bridge", async (t) => {
    const earlierLines = browser.console.length;
    // Only the page script can tell WebKit's worker of a close before a prompt answer.
    const site = await startSite(t, browser, { pageScript: browser.name === "webkit" });
    const [steady] = await watchEverywhere(site, 1, ["a"]);
    const traffic = startTraffic(t, site.bridge, ["a"]);
    await steady.tab.evaluate(async (url) => {
      const flicker = async (lane) => {
        for (let round = 0; round < 60; round++) {
          const source = new EventSource(url);
          await new Promise((resolve) => setTimeout(resolve, (round * 7 + lane) % 40));
          source.close();
        }
      };
      await Promise.all([0, 1, 2, 3, 4].map(flicker));
    }, site.url("a"));
    await site.onOneLink(1);
    await assertComplete([steady], await traffic.stop());
    assert.deepEqual(
      browser.console.slice(earlierLines).filter((line) => /Tabwire|RuntimeError/.test(line)),
      [],
    );
  });

  // The engines do not differ in what follows.
  if (browser.name !== "chromium") return;

  test("a link that goes silent without closing is replaced", async (t) => {
    const site = await startSite(t, browser, { config: { heartbeat_seconds: 1 } });
    const streams = await watchEverywhere(site, 1, ["a", "b"]);
    site.proxy.silence();
    await site.bridge.publish(["a", "b"], "message", "unheard at first");
    await assertComplete(streams, ["unheard at first"]);
  });
});

const STOPS = {
  chromium: { pageScript: true, stop: (browser) => browser.stopWorkers() },
  // Firefox stops the worker by itself, here too soon for the gateway to prevent it.
  firefox: { pageScript: false, stop: () => {}, prefs: { "dom.serviceWorkers.idle_timeout": 2000 } },
};

// WebKit's worker cannot be stopped from outside.
for (const name of BROWSERS.filter((one) => one in STOPS)) {
  test(`${name}: a worker that is stopped twice in mid-traffic loses nothing`, async (t) => {
    const { pageScript, stop, prefs } = STOPS[name];
    const browser = await launch(t, name, { prefs });
    const site = await startSite(t, browser, { pageScript });
    const streams = await watchEverywhere(site, 3, ["a", "b"]);

    const traffic = startTraffic(t, site.bridge, ["a", "b"]);
    for (const greetings of [2, 3]) {
      await traffic.more(5);
      await stop(browser);
      await greeted(streams, greetings);
    }
    await traffic.more(5);

    await assertComplete(streams, await traffic.stop());
    await site.onOneLink(6);
    await browser.closeTabs();
    await until(async () => (await site.bridge.stats()).streams === 0, "the streams to end with their tabs");
  });
}
