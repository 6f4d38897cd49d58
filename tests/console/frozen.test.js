// The demo and the console, when streams hold all six of a site's connections. Only here do the engines differ.
import assert from "node:assert/strict";
import test from "node:test";
import { startBridge, startTabwireProxy } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { printedConsole, startDemo, startSite } from "./site.js";
import { ADMIN_TOKEN, click, clickButton, reads, shows } from "./tabs.js";

async function freeze(tab, site) {
  await tab.evaluate(() => void (window.sources = Array.from({ length: 7 }, () => new EventSource("/events"))));
  await until(() => site.streams.size === 6, "six streams");
}

async function workTheSwitch(tab) {
  await tab.evaluate(() => void (location.hash = "fleet"));
  for (const word of ["off", "on"]) {
    await clickButton(tab, `Turn gateways ${word}`);
    await clickButton(tab, `Turn ${word}`);
    await reads(tab, "main", new RegExp(`Live[^]*Gateways are turned ${word}`));
  }
}

inEachBrowser("a frozen site", (browser) => {
  test("the demo freezes without the gateway, its count goes on, and its switch recovers it", async (t) => {
    const { wire } = await startDemo(t);
    const [first, , front] = await browser.openMany(3, wire.url);
    await shows(front, "verdict", /on: 9 streams on 1 connection/);

    await click(front, "gateway");
    await shows(front, "verdict", /The site is frozen/);
    await shows(front, "requests", /Blocked/);
    await shows(front, "connections", /^6$/);
    assert.equal(wire.streams, 6);

    // The first tab holds the WebSocket, so another has to open one while the site is frozen.
    await first.close();
    await shows(front, "tabs", /^2$/);
    await shows(front, "tabs-note", /^6 of 6 streams open$/);
    await shows(front, "connections-note", /counts 6/);
    await shows(front, "verdict", /The site is frozen/);

    await click(front, "gateway");
    await shows(front, "verdict", /on: 6 streams on 1 connection/);
    await shows(front, "requests", /Get through/);
    await until(() => wire.streams === 1, "one stream on the wire");
  });

  test("the demo's worker neither freezes an app that the proxy then serves at its address, nor mixes answers", async (t) => {
    const { bridge: demo, wire: address } = await startDemo(t);
    const first = await browser.open(address.url);
    await shows(first, "verdict", /on: 3 streams on 1 connection/);
    await first.close();
    await demo.stop();

    const site = await startSite(t);
    const proxy = await startTabwireProxy(t, site.url);
    address.target = proxy.url;
    const tabs = await browser.openMany(8, address.url);
    const answers = new Set();
    for (const tab of tabs) answers.add(await tab.until(() => document.getElementById("answer").textContent));
    assert.equal(answers.size, 8);
    assert.equal(await tabs[7].evaluate(async () => (await fetch("/bare")).text()), "No script");
    await until(() => site.streams.size === 8, "a request for each tab");
    await reads(await browser.open(await printedConsole(proxy)), "main", /Links1\D*Streams carried8\D/);
  });

  test("the console that the proxy prints opens, and works the fleet's switch", async (t) => {
    const site = await startSite(t);
    const proxy = await startTabwireProxy(t, site.url);
    await freeze(await browser.open(`${proxy.url}/bare`), site);
    const tab = await browser.open(await printedConsole(proxy));
    await reads(tab, "main", /Not carried6/);
    await workTheSwitch(tab);
  });

  // WebKit has the same six connections for requests with cookies and without.
  if (browser.name === "webkit") return;

  test("a console that is open on the site's own origin works the fleet's switch", async (t) => {
    const site = await startSite(t);
    const node = await startBridge(t, { apps: [], admin_token: ADMIN_TOKEN, proxy: { targets: [{ url: site.url }] } });
    const bare = await browser.open(`${node.url}/bare`);
    const tab = await browser.open(`${node.url}/_tabwire/console/#token=${ADMIN_TOKEN}`);
    await reads(tab, "main", /Live/);
    await freeze(bare, site);
    await workTheSwitch(tab);
  });
});
