// What a page behind the proxy does with a bridge: its client, pusher-js and push.
import assert from "node:assert/strict";
import { test } from "node:test";
import { beams, notice, PushService, startPushBridge } from "../push/service.js";
import { startFirefoxService } from "../push/firefox-service.js";
import { APP, startBridge } from "../support/bridge.js";
import { BROWSERS, inEachBrowser, launch } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { fromPackage, script } from "./apps.js";
import { metric, onHost, openTabs, runProxy, serveProxy, startApp } from "./setup.js";

const PUSHER_JS = await fromPackage("pusher-js/dist/web/pusher.js");

async function start(t, options) {
  const app = await startApp(t, { "/pusher.js": script(PUSHER_JS) });
  return serveProxy(t, { targets: [{ url: app.url }], ...options }, { apps: [APP] });
}

async function subscribeWithPusher(tabs, { hostname, port }) {
  for (const tab of tabs) {
    await tab.evaluate(
      async (key, wsHost, wsPort) => {
        await new Promise((onload) =>
          document.head.append(Object.assign(document.createElement("script"), { src: "/pusher.js", onload })),
        );
        const pusher = new Pusher(key, { cluster: "", wsHost, wsPort, forceTLS: false, enabledTransports: ["ws"] });
        window.channel = pusher.subscribe("news").bind("headline", (data) => (window.heard = data));
      },
      APP.key,
      hostname,
      Number(port),
    );
    await tab.until(() => channel.subscribed);
  }
}

async function publishToAll(bridge, tabs) {
  await bridge.publish("news", "headline", "extra");
  for (const tab of tabs) assert.equal(await tab.until(() => window.heard), "extra");
}

inEachBrowser(
  "a bridge behind the proxy",
  (browser) => {
    test("connect() is loaded when it is used, and its stream is carried", async (t) => {
      const node = await start(t);
      const tabs = await openTabs(browser, onHost(node.url), 2);
      const hasExtras = () => performance.getEntriesByType("resource").some(({ name }) => name.includes("extras.js"));
      assert.equal(await tabs[0].evaluate(hasExtras), false);
      for (const tab of tabs) {
        const states = await tab.evaluate(async (key) => {
          const connection = tabwire.connect(`/app/${key}`);
          const all = [connection.state];
          connection.addEventListener("statechange", () => all.push(connection.state));
          await connection.subscribe("news", ({ event, data }) => event === "headline" && (window.heard = data));
          return [...all, typeof connection.socketId];
        }, APP.key);
        assert.deepEqual(states, ["connecting", "connected", "string"]);
      }
      await publishToAll(node, tabs);
      assert.deepEqual([await metric(node, "streams"), await metric(node, "links")], [2, 1]);
    });

    test("with the pusher option, pusher-js rides the proxy's link, on plain HTTP too", async (t) => {
      const node = await start(t, { pusher: true });
      const tabs = await openTabs(browser, onHost(node.url), 3);
      await subscribeWithPusher(tabs, new URL(onHost(node.url)));
      await publishToAll(node, tabs);
      assert.deepEqual([await metric(node, "streams"), await metric(node, "links")], [3, 1]);
    });

    test("with the pusher option, a bridge elsewhere is reached on one connection through the gateway", async (t) => {
      const bridge = await startBridge(t);
      const network = await startProxy(t, bridge.url);
      const tabs = await openTabs(browser, (await start(t, { pusher: true })).url, 3);
      await subscribeWithPusher(tabs, new URL(network.url));
      await publishToAll(bridge, tabs);
      await until(() => network.streams === 1);
    });
  },
  ["chromium"],
);

if (BROWSERS.includes("firefox")) {
  test("push gets a worker that controls no page, and shows a notification", async (t) => {
    const service = await PushService.start(t);
    const browser = await launch(t, "firefox", { prefs: (await startFirefoxService(t, service)).prefs });
    const bridge = await startPushBridge(t);
    const [tab] = await openTabs(browser, (await runProxy(t, (await startApp(t)).url)).url);
    const options = { appId: bridge.app.id, bridge: bridge.url, interests: ["news"] };
    await tab.evaluate((it) => tabwire.push.subscribe(it), options);
    await tab.reload();
    assert.equal(await tab.evaluate(async () => (await navigator.serviceWorker.getRegistration()) ?? null), null);

    await beams(bridge).publishToInterests(["news"], notice("Hello"));
    await tab.until(async () => {
      const [registration] = await navigator.serviceWorker.getRegistrations();
      return (await registration.getNotifications())[0]?.title === "Hello";
    });
    await tab.evaluate(() => tabwire.push.unsubscribe());
    assert.deepEqual((await bridge.call("GET", "push/devices")).devices, []);
  });
}
