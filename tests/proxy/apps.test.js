// Other people's apps in eight tabs, behind the one command.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { buildPwa, startMcp, startPwa } from "./apps.js";
import { isFrozen, metric, runProxy } from "./setup.js";

const pwaFolder = await buildPwa({ after });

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

  test("a stock vite-plugin-pwa app keeps its own worker, loads once, and still opens offline", async (t) => {
    const app = await startPwa(t, pwaFolder);
    const proxy = await runProxy(t, app.url);
    const network = await startProxy(t, proxy.url);
    const first = await browser.open(network.url);
    await first.until(() => navigator.serviceWorker.controller?.state === "activated");
    const tabs = [first, ...(await browser.openMany(7, network.url))];
    for (const tab of tabs) {
      await tab.until(() => window.heard === window.id);
      const state = async () => [
        await tabwire.ready,
        navigator.serviceWorker.controller.scriptURL,
        sessionStorage.loads,
      ];
      assert.deepEqual(await tab.evaluate(state), [true, `${network.url}/sw.js`, "1"]);
    }
    assert.equal(await metric(proxy, "streams"), 8);
    await until(() => network.streams === 1, "one connection");

    const findsUpdate = async () => {
      const registration = await navigator.serviceWorker.ready;
      await registration.update();
      return Boolean(registration.installing ?? registration.waiting);
    };
    assert.equal(await first.evaluate(findsUpdate), false);

    network.refusing = true;
    network.cut();
    await first.reload();
    assert.equal(await first.evaluate(() => sessionStorage.loads), "2");
  });
});
