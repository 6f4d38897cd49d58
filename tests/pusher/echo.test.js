import assert from "node:assert/strict";
import test from "node:test";
import Echo from "laravel-echo";
import { startBridge } from "../support/bridge.js";
import { pusherJs, serverSdk } from "../support/pusher.js";
import { Inbox } from "../support/sse.js";
import { fence } from "../bridge/helpers.js";
import { ADA, BOB, sseJoined } from "./helpers.js";

/** An Echo client, and an inbox whose `on(name)` makes a callback that files its argument under that name. */
async function startEcho(t, bridge, user) {
  const client = await pusherJs(t, bridge, { user });
  const inbox = new Inbox();
  const on = (event) => (data) => inbox.add({ event, data });
  return { echo: new Echo({ broadcaster: "pusher", client, withoutInterceptors: true }), inbox, on };
}

test("Echo hears class-named events, custom names and notifications, but not its own toOthers()", async (t) => {
  const bridge = await startBridge(t);
  const sdk = serverSdk(bridge);
  const { echo, inbox, on } = await startEcho(t, bridge);
  echo.channel("orders").subscribed(on("ready")).listen("OrderShipped", on("shipped")).listen(".fence", on("fence"));
  echo.private("App.Models.User.1").subscribed(on("ready")).notification(on("notified"));
  await inbox.take(2, "ready");
  const stream = await sseJoined(t, bridge, "orders");

  await sdk.trigger("orders", "App\\Events\\OrderShipped", []);
  await sdk.trigger("orders", "App\\Events\\OrderShipped", { own: true }, { socket_id: echo.socketId() });
  const created = "Illuminate\\Notifications\\Events\\BroadcastNotificationCreated";
  await sdk.trigger("private-App.Models.User.1", created, { type: "paid" });
  assert.deepEqual((await inbox.next("notified")).data, { type: "paid" });
  await fence(bridge, "orders", inbox, stream);
  assert.deepEqual(inbox.named("shipped"), [{ event: "shipped", data: [] }]);
  assert.equal(stream.named("App\\Events\\OrderShipped").length, 2);
});

test("Echo's here, joining, leaving and whispers work with a member on SSE", async (t) => {
  const bridge = await startBridge(t, { app: { client_events: true } });
  const { echo, inbox, on } = await startEcho(t, bridge, ADA);
  const room = echo.join("chat").here(on("here")).joining(on("joining")).leaving(on("leaving"));
  room.listenForWhisper("typing", on("typing"));
  assert.deepEqual((await inbox.next("here")).data, [ADA.user_info]);

  const bob = await sseJoined(t, bridge, "presence-chat", BOB);
  assert.deepEqual((await inbox.next("joining")).data, BOB.user_info);
  room.whisper("typing", { name: "Ada" });
  assert.deepEqual((await bob.next("client-typing")).json, { name: "Ada" });
  await bob.post("publish", { channel: "presence-chat", event: "client-typing", data: { name: "Bob" } });
  assert.deepEqual((await inbox.next("typing")).data, { name: "Bob" });
  bob.close();
  assert.deepEqual((await inbox.next("leaving")).data, BOB.user_info);
});

test("Echo's error() hears a subscription that the bridge refuses", async (t) => {
  const bridge = await startBridge(t);
  const { echo, inbox, on } = await startEcho(t, { url: bridge.url, app: { ...bridge.app, secret: "wrong" } });
  echo.private("orders").error(on("error"));
  assert.equal((await inbox.next("error")).data.type, "AuthError");
});
