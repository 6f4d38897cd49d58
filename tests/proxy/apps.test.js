// Other people's apps in eight tabs, behind the one command.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { startFrameworks, startMcp } from "./apps.js";
import { isFrozen, metric, runProxy } from "./setup.js";

inEachBrowser("other people's apps", (browser) => {
  test("the MCP SDK's transports: natively three tabs freeze the site, and here eight work", async (t) => {
    const app = await startMcp(t);
    const native = await browser.open(app.url);
    await native.evaluate(() => ["sse", "streamable"].flatMap((kind) => [kind, kind, kind]).forEach(connect));
    await until(() => isFrozen(native));
    await native.close();
    app.sessions.clear();

    const network = await startProxy(t, (await runProxy(t, app.url)).url);
    const tabs = await browser.openMany(8, network.url);
    for (const tab of tabs) await tab.evaluate(() => connect("sse").then(() => connect("streamable")));
    const answers = [];
    for (const tab of tabs) answers.push(...(await tab.evaluate(() => whoami())));
    assert.deepEqual(answers, [...app.sessions.keys()]);
    await until(() => network.streams === 1);
  });

  for (const kind of ["Socket.IO", "Connect", "gRPC-web", "sse.js"]) {
    test(`${kind}: natively six clients freeze the site, and here eight tabs hold one connection`, async (t) => {
      const { url, subscribers } = await startFrameworks(t);
      const native = await browser.open(url);
      await native.evaluate((it) => [1, 2, 3, 4, 5, 6].forEach((n) => subscribe(it, `native${n}`)), kind);
      await until(() => isFrozen(native));
      await native.close();

      const proxy = await runProxy(t, url);
      const tabs = await browser.openMany(8, proxy.url);
      for (const [index, tab] of tabs.entries()) {
        await tab.evaluate((it, name) => void subscribe(it, name), kind, `tab${index}`);
        await until(() => subscribers[`tab${index}`]);
        // Only by waiting does a long poll show what it is.
        if (kind === "Socket.IO") await tab.until(() => localStorage.getItem("tabwire:streams:1"));
      }
      for (const round of ["one", "two"]) {
        tabs.forEach((_, index) => subscribers[`tab${index}`](`${round} ${index}`));
        for (const tab of tabs) await tab.until((word) => heard.at(-1)?.startsWith(word), round);
      }
      for (const [index, tab] of tabs.entries()) {
        assert.deepEqual(await tab.evaluate(() => heard), [`one ${index}`, `two ${index}`]);
      }
      const counts = async () => `${await metric(proxy, "streams")} streams on ${await metric(proxy, "links")} link`;
      await until(async () => (await counts()) === "8 streams on 1 link", counts);
    });
  }
});
