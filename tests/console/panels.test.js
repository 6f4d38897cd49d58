import assert from "node:assert/strict";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { Webhook } from "standardwebhooks";
import { startBridge } from "../support/bridge.js";
import { listen as serve } from "../support/scope.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { control, fillIn, MARKUP, openConsole, press, shows } from "./setup.js";

test("the overview follows connections, events, channels and members", async (t) => {
  const bridge = await startBridge(t);
  const page = await openConsole(t, bridge, "Overview");
  const main = page.getByRole("main");
  await shows(main, "No channel has a subscriber");

  await listen(t, bridge, ["orders"]);
  const sockets = [await connect(t, bridge), await connect(t, bridge)];
  await sockets[0].subscribe("presence-desk", { user_id: MARKUP });
  await sockets[1].subscribe("presence-desk", { user_id: "teller" });
  await bridge.publish("orders", "shipped");
  await shows(main, /Links\s+0[^]*Direct SSE\s+1[^]*WebSockets\s+2[^]*Streams\s+3[^]*peak (0\.)?[1-9]/);

  await page.getByRole("button", { name: "presence-desk" }).click();
  await shows(main, /Subscribers\s+2\s+2 members/);
  await shows(main, MARKUP);
  sockets[1].close();
  await shows(main, /Subscribers\s+1\s+1 member/);
  await shows(page.locator(":focus"), "presence-desk");

  await fillIn(page, { "Channel prefix": "ord" });
  await shows(page.locator(".choices:visible"), /^orders\s+public$/);
});

test("the tail shows events as text, filters, pauses and keeps the latest 500", async (t) => {
  const bridge = await startBridge(t);
  const page = await openConsole(t, bridge, "Events");
  const log = page.getByRole("log");
  await shows(page.getByRole("main"), "Listening");
  await fillIn(page, { Channel: "not a name", Event: MARKUP, Data: `first\n\n${MARKUP}` });
  await press(page, "Publish");
  await shows(page.locator(".notice[data-tone=bad]"), /channel/i);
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
  assert.equal(await log.getByRole("listitem").count(), 3);
  await press(page, "Resume");
  await shows(log, /branch-99\s+round-6/);
  assert.equal(await log.getByRole("listitem").count(), 500);

  await fillIn(page, { "Channel prefix": "branch-7" });
  await page.keyboard.press("Enter");
  await shows(page.getByRole("main"), /Listening[^]*No events to show/);
  await bridge.publish(["orders", "branch-7"], "audited");
  await shows(log.locator(".badge"), /^branch-7$/);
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
  }

  for (const [transport, subscribe, delivery] of [
    ["SSE", "POST subscribe", "data: hello"],
    ["SSE, envelope format", "POST subscribe", '"data":"hello"'],
    ["WebSocket", "pusher:subscribe", '"data":"hello"'],
  ]) {
    await control(page, "Transport").selectOption({ label: transport });
    await press(page, "Connect");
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

test("a webhook endpoint is added, pinged, redelivered to, enabled, edited and deleted", async (t) => {
  const received = [];
  let status = 500;
  const receiver = createServer(async (request, response) => {
    received.push({ headers: request.headers, body: await text(request) });
    response.writeHead(status).end(MARKUP);
  });
  const url = await serve(t, receiver);
  const bridge = await startBridge(t, { webhooks: { allow_private_targets: true } });
  const page = await openConsole(t, bridge, "Webhooks");
  const main = page.getByRole("main");
  const dialog = page.getByRole("dialog");
  async function copySecret() {
    const secret = await control(dialog, "Secret").inputValue();
    await press(dialog, "Done");
    return new Webhook(secret);
  }

  await press(page, "Add endpoint");
  await fillIn(dialog, { URL: "ftp://127.0.0.1/", Description: MARKUP, Events: "user.*" });
  await press(dialog, "Add");
  await shows(dialog.getByRole("status"), /http/i);
  await fillIn(dialog, { URL: url });
  await press(dialog, "Add");
  const verifier = await copySecret();

  await press(page, "Send test ping");
  await shows(main, "The ping failed: status 500");
  await shows(page.getByRole("row"), MARKUP);
  assert.equal(verifier.verify(received[0].body, received[0].headers).type, "endpoint.ping");

  status = 410;
  await bridge.publish("accounts", "user.banned", "7");
  await shows(main, "The receiver answered 410 Gone");
  status = 200;
  await press(page, "Enable");
  await shows(main, "The endpoint is enabled");
  await press(page.getByRole("row").filter({ hasText: "410" }), "Redeliver");
  await shows(page.getByRole("row").filter({ hasText: "Delivered" }), "user.banned");
  assert.equal(received.at(-1).headers["webhook-id"], received[1].headers["webhook-id"]);

  await press(page, "Rotate secret");
  await press(dialog, "Rotate");
  const rotated = await copySecret();
  for (let event = 0; event < 20; event++) await bridge.publish("accounts", "user.renamed");
  await until(() => received.filter(({ body }) => body.includes("user.renamed")).length === 20, "20 deliveries");
  assert.equal(rotated.verify(received.at(-1).body, received.at(-1).headers).type, "user.renamed");
  await press(page, "Older");
  await shows(page.getByRole("row"), "endpoint.ping");

  await press(page, "Edit");
  await fillIn(dialog, { Channels: "accounts, private-*" });
  await press(dialog, "Save");
  await shows(main, /Channels\s+accounts, private-\*/);
  await press(page, "Delete");
  await press(dialog, "Delete endpoint");
  await shows(main, "No endpoints yet");
});

test("the gateway panel installs nothing unasked, then lists streams and why one is not shared", async (t) => {
  const bound = createServer((request, response) => {
    response.writeHead(200, { "content-type": "text/event-stream", "access-control-allow-origin": "*" });
    response.write("event: endpoint\ndata: /messages\n\n");
  });
  const boundUrl = await serve(t, bound);
  const bridge = await startBridge(t);
  const page = await openConsole(t, bridge, "Gateway", { allowed: boundUrl });
  await shows(page.getByRole("main"), "Not running");
  assert.equal(await page.evaluate(async () => (await navigator.serviceWorker.getRegistrations()).length), 0);
  await press(page, "Install in this browser");
  await shows(page.getByRole("main"), /Worker\s+On/);

  // An app's page on the same origin, without the console's CSP.
  const app = await page.context().newPage();
  await app.goto(`${bridge.url}/healthz`);
  const urls = [bridge.ssePath("a"), bridge.ssePath("b"), boundUrl, boundUrl];
  await app.evaluate((all) => void (window.sources = all.map((url) => new EventSource(url))), urls);
  await shows(page.getByRole("row").filter({ hasText: "link" }), /link\s+2\s+1\s[^]*Shared/);
  await shows(page.getByRole("row").filter({ hasText: boundUrl }), /share\s+2\s+2\s[^]*Not shared\s+\w+/);

  await press(page, "Disable");
  await shows(page.getByRole("main"), /Worker\s+Disabled/);
  await press(page, "Enable");
  await shows(page.getByRole("main"), /Worker\s+On/);
});
