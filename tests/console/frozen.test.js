// The console is needed most when streams hold all six of the site's connections.
import test from "node:test";
import { startBridge, startTabwireProxy } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { printedConsole, startSite } from "./site.js";
import { ADMIN_TOKEN, clickButton, reads } from "./tabs.js";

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
