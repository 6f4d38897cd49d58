// Finding things: the busy channel, the refused user, the failed delivery.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { channelAuth } from "../support/pusher.js";
import { startRedis } from "../support/redis.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { control, fillIn, go, MARKUP, openConsole, press, shows, SIDE_BY_SIDE } from "./setup.js";

describe("the overview and Find", SIDE_BY_SIDE, () => {
  test("the overview follows connections, events, channels and members", async (t) => {
    const bridge = await startBridge(t);
    const page = await openConsole(t, bridge, "Overview");
    const main = page.getByRole("main");
    await shows(main, "No channel is in use");

    await listen(t, bridge, ["orders"]);
    const sockets = [await connect(t, bridge), await connect(t, bridge)];
    await sockets[0].subscribe("presence-desk", { user_id: MARKUP });
    await sockets[1].subscribe("presence-desk", { user_id: "teller" });
    await shows(main, /Now \d/);
    await bridge.publish("orders", "shipped");
    await shows(main, /Links\s+0[^]*Direct SSE\s+1[^]*WebSockets\s+2[^]*Streams\s+3[^]*peak (0\.)?[1-9]/);

    await page.getByRole("button", { name: "presence-desk" }).click();
    await shows(main, /Subscribers\s+2\s[^]*2 members/);
    await shows(main, MARKUP);
    sockets[1].close();
    await shows(main, /Subscribers\s+1\s[^]*1 member/);
    await shows(page.locator(":focus"), "presence-desk");

    await fillIn(page, { "Channel prefix": "ord" });
    await shows(page.locator(".choices:visible"), /^orders\s+1 subscriber\s+1 recent event$/);
  });

  test("the busiest of 300 channels comes first, and its cached event has a name and an age", async (t) => {
    const bridge = await startBridge(t);
    for (const group of ["a", "b", "c"]) {
      await listen(
        t,
        bridge,
        Array.from({ length: 100 }, (_, index) => `${group}-${index}`),
      );
    }
    for (let readers = 0; readers < 3; readers++) await listen(t, bridge, ["cache-zloty"]);
    await bridge.publish("cache-zloty", "rate-changed", "4.31");
    const page = await openConsole(t, bridge, "Overview");
    const first = page.locator(".choices:visible button").first();
    await shows(first, /^cache-zloty\s+3 subscribers\s/);
    await shows(page.getByRole("main"), "The busiest 200 of 301 in use");
    await first.click();
    await shows(page.getByRole("main"), /Cached event\s+rate-changed, \d+ s old\s+Its data\s+4\.31/);

    for (let event = 0; event < 5; event++) await bridge.publish("unheard", "sent");
    await control(page, "Order").selectOption("Most events");
    await shows(first, /^unheard\s+0 subscribers\s+5 recent events$/);
  });

  test("a wrong signature on another node is found from a user's id or a channel; a Redis outage is shown", async (t) => {
    const redis = await startRedis(t);
    const config = { redis_url: redis.url };
    const [near, far] = await Promise.all([startBridge(t, config), startBridge(t, config)]);
    const socket = await connect(t, far, ["news"]);
    await socket.signin({ id: "ada" });
    const stale = { ...far.app, secret: "last-year's-secret" };
    socket.send("pusher:subscribe", channelAuth(stale, socket.socketId, "private-inbox-7"));
    await socket.ping();
    await fetch(`${near.url}${near.ssePath("private-somebody-else")}`);

    const page = await openConsole(t, near, "Overview");
    const main = page.getByRole("main");
    await shows(main, /Last refusal\s+\d+ s ago\s+private-somebody-else/);
    await main.getByRole("link", { name: "Last refusal" }).click();
    await shows(page.getByRole("row"), /private-somebody-else[^]*private-inbox-7/);
    const refusal = page.getByRole("row").filter({ hasText: "signature" });
    for (const subject of ["private-inbox-7", "ada", socket.socketId]) {
      await fillIn(page, { "User ID, socket ID or channel": subject });
      await press(page, "Find");
      await shows(main, new RegExp(`“${subject}” has \\d open connections? and 1 recent refusal`));
      await shows(refusal, /ada\s+private-inbox-7/);
      assert.doesNotMatch(await main.innerText(), /somebody-else/);
    }
    await shows(page.getByRole("row").filter({ hasText: "WebSocket" }), /ada\s[^]*news/);
    await page.goBack();
    await shows(main, "“ada” has 1 open connection");

    await go(page, "Overview");
    await redis.kill();
    await shows(main, /Not ready[^]*The node is not ready: .*Redis/i);
    await redis.start();
    await shows(main, /^Overview\s+Live/);
  });
});
