import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import {
  button,
  control,
  fillIn,
  inView,
  MARKUP,
  openConsole,
  PHONE,
  press,
  shows,
  SIDE_BY_SIDE,
  watchChanges,
} from "./setup.js";

describe("events and the tester", SIDE_BY_SIDE, () => {
  test("the tail shows events as text, filters, pauses and keeps the latest 500", async (t) => {
    const bridge = await startBridge(t);
    const page = await openConsole(t, bridge, "Events");
    const log = page.getByRole("log");
    await shows(page.getByRole("main"), "Listening");
    await fillIn(page, { Channel: "not a name", Event: MARKUP, Data: `first\n\n${MARKUP}` });
    await press(page, "Publish");
    await shows(page.locator(".notice[data-tone=bad]"), "a channel name cannot hold ' '");
    await fillIn(page, { Channel: "orders" });
    await press(page, "Publish");
    await shows(log.locator("strong"), MARKUP);
    await shows(log.locator("pre"), `first\n\n${MARKUP}`);

    await fillIn(page, { Filter: "RATES -dollar" });
    await bridge.publish("rates", "changed", "dollar");
    await bridge.publish("rates", "changed", "euro");
    await shows(log.locator("pre"), /^euro$/);
    await fillIn(page, { Filter: "" });
    await shows(log, /first[^]*dollar[^]*euro/);

    await press(page, "Pause");
    const channels = Array.from({ length: 100 }, (_, index) => `branch-${index}`);
    for (let round = 1; round <= 6; round++) await bridge.publish(channels, `round-${round}`);
    await shows(page.getByRole("main"), "Paused: 600 new events");
    await fillIn(page, { Filter: "rates" });
    await shows(log.locator("pre"), /^dollar\neuro$/);
    await fillIn(page, { Filter: "" });
    assert.equal(await log.getByRole("listitem").count(), 3);
    await press(page, "Pause");
    await shows(log, /branch-99\s+round-6/);
    assert.equal(await log.getByRole("listitem").count(), 500);

    await fillIn(page, { "Channel prefix": "branch-7" });
    await shows(page.getByRole("main"), /Listening[^]*Following channels that start with “branch-7”/);
    await control(page, "Filter").focus();
    await bridge.publish(["orders", "branch-7"], "audited");
    await shows(log, /branch-79\s+round-6[^]*branch-7\s+audited/);
    assert.doesNotMatch(await log.innerText(), /orders|branch-8/);
  });

  test("what the filter has found outlasts any number of other events, a pause and an edit", async (t) => {
    const bridge = await startBridge(t);
    const page = await openConsole(t, bridge, "Events");
    const rows = page.getByRole("log").locator("pre");
    await shows(page.getByRole("main"), "Listening");
    await fillIn(page, { Filter: "refund" });
    await bridge.publish("orders", "refunded", "first");
    const channels = Array.from({ length: 100 }, (_, index) => `branch-${index}`);
    for (let round = 0; round < 6; round++) await bridge.publish(channels, "noise");
    await bridge.publish("orders", "refunded", "last");
    await shows(rows, /^first\nlast$/);

    await press(page, "Pause");
    await shows(page.getByRole("main"), "Paused");
    assert.deepEqual(await rows.allInnerTexts(), ["first", "last"]);
    await press(page, "Pause");
    for (const text of ["", "r", "refunded"]) await fillIn(page, { Filter: text });
    assert.deepEqual(await rows.allInnerTexts(), ["first", "last"]);
  });

  test("a double click or a double Enter publishes once", async (t) => {
    const bridge = await startBridge(t);
    const subscriber = await listen(t, bridge, ["orders"]);
    const page = await openConsole(t, bridge, "Events");
    const changes = watchChanges(page);
    await fillIn(page, { Channel: "orders", Event: "clicked" });
    await button(page, "Publish").dblclick({ delay: 60 });
    await shows(page.getByRole("status"), "Published “clicked” to orders.");
    await fillIn(page, { Event: "entered" });
    await Promise.all([page.keyboard.press("Enter"), page.keyboard.press("Enter")]);
    await shows(page.getByRole("status"), "Published “entered” to orders.");
    await subscriber.next("entered");
    assert.deepEqual(
      changes.map(({ body }) => body.name),
      ["clicked", "entered"],
    );
  });

  test("the tester shows the frames of each transport in both directions", async (t) => {
    const bridge = await startBridge(t, { app: { client_events: true } });
    const peer = await connect(t, bridge);
    await peer.subscribe("presence-desk", { user_id: "peer" });
    const page = await openConsole(t, bridge, "Tester");
    const log = page.getByRole("log");
    async function send(action, values) {
      await control(page, "Action").selectOption(action);
      await fillIn(page, values);
      await press(page, "Send");
      await shows(page.locator(".notice[data-tone=good]"), /Subscribed|Sent|Signed in|Unsubscribed/);
    }

    for (const [transport, subscribe, delivery] of [
      ["SSE", "POST subscribe", "data: hello"],
      ["SSE, envelope format", "POST subscribe", '"data":"hello"'],
      ["WebSocket", "pusher:subscribe", '"data":"hello"'],
    ]) {
      await control(page, "Transport").selectOption({ label: transport });
      await press(page, "Connect");
      await shows(page.getByRole("status"), "Connected as socket");
      await send("Subscribe", { Channel: "presence-desk", "User ID": transport });
      await shows(log, new RegExp(`Sent\\s+${subscribe}[^]*Received\\s+pusher\\w*:subscription_succeeded`));
      assert.equal((await peer.next("pusher_internal:member_added")).json.user_id, transport);

      await bridge.publish("presence-desk", MARKUP, "hello");
      await shows(log, delivery);
      await send("Client event", { Data: "typed" });
      assert.equal((await peer.next("client-typing")).data, "typed");
      await send("Sign in", {});
      await shows(log, /Received\s+pusher:signin_success/);
      await send("Unsubscribe", {});
      await peer.next("pusher_internal:member_removed");

      await press(page, "Disconnect");
      await shows(log, "Closed");
      await press(page, "Clear");
    }
    await until(async () => (await bridge.stats()).streams === 1, "the tester's connections to close");
  });

  test("the tester shows a refusal in red, and in words beside the button on a phone", async (t) => {
    const bridge = await startBridge(t);
    const page = await openConsole(t, bridge, "Tester", { viewport: PHONE });
    const failure = page.locator(".notice[data-tone=bad]:not(:empty)");
    const refusals = page
      .getByRole("log")
      .getByRole("listitem")
      .filter({ has: page.locator("[data-tone=bad]") });
    async function refused(action, channel, words) {
      await control(page, "Action").selectOption(action);
      await fillIn(page, { Channel: channel });
      await press(page, "Send");
      await shows(failure, words);
      await inView(failure);
    }

    for (const [transport, frames] of [
      ["SSE", /Status 400[^]*Status 403/],
      ["WebSocket", /pusher:\w*error[^]*pusher:error/],
    ]) {
      await control(page, "Transport").selectOption({ label: transport });
      await press(page, "Connect");
      await shows(page.getByRole("status"), "Connected as socket");
      await refused("Subscribe", "not a name", /^The node refused: .*channel/);
      await refused("Client event", "private-desk", /^The node refused: .*client.events/i);
      await shows(refusals, frames);
      await press(page, "Disconnect");
      await press(page, "Clear");
    }
  });
});
