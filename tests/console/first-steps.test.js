// A newcomer runs the demo and then the proxy, and both listen on one address by default.
import assert from "node:assert/strict";
import test from "node:test";
import { startBridge, startTabwireProxy } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { printedConsole, startSite } from "./site.js";
import { reads } from "./tabs.js";

inEachBrowser("the demo, then the proxy on its address", (browser) => {
  test("the worker that the demo left neither freezes the app nor gives two tabs one answer", async (t) => {
    const demo = await startBridge(t, {}, { args: ["--demo"] });
    const address = await startProxy(t, demo.url);
    const first = await browser.open(address.url);
    await reads(first, "#verdict", /on: 3 streams on 1 connection/);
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
});
