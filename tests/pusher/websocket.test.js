import assert from "node:assert/strict";
import { once } from "node:events";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { heard, joined, pusherJs } from "../support/pusher.js";
import { connect, openSocket } from "../support/socket.js";
import { until, within } from "../support/wait.js";
import { fence, names, payloads } from "../bridge/helpers.js";

test("protocols 5 to 7 are greeted with a socket id and the activity timeout, as a JSON string", async (t) => {
  const bridge = await startBridge(t, { activity_timeout: 45 });
  for (const protocol of [5, 6, 7]) {
    const { greeting } = await connect(t, bridge, [], { query: `protocol=${protocol}&client=js&version=8.6.0` });
    assert.equal(typeof greeting.data, "string");
    assert.match(greeting.json.socket_id, /^\d+\.\d+$/);
    assert.deepEqual(greeting.json, { socket_id: greeting.json.socket_id, activity_timeout: 45 });
  }
});

test("the Swift client's subprotocol is echoed", async (t) => {
  const { ws } = await connect(t, await startBridge(t), [], { protocols: "pusher-channels-protocol-7" });
  assert.equal(ws.protocol, "pusher-channels-protocol-7");
});

test("a refusal comes after the upgrade: an error frame, then a close with the same code", async (t) => {
  const bridge = await startBridge(t);
  for (const [code, options] of [
    [4001, { app: { key: "unknown" } }],
    [4007, { query: "protocol=4" }],
    [4007, { query: "protocol=8" }],
    [4006, { query: "protocol=seven" }],
    [4008, { query: "" }],
  ]) {
    const socket = await openSocket(t, bridge, options);
    const { event, data } = await socket.next();
    assert.deepEqual([event, data.code, typeof data.message], ["pusher:error", code, "string"]);
    assert.equal(await socket.closed(), code);
  }
});

test("both kinds of ping are answered, and so is a close", async (t) => {
  const socket = await connect(t, await startBridge(t));
  await socket.ping();
  socket.send("pusher:ping");
  await socket.next("pusher:pong");
  socket.ws.ping("x");
  assert.equal(String(await within(once(socket.ws, "pong"), "a pong")), "x");
  socket.ws.close(1000);
  assert.equal(await socket.closed(), 1000);
});

test("frames have the shapes that Pusher's clients parse", async (t) => {
  const bridge = await startBridge(t);
  const socket = await connect(t, bridge);
  const frame = async () => {
    const { json: _, ...rest } = await socket.next();
    return rest;
  };
  socket.send("pusher:subscribe", { channel: "a", auth: "" });
  assert.deepEqual(await frame(), { event: "pusher_internal:subscription_succeeded", channel: "a", data: "{}" });
  for (const data of ["", "plain\r\n", '{ "n": 1.0 }', "é".repeat(5000)]) {
    await bridge.publish("a", "App\\Events\\X", data);
    assert.deepEqual(await frame(), { event: "App\\Events\\X", channel: "a", data });
  }
});

test("frames take effect in the order sent, and a repeated subscribe delivers once", async (t) => {
  const bridge = await startBridge(t);
  const socket = await connect(t, bridge, ["a", "a"]);
  for (const [verb, channel] of [
    ["subscribe", "left"],
    ["unsubscribe", "left"],
    ["subscribe", "back"],
    ["unsubscribe", "back"],
    ["subscribe", "back"],
  ]) {
    socket.send(`pusher:${verb}`, { channel });
  }
  await socket.subscribe("last");
  await socket.until(() => socket.events.at(-1).channel === "last");
  for (const channel of ["a", "left", "back"]) await bridge.publish(channel, "e", channel);
  await fence(bridge, "a", socket);
  assert.deepEqual(payloads(socket.named("e")), ["a", "back"]);
});

test("a fragmented message is put together", async (t) => {
  const socket = await connect(t, await startBridge(t));
  socket.ws.send('{"event":"pusher:subscribe",', { fin: false });
  socket.ws.ping();
  socket.ws.send('"data":{"channel":"a"}}');
  assert.equal((await socket.next()).event, "pusher_internal:subscription_succeeded");
});

test("a malformed frame gets an error and leaves the socket open", async (t) => {
  const bridge = await startBridge(t);
  const socket = await connect(t, bridge, ["a"]);
  for (const text of ["", "{", "[]", "{}", '{"event":"pusher:subscribe"}', '{"event":"pusher:signin","data":7}']) {
    socket.ws.send(text);
    assert.equal(typeof (await socket.next("pusher:error")).data.message, "string");
  }
  await fence(bridge, "a", socket);
});

test("a silent client is pinged: one that answers stays, and one that does not gets 4201", async (t) => {
  const bridge = await startBridge(t, { activity_timeout: 2 });
  const socket = await connect(t, bridge, ["a"]);
  const dead = await connect(t, bridge, [], { autoPong: false });
  let pings = 0;
  socket.ws.on("ping", () => pings++);
  await until(() => pings >= 2, "two pings");
  assert.equal(await dead.closed(), 4201);
  await fence(bridge, "a", socket);
});

test("pusher-js comes back by itself after a restart, subscriptions and all", async (t) => {
  const bridge = await startBridge(t);
  const client = await pusherJs(t, bridge);
  const channel = await joined(client, "private-a");
  await bridge.restart();
  await channel.next("pusher:subscription_succeeded");
  await fence(bridge, "private-a", channel);
});

test("pusher-js hears a refused subscription on its channel, and stays connected", async (t) => {
  const bridge = await startBridge(t);
  const channelAuthorization = { customHandler: (_, done) => done(null, { auth: `${bridge.app.key}:00` }) };
  const client = await pusherJs(t, bridge, { channelAuthorization });
  const denied = heard(client.subscribe("private-a"));
  assert.equal((await denied.next("pusher:subscription_error")).data.type, "AuthError");
  const open = await joined(client, "a");
  await bridge.publish("private-a", "secret");
  await fence(bridge, "a", open);
  assert.deepEqual(names(denied.events), ["pusher:subscription_error"]);
});
