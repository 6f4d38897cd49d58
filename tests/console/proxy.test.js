// What the proxy's operator sees.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startBridge, startTabwireProxy } from "../support/bridge.js";
import { defer } from "../support/scope.js";
import { fillIn, go, MARKUP, openPage, press, shows, SIDE_BY_SIDE } from "./setup.js";
import { printedConsole, startSite } from "./site.js";
import { ADMIN_TOKEN } from "./tabs.js";

const cardOf = (page, name) =>
  page.locator("section").filter({ has: page.getByRole("heading", { name, exact: true }) });

describe("the proxy's console", SIDE_BY_SIDE, () => {
  test("the printed link opens on true counts, the routes carried and not, and the app's failures", async (t) => {
    const site = await startSite(t);
    const proxy = await startTabwireProxy(t, site.url);
    const page = await openPage(t, await printedConsole(proxy), { allowed: proxy.url });
    const main = page.getByRole("main");
    await shows(main, /^Proxy\s+Live[^]*Links\s+0\s[^]*Streams carried\s+0\s[^]*Last failure\s+None/);
    await shows(main, site.url);
    assert.equal(new URL(page.url()).hash, "");

    const tabs = [];
    while (tabs.length < 3) {
      tabs.push(await page.context().newPage());
      await tabs.at(-1).goto(proxy.url);
    }
    await shows(main, /Links\s+1\s[^]*Streams carried\s+3\s[^]*Not carried\s+0\s/);
    await shows(cardOf(page, "Carried"), /GET \/events\s+3\s+3/);
    await tabs.pop().close();
    await shows(main, /Streams carried\s+2\s/);

    const reading = new AbortController();
    defer(t, () => reading.abort());
    const feed = await fetch(`${proxy.url}/feed`, { headers: { accept: "text/event-stream" }, signal: reading.signal });
    await shows(main, /Not carried\s+1\s/);
    await shows(cardOf(page, "Holding a connection, and not carried"), /GET \/feed\s+\S.{20,}\s+1\s+1/);
    await feed.body.cancel();
    await shows(main, /Not carried\s+0\s/);

    assert.equal((await fetch(`${proxy.url}/broken?${MARKUP}`)).status, 502);
    await shows(main, /Last failure\s+\d+ s ago\s+GET \/broken/);
    await shows(cardOf(page, "The app’s failures"), "GET /broken");
    assert.doesNotMatch(await main.innerText(), /user=ann|injected/);

    await go(page, "Fleet");
    await press(page, "Turn gateways off");
    await press(page.getByRole("dialog"), "Turn off");
    await go(page, "Proxy");
    await shows(main, "The switch in Fleet is off");

    for (const width of [320, 800, 1200]) {
      await page.setViewportSize({ width, height: 640 });
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    }
  });

  test("on the node's own address it takes the admin token, with an app's or without", async (t) => {
    const { url } = await startSite(t);
    const node = await startBridge(t, { admin_token: ADMIN_TOKEN, proxy: { targets: [{ url }] } });
    const page = await openPage(t, `${node.url}/_tabwire/console/`);
    await fillIn(page, { "API token": ADMIN_TOKEN });
    await press(page, "Sign in");
    await shows(page.getByRole("main"), /^Proxy\s+Live[^]*Links\s+0/);

    await press(page, "Sign out");
    await fillIn(page, { "App ID": node.app.id, "API token": node.app.api_token });
    await press(page, "Sign in");
    await go(page, "Proxy");
    await fillIn(page, { "Admin token": ADMIN_TOKEN });
    await press(page, "Open the proxy");
    await shows(page.getByRole("main"), /Links\s+0/);
  });
});
