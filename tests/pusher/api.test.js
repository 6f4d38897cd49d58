import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { joined, pusherJs, serverSdk } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { fence, names, payloads, range } from "../bridge/helpers.js";
import { ADA, BOB, sseJoined } from "./helpers.js";

const json = async (response) => (await response).json();
const rejected = (request, status) => assert.rejects(request, { status });

/** A bridge where "a" has two subscribers, and "presence-a" has three connections of two users. */
async function occupied(t) {
  const bridge = await startBridge(t);
  const client = await pusherJs(t, bridge, { user: ADA });
  await Promise.all([joined(client, "a"), joined(client, "presence-a"), listen(t, bridge, ["a"])]);
  for (const user of [ADA, BOB]) await sseJoined(t, bridge, "presence-a", user);
  const sdk = serverSdk(bridge);
  return { sdk, get: (path, params) => json(sdk.get({ path, params })) };
}

test("a trigger on up to 100 channels answers {} and reaches each", async (t) => {
  const bridge = await startBridge(t);
  const channels = range(100).map((n) => `c${n}`);
  const socket = await connect(t, bridge, channels);
  assert.deepEqual(await json(serverSdk(bridge).trigger(channels, "e", "", { socket_id: null })), {});
  assert.deepEqual(new Set((await socket.take(100, "e")).map(({ channel }) => channel)), new Set(channels));
});

test("socket_id leaves out the sender, on either transport, alone and in a batch", async (t) => {
  const bridge = await startBridge(t);
  const sdk = serverSdk(bridge);
  const [socket, stream] = [await connect(t, bridge, ["a"]), await listen(t, bridge, ["a"])];
  await sdk.trigger("a", "e", "from socket", { socket_id: socket.socketId });
  await sdk.triggerBatch([
    { channel: "a", name: "e", data: "from stream", socket_id: stream.socketId },
    { channel: "a", name: "e", data: "from nobody" },
  ]);
  await fence(bridge, "a", socket, stream);
  assert.deepEqual(payloads(socket.named("e")), ["from stream", "from nobody"]);
  assert.deepEqual(payloads(stream.named("e")), ["from socket", "from nobody"]);
});

test("info comes back from a trigger by channel, and from a batch in order", async (t) => {
  const { sdk } = await occupied(t);
  assert.deepEqual(await json(sdk.trigger(["a", "presence-a", "empty"], "e", "", { info: "subscription_count" })), {
    channels: {
      a: { subscription_count: 2 },
      "presence-a": { subscription_count: 3 },
      empty: { subscription_count: 0 },
    },
  });
  const event = { name: "e", data: "" };
  assert.deepEqual(await json(sdk.triggerBatch([{ ...event, channel: "a" }])), {});
  const batch = [
    { ...event, channel: "presence-a", info: "user_count" },
    { ...event, channel: "a" },
  ];
  assert.deepEqual(await json(sdk.triggerBatch(batch)), { batch: [{ user_count: 2 }, {}] });
});

test("/channels lists occupied channels, with user counts for presence channels only", async (t) => {
  const { get } = await occupied(t);
  assert.deepEqual(await get("/channels"), { channels: { a: {}, "presence-a": {} } });
  assert.deepEqual(await get("/channels", { filter_by_prefix: "none" }), { channels: {} });
  assert.deepEqual(await get("/channels", { filter_by_prefix: "presence-", info: "user_count" }), {
    channels: { "presence-a": { user_count: 2 } },
  });
  await rejected(get("/channels", { info: "user_count" }), 400);
});

test("a channel reports its state and users, and refuses what does not apply to it", async (t) => {
  const { sdk, get } = await occupied(t);
  assert.deepEqual(await get("/channels/empty"), { occupied: false });
  assert.deepEqual(await get("/channels/a", { info: "subscription_count" }), { occupied: true, subscription_count: 2 });
  assert.deepEqual(new Set((await get("/channels/presence-a/users")).users), new Set([{ id: "ada" }, { id: "bob" }]));
  assert.deepEqual(await get("/channels/presence-empty/users"), { users: [] });

  assert.deepEqual(await get("/channels/cache-a", { info: "cache" }), { occupied: false, cache: null });
  await sdk.trigger("cache-a", "e", { n: 1 });
  const { data, ttl } = (await get("/channels/cache-a", { info: "cache" })).cache;
  assert.equal(data, '{"n":1}');
  assert.ok(ttl > 1700 && ttl <= 1800, `a ttl of ${ttl} s`);

  for (const info of ["user_count", "cache", "nonsense"]) await rejected(get("/channels/a", { info }), 400);
  await rejected(get("/channels/a/users"), 400);
});

test("a publish past Pusher's limits is refused whole", async (t) => {
  const bridge = await startBridge(t);
  const sdk = serverSdk(bridge);
  const stream = await listen(t, bridge, ["a"]);
  const event = { name: "e", data: "x", channel: "a" };
  const several = (...channels) => ({ name: "e", data: "x", channels });
  for (const [status, path, body] of [
    [400, "/events", several()],
    [400, "/events", several("a", ...range(100).map(String))],
    [400, "/events", several("a", "not a channel")],
    [400, "/events", several("a", "private-encrypted-a")],
    [400, "/events", { name: "e", data: "x" }],
    [400, "/events", { name: "e", channel: "a" }],
    [400, "/events", { ...event, name: "x".repeat(201) }],
    [400, "/events", { ...event, socket_id: "me" }],
    [400, "/events", { ...event, info: "nonsense" }],
    [413, "/events", { ...event, data: "x".repeat(10_241) }],
    [400, "/batch_events", { batch: range(11).map(() => event) }],
    [400, "/batch_events", { batch: [event, { ...event, name: "pusher:e" }] }],
  ]) {
    await assert.rejects(sdk.post({ path, body }), { status }, JSON.stringify(body).slice(0, 100));
  }
  await fence(bridge, "a", stream);
  assert.deepEqual(names(stream.events.slice(2)), ["fence"]);
});
