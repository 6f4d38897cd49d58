// `tabwire.connect()`, against the real bridge, through the link.
import assert from "node:assert/strict";
import { rm } from "node:fs/promises";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { becomes, startBridgeSite } from "./bridge-site.js";

/** Opens a tab that has `connection`, and logs in `heard`, `states` and `errors`. */
async function connect(browser, site, user = "ann") {
  const tab = await browser.open(`${site.url}/pusher`);
  await tab.evaluate(
    (url, name) => {
      Object.assign(window, { heard: [], states: [], errors: [] });
      window.hear = ({ event, channel, data }) => {
        if (!event.startsWith("pusher:")) heard.push(`${channel} ${event === "tabwire:gap" ? "gap" : data}`);
      };
      const authorize = (request) => sign({ ...request, user: name });
      const onError = ({ status, code, channel }) => errors.push({ status, code, channel });
      window.connection = tabwire.connect(url, { authorize, onMessage: hear, onError });
      connection.addEventListener("statechange", () => states.push(connection.state));
    },
    site.appUrl,
    user,
  );
  return tab;
}

async function assertHeard(tab, expected) {
  await tab.until((count) => heard.length >= count, expected.length);
  assert.deepEqual((await tab.evaluate(() => heard.splice(0))).toSorted(), expected);
}

inEachBrowser(
  "tabwire.connect",
  (browser) => {
    test("subscribes, publishes and unsubscribes, and reports a refusal", async (t) => {
      const site = await startBridgeSite(t);
      const { bridge } = site;
      const tabs = [await connect(browser, site), await connect(browser, site)];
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
      await site.onOneLink(2);
    });

    test("repeats its subscriptions and sign-in after each reconnect, and misses nothing", async (t) => {
      const site = await startBridgeSite(t);
      const { bridge, wire, denied } = site;
      const tab = await connect(browser, site);
      await tab.evaluate(() => Promise.all(["news", "private-room"].map((name) => connection.subscribe(name, hear))));
      await tab.evaluate(() => connection.signin(sign));
      for (const round of ["1", "2", "3"]) {
        wire.cut();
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

    test("subscribe() resolves only once the stream has said where the channel starts", async (t) => {
      const site = await startBridgeSite(t);
      let confirmations = 0;
      site.wire.rewrite = (chunk) => (chunk.includes("subscription_succeeded") && confirmations++ === 0 ? "" : chunk);
      const tab = await connect(browser, site);
      await tab.evaluate(() => tabwire.ready);
      await site.onOneLink(1);
      await tab.evaluate(() => {
        connection.subscribe("news", ({ event }) => heard.push(event)).then(() => heard.push("resolved"));
        // It is refused, but only after the bridge has granted the subscription.
        return connection.publish("news", "client-typing", "").catch(() => {});
      });
      await until(() => confirmations === 1, "the confirmation that is lost");
      site.wire.cut({ streamsOnly: true });
      await becomes(tab, "heard", ["pusher:subscription_succeeded", "resolved"]);
    });

    test("tells its state, and a replay leaves out what left its earlier sockets out", async (t) => {
      const site = await startBridgeSite(t);
      const tab = await connect(browser, site);
      await tab.evaluate(() => connection.subscribe("news", hear));
      for (const round of ["1", "2"]) {
        const socket_id = await tab.evaluate(() => connection.socketId);
        await site.outage(async () => {
          await site.bridge.publish("news", "said", "excluded", { socket_id });
          await site.bridge.publish("news", "said", round);
        });
        await assertHeard(tab, [`news ${round}`]);
      }
      await site.onOneLink(1);
      await tab.evaluate(() => connection.close());
      const reconnect = ["reconnecting", "connected"];
      assert.deepEqual(await tab.evaluate(() => states), ["connected", ...reconnect, ...reconnect, "closed"]);
      await until(async () => (await site.bridge.stats()).streams === 0, "the bridge to see it leave");
    });

    test("repeats no event when it is cut again in the middle of a replay", async (t) => {
      const site = await startBridgeSite(t);
      const tab = await connect(browser, site);
      await tab.evaluate(() => connection.subscribe("news", hear));
      const numbers = Array.from({ length: 30 }, (_, n) => String(n));
      let replays = 0;
      await site.outage(async () => {
        for (const n of numbers) await site.bridge.publish("news", "said", `${n} ${"x".repeat(8000)}`);
        // The first replay breaks off inside its eleventh event.
        site.wire.rewrite = (chunk) => {
          const end = chunk.indexOf('"10 x');
          if (replays === 1) return Buffer.alloc(0);
          if (end === -1 || replays++ > 0) return chunk;
          return chunk.subarray(0, end);
        };
      });
      await becomes(tab, "heard.length", 10);
      await site.outage(() => (site.wire.rewrite = undefined));
      await site.bridge.publish("news", "said", "last");
      await becomes(tab, () => heard.map((line) => line.split(" ")[1]), [...numbers, "last"]);
    });

    test("gives a channel's events to each listener, and leaves the channel with the last", async (t) => {
      const site = await startBridgeSite(t);
      const [ann, bob] = [await connect(browser, site), await connect(browser, site, "bob")];
      await ann.evaluate(() => {
        window.logs = { early: [], late: [] };
        window.leaving = new AbortController();
        const note =
          (log) =>
          ({ event, data }) =>
            log.push(event === "said" ? data : Object.keys(JSON.parse(data).members ?? {}).join() || event);
        window.late = note(logs.late);
        const thrower = () => {
          throw new Error("a fault of one listener");
        };
        return Promise.all(
          [thrower, note(logs.early)].map((one) =>
            connection.subscribe("presence-room", one, { signal: leaving.signal }),
          ),
        );
      });
      await bob.evaluate(() => connection.subscribe("presence-room", hear));
      await becomes(ann, "logs.early", ["ann", "pusher:member_added"]);
      await ann.evaluate(() => connection.subscribe("presence-room", late));
      await site.bridge.publish("presence-room", "said", "to both");
      await becomes(ann, "logs", { early: ["ann", "pusher:member_added", "to both"], late: ["ann,bob", "to both"] });

      await ann.evaluate(() => leaving.abort());
      await site.bridge.publish("presence-room", "said", "to one");
      await becomes(ann, "[logs.early.length, logs.late.at(-1)]", [3, "to one"]);
      await ann.evaluate(() => connection.unsubscribe("presence-room", late));
      await until(async () => (await site.bridge.call("GET", "channels/presence-room/users")).users.length === 1);
    });

    test("returns to the link after disable() and enable(), and misses nothing", async (t) => {
      const site = await startBridgeSite(t);
      const tab = await connect(browser, site);
      await tab.evaluate(() => connection.subscribe("news", hear));
      await tab.evaluate(() => tabwire.disable());
      await site.bridge.publish("news", "said", "1");
      await assertHeard(tab, ["news 1"]);
      await until(async () => (await site.bridge.stats()).connections.sse === 1, "a direct stream");
      await tab.evaluate(() => tabwire.enable());
      await site.bridge.publish("news", "said", "2");
      await site.onOneLink(1);
      await assertHeard(tab, ["news 2"]);
    });
  },
  ["chromium"],
);
