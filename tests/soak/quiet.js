// Hidden tabs on a stream that is silent but for one event a minute. Nothing touches the tabs in between.
import assert from "node:assert/strict";
import { Feed } from "../compat/feed.js";
import { page, startSite } from "../compat/site.js";
import { sleep, until } from "../support/wait.js";
import { register } from "../support/worker.js";

/** Gives the number of events that each tab got, all on the upstream that the tabs first settled on. */
export async function stayQuiet(t, browser, setup, minutes) {
  const site = await startSite(t);
  const feed = new Feed();
  let requests = 0;
  site.serve("/", page(setup.head));
  site.app.get("/events", (request, response) => {
    requests += 1;
    return feed.stream(request, response);
  });

  const tabs = [await browser.open(site.url)];
  await register(tabs[0]);
  tabs.push(...(await browser.openMany(2, site.url)));
  for (const tab of tabs) {
    await tab.until(() => navigator.serviceWorker.controller !== null);
    await tab.evaluate(() => {
      window.seen = [];
      window.source = new EventSource("/events");
      source.onmessage = ({ data }) => seen.push(`${data} ${document.visibilityState}`);
    });
    await tab.until(() => source.readyState === EventSource.OPEN);
  }
  await browser.tabs[0].activate();
  await until(() => (site.tick(), site.streams === 1), "one upstream", { timeout: 90_000, interval: 200 });

  const settled = requests;
  // WebKit's tabs are windows.
  const visibility = browser.name === "webkit" ? "visible" : "hidden";
  const expected = [];
  for (let minute = 1; minute <= minutes; minute++) {
    await sleep(60_000);
    feed.publish(minute);
    expected.push(`${minute} ${visibility}`);
  }
  for (const tab of tabs) {
    assert.deepEqual(await tab.until((count) => seen.length >= count && seen, minutes), expected);
  }
  assert.deepEqual({ upstreams: site.streams, reconnects: requests - settled }, { upstreams: 1, reconnects: 0 });
  for (const tab of tabs) await tab.close();
  return expected.length;
}
