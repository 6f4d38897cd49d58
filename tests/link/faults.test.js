// Whatever breaks the link, its streams lose and repeat nothing.
import { test } from "node:test";
import { BROWSERS, launch } from "../support/browser.js";
import { until } from "../support/wait.js";
import { assertComplete, inEachBrowser, startSite, startTraffic } from "./site.js";

/** Opens each channel in each of `tabCount` tabs. No two streams have the same URL. */
async function watchEverywhere(site, tabCount, channels) {
  const streams = [];
  for (let index = 0; index < tabCount; index++) {
    const urls = channels.map((channel) => site.url(channel, `tab-${index}`));
    streams.push(...(await site.watchAll(await site.open(), urls)));
  }
  for (const stream of streams) await stream.subscribed();
  await site.onOneLink(streams.length);
  return streams;
}

/** Waits until each stream has been greeted `count` times, so has reconnected one time fewer. */
async function greeted(streams, count) {
  for (const stream of streams) await stream.received("pusher:connection_established", count);
}

inEachBrowser({
  async "10 tabs x 10 URLs hold one connection, through a reload of nginx and a cut in mid-traffic"(t, browser) {
    const site = await startSite(t, browser, { pageScript: false });
    const channels = Array.from({ length: 10 }, (_, index) => `room-${index}`);
    const streams = await watchEverywhere(site, 10, channels);

    const traffic = startTraffic(t, site.bridge, channels);
    await traffic.more(5);
    await site.nginx.reload();
    await traffic.more(5);
    await site.onOneLink(100);
    site.proxy.cut();
    await greeted(streams, 2);
    await traffic.more(5);

    await assertComplete(streams, await traffic.stop());
    await site.onOneLink(100);
  },

  async "a restarted bridge, stopped or killed, replays what was published before the tabs came back"(t, browser) {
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
      // Otherwise a quick reconnect could meet nginx's 502, which closes any EventSource for good.
      site.proxy.stall();
      await site.bridge[way]();
      await site.bridge.start();
      await publish(`after the ${way}`);
      site.proxy.resume();
    }
    await assertComplete(streams, sent);
    await site.onOneLink(4);
  },
});

const STOPS = {
  chromium: { pageScript: true, stop: (browser) => browser.stopWorkers() },
  // Firefox stops the worker by itself, here too soon for the gateway to prevent it.
  firefox: { pageScript: false, stop: () => {}, prefs: { "dom.serviceWorkers.idle_timeout": 2000 } },
};

for (const name of BROWSERS) {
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
