// Hidden tabs that join, leave and lose their connections at random, and streams that open and close, while
// numbered events flow.
import assert from "node:assert/strict";
import { Feed } from "../compat/feed.js";
import { page, startSite } from "../compat/site.js";
import { startBridge } from "../support/bridge.js";
import { startProxy } from "../support/proxy.js";
import { defer } from "../support/scope.js";
import { sleep, until } from "../support/wait.js";
import { register } from "../support/worker.js";

const EVENTS_PER_SECOND = 10;
const [FEWEST_TABS, MOST_TABS] = [2, 7];

/** Runs in the page. It keeps counts and no events, so the page itself does not grow. */
function follow(urls) {
  window.tallies = urls.map((url) => {
    const tally = { last: 0, received: 0, faults: [], source: new EventSource(url) };
    tally.source.addEventListener("tabwire:gap", () => tally.faults.push("a gap"));
    tally.source.onmessage = ({ data }) => {
      if (tally.last > 0 && Number(data) !== tally.last + 1) tally.faults.push(`${url}: ${data} after ${tally.last}`);
      tally.last = Number(data);
      tally.received += 1;
    };
    return tally;
  });
}

/** Runs in the page. It opens streams and closes them before or just after their first bytes. */
async function flicker(urls, delays, waitsForOpen) {
  for (const delay of delays) {
    const sources = urls.map((url) => new EventSource(url));
    const isSettled = (source) => new Promise((resolve) => (source.onopen = source.onerror = resolve));
    if (waitsForOpen) await Promise.all(sources.map(isSettled));
    // A hidden tab's timers are slowed, and its messages are not.
    for (const end = performance.now() + delay; performance.now() < end;) {
      const { port1, port2 } = new MessageChannel();
      await new Promise((resolve) => ((port1.onmessage = resolve), port2.postMessage(0)));
      port1.close();
    }
    for (const source of sources) source.close();
  }
}

/** One origin. Each tab reads a plain server's stream, which is shared, and a bridge's, which is linked. */
export class Churn {
  counts = { joins: 0, leaves: 0, cuts: 0, flickers: 0, deliveries: 0 };
  faults = [];
  #tabs = [];
  #feed = new Feed();
  #publishing = true;

  constructor(browser, setup, random) {
    Object.assign(this, { browser, setup, random });
  }

  async start(t) {
    const site = await startSite(t);
    site.serve("/", page(this.setup.head));
    site.serve("/status", page('<script src="/tabwire.js"></script>'));
    site.app.get("/events", (request, response) => this.#feed.stream(request, response));
    this.bridge = await startBridge(t);
    this.proxies = [await startProxy(t, site.url), await startProxy(t, this.bridge.url)];
    this.origin = this.proxies[0].url;

    const traffic = this.#publish();
    defer(t, () => {
      this.#publishing = false;
      return traffic;
    });
    const installer = await this.browser.open(this.origin);
    await register(installer);
    await installer.close();
  }

  async #publish() {
    while (this.#publishing) {
      await this.bridge.publish("numbers", "message", String(this.#feed.head + 1));
      this.#feed.publish(this.#feed.head + 1);
      await sleep(1000 / EVENTS_PER_SECOND);
    }
  }

  async step() {
    const { chance, pick } = this.random;
    if (this.#tabs.length < FEWEST_TABS) return this.#join();
    if (chance(0.25)) return this.#flicker(pick(this.#tabs));
    if (chance(0.2)) {
      this.counts.cuts += 1;
      return pick(this.proxies).cut({ streamsOnly: true });
    }
    return this.#tabs.length < MOST_TABS && chance(0.55) ? this.#join() : this.#leave(pick(this.#tabs));
  }

  #urls(channel) {
    return ["/events", this.proxies[1].url + this.bridge.ssePath("numbers", channel)];
  }

  async #flicker(tab) {
    const delays = Array.from({ length: 10 }, () => this.random.below(40));
    // Only the page script can tell WebKit's worker of every close before an answer. The manual lists that difference.
    const waitsForOpen = this.browser.name === "webkit" && !(await tab.evaluate(() => "tabwire" in window));
    await tab.evaluate(flicker, this.#urls("flicker"), delays, waitsForOpen);
    this.counts.flickers += delays.length;
  }

  async #join() {
    const tab = await this.browser.open(this.origin);
    await this.browser.tabs[0].activate();
    await tab.evaluate(follow, this.#urls(`tab-${++this.counts.joins}`));
    await tab.until(() => tallies.every(({ received }) => received > 0));
    this.#tabs.push(tab);
  }

  /** A tab has to catch up before it goes, so a stream that has gone silent fails too. */
  async #leave(tab) {
    await tab.until((head) => tallies.every(({ last }) => last >= head), this.#feed.head);
    // WebKit's tabs are windows.
    if (this.browser.name !== "webkit") assert.equal(await tab.evaluate(() => document.visibilityState), "hidden");
    for (const { received, faults } of await tab.evaluate(() => tallies)) {
      this.counts.deliveries += received;
      this.faults.push(...faults);
    }
    const way = this.random.pick(["close the streams", "navigate", "close the tab"]);
    if (way === "close the streams") await tab.evaluate(() => tallies.forEach(({ source }) => source.close()));
    if (way === "navigate") await tab.navigate("about:blank");
    await tab.close();
    this.#tabs = this.#tabs.filter((other) => other !== tab);
    this.counts.leaves += 1;
  }

  #upstreams(count) {
    const found = () => this.proxies.map((proxy) => proxy.streams);
    const what = () => `${count} upstream to each server, not ${found()}`;
    return until(() => found().every((streams) => streams === count), what, { timeout: 60_000 });
  }

  #subscribers(count) {
    return until(async () => (await this.bridge.stats()).streams === count, `${count} streams on the bridge`);
  }

  /** All tabs must be on one upstream per server, and leave nothing behind. */
  async finish() {
    if (this.#tabs.length === 0) await this.#join();
    await this.#upstreams(1);
    await this.#subscribers(this.#tabs.length);
    while (this.#tabs.length > 0) await this.#leave(this.#tabs[0]);
    await this.#upstreams(0);
    await this.#subscribers(0);
    this.faults.push(...this.browser.console.filter((line) => /RuntimeError|the gateway failed/.test(line)));
  }
}
