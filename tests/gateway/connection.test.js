// The page script's client for a bridge's POST routes, against the real bridge, through the link.
import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { rm } from "node:fs/promises";
import { test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { startSite } from "./site.js";

/** Gives tabs that each have `connection`, and log what it hears in `heard` and `errors`. */
async function connect(t, browser, count) {
  const bridge = await startBridge(t, { app: { client_events: true } });
  const [proxy, site] = [await startProxy(t, bridge.url), await startSite(t)];
  const denied = new Set(["private-denied"]);
  site.routes["/auth"] = (request, response) => {
    const query = new URL(request.url, site.url).searchParams;
    const [socket, channel] = [query.get("socket_id"), query.get("channel_name")];
    const user_data = channel ? undefined : `{"id":"ann"}`;
    const signed = denied.has(channel) ? "" : channel ? `${socket}:${channel}` : `${socket}::user::${user_data}`;
    const signature = createHmac("sha256", bridge.app.secret).update(signed).digest("hex");
    response.end(JSON.stringify({ auth: `${bridge.app.key}:${signature}`, user_data }));
  };
  const tabs = await site.openScripted(browser, count);
  for (const tab of tabs) {
    await tab.evaluate((url) => {
      Object.assign(window, { heard: [], errors: [] });
      window.sign = (request) => fetch(`/auth?${new URLSearchParams(request)}`).then((response) => response.json());
      window.hear = ({ event, channel, data }) => {
        if (!event.startsWith("pusher:")) heard.push(`${channel} ${event === "tabwire:gap" ? "gap" : data}`);
      };
      const onError = ({ status, code, channel }) => errors.push({ status, code, channel });
      window.connection = tabwire.connect(url, { authorize: sign, onMessage: hear, onError });
    }, `${proxy.url}/app/${bridge.app.key}`);
  }
  return { bridge, proxy, tabs, denied };
}

async function assertHeard(tab, expected) {
  await tab.until((count) => heard.length >= count, expected.length);
  assert.deepEqual((await tab.evaluate(() => heard.splice(0))).toSorted(), expected);
}

inEachBrowser(
  "tabwire.connect",
  (browser) => {
    test("subscribes, publishes and unsubscribes, and reports a refusal", async (t) => {
      const { bridge, proxy, tabs } = await connect(t, browser, 2);
      for (const tab of tabs) await tab.evaluate(() => connection.subscribe("private-room", hear));
      await tabs[0].evaluate(() => connection.subscribe("news", hear));
      await tabs[0].evaluate(() => connection.publish("private-room", "client-typing", "ann"));
      await assertHeard(tabs[1], ["private-room ann"]);

      await tabs[0].evaluate(() => connection.unsubscribe("private-room"));
      await bridge.publish("private-room", "said", "unheard");
      await bridge.publish("news", "said", "excluded", {
        socket_id: await tabs[0].evaluate(() => connection.socketId),
      });
      await bridge.publish("news", "said", "last");
      await assertHeard(tabs[0], ["news last"]);

      const refusal = () =>
        connection.subscribe("private-denied", hear).catch((error) => ({ ...error, cause: undefined }));
      assert.deepEqual(await tabs[0].evaluate(refusal), { status: 403, code: "forbidden", channel: "private-denied" });
      assert.equal(proxy.streams, 1);
    });

    test("repeats its subscriptions and sign-in after each reconnect, and misses nothing", async (t) => {
      const {
        bridge,
        proxy,
        tabs: [tab],
        denied,
      } = await connect(t, browser, 1);
      await tab.evaluate(() => Promise.all(["news", "private-room"].map((name) => connection.subscribe(name, hear))));
      await tab.evaluate(() => connection.signin(sign));
      for (const round of ["1", "2", "3"]) {
        proxy.cut();
        await bridge.publish(["news", "private-room"], "said", round);
        await bridge.publish("#server-to-user-ann", "said", round);
        await assertHeard(tab, [`#server-to-user-ann ${round}`, `news ${round}`, `private-room ${round}`]);
      }

      denied.add("private-room");
      await bridge.stop();
      await rm(bridge.dataDir, { recursive: true });
      await bridge.start();
      await tab.until(() => heard.includes("news gap"));
      await tab.until(() => errors.some((error) => error.status === 403 && error.channel === "private-room"));

      await tab.until(() => heard.includes("#server-to-user-ann gap"));
      await bridge.call("POST", "users/ann/terminate_connections", {});
      await tab.until(() => errors.at(-1).code === "terminated");
    });
  },
  ["chromium"],
);
