import assert from "node:assert/strict";
import test from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { channelAuth, joined, pusherJs } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, names, range } from "../bridge/helpers.js";
import { ADA, BOB, member, sseJoined, subscribeRefused } from "./helpers.js";

const ROOM = "presence-room";
const HALL = "presence-large-hall";

/** Sockets that have joined `channel` as the users "0", "1" and so on. */
function crowd(t, bridge, channel, count) {
  return Promise.all(
    range(count).map(async (n) => {
      const socket = await connect(t, bridge);
      await socket.subscribe(channel, { user_id: String(n), user_info: { n } });
      return socket;
    }),
  );
}

test("members on pusher-js and on SSE see each other come and go", async (t) => {
  const bridge = await startBridge(t);
  const client = await pusherJs(t, bridge, { user: ADA });
  const ada = await joined(client, ROOM);
  assert.deepEqual([ada.channel.members.count, ada.channel.members.me], [1, { id: "ada", info: ADA.user_info }]);

  const bob = await sseJoined(t, bridge, ROOM, BOB);
  const me = { id: "bob", info: BOB.user_info };
  assert.deepEqual(bob.roster, { channel: ROOM, count: 2, members: { ada: ADA.user_info, bob: BOB.user_info }, me });
  assert.deepEqual((await ada.next("pusher:member_added")).data, me);

  client.unsubscribe(ROOM);
  const removed = await bob.next();
  assert.deepEqual([removed.event, removed.json], ["pusher:member_removed", { channel: ROOM, id: "ada" }]);
  const back = await joined(client, ROOM);
  const added = await bob.next();
  assert.deepEqual(
    [added.event, added.json],
    ["pusher:member_added", { channel: ROOM, id: "ada", info: ADA.user_info }],
  );
  assert.deepEqual([removed.id, added.id], [undefined, undefined]);
  bob.close();
  assert.deepEqual((await back.next("pusher:member_removed")).data, me);
});

test("a roster lists members in the order in which they joined", async (t) => {
  const bridge = await startBridge(t);
  const ids = [..."hcfagdbe"];
  for (const id of ids.slice(0, -1)) await sseJoined(t, bridge, ROOM, { id });
  const last = await sseJoined(t, bridge, ROOM, { id: ids.at(-1) });
  assert.deepEqual(Object.keys(last.roster.members), ids);
});

test("a user with many tabs is one member, until the last tab leaves", async (t) => {
  const bridge = await startBridge(t);
  const watcher = await sseJoined(t, bridge, ROOM, ADA);
  const socket = await connect(t, bridge);
  for (const _ of range(2)) await socket.subscribe(ROOM, member(BOB));
  const stream = await sseJoined(t, bridge, ROOM, BOB);
  assert.equal(stream.roster.count, 2);
  const info = () => bridge.call("GET", `channels/${ROOM}?info=user_count,subscription_count`);
  assert.deepEqual(await info(), { occupied: true, user_count: 2, subscription_count: 3 });

  socket.close();
  await until(async () => (await info()).subscription_count === 2);
  await fence(bridge, ROOM, watcher);
  assert.deepEqual(names(watcher.events.slice(2)), ["pusher:member_added", "fence"]);
  stream.close();
  await watcher.next("pusher:member_removed");
});

test("on WebSocket, presence data is a JSON string that holds each info once, and ids are strings", async (t) => {
  const bridge = await startBridge(t);
  const [first, second] = [await connect(t, bridge), await connect(t, bridge)];
  await first.subscribe(ROOM, { user_id: "a", user_info: true });
  const roster = await second.subscribe(ROOM, { user_id: 7, user_info: { n: "a" } });
  const { ids, ...rest } = JSON.parse(roster.data).presence;
  assert.deepEqual([ids.toSorted(), rest], [["7", "a"], { hash: { a: true, 7: { n: "a" } }, count: 2 }]);
  const added = await first.next("pusher_internal:member_added");
  assert.deepEqual([added.channel, JSON.parse(added.data)], [ROOM, { user_id: "7", user_info: { n: "a" } }]);
  second.close();
  assert.deepEqual(JSON.parse((await first.next("pusher_internal:member_removed")).data), { user_id: "7" });
});

test("a signed-in connection joins as its user, unless channel_data names another", async (t) => {
  const bridge = await startBridge(t);
  const socket = await connect(t, bridge);
  await subscribeRefused(socket, channelAuth(APP, socket.socketId, ROOM), 400);
  await socket.signin(ADA);
  assert.deepEqual((await socket.subscribe(ROOM)).json.presence.hash, { ada: ADA.user_info });
  assert.deepEqual((await socket.subscribe("presence-other", { user_id: "bob" })).json.presence.ids, ["bob"]);
});

test("a member needs an id of at most 128 characters, and fits in 1 KB", async (t) => {
  const bridge = await startBridge(t);
  const [socket, stream] = [await connect(t, bridge), await listen(t, bridge)];
  for (const [bad, expected] of [
    [{}, 400],
    [{ user_id: "" }, 400],
    [{ user_id: {} }, 400],
    [{ user_id: "x".repeat(129) }, 400],
    [{ user_id: "a", user_info: "x".repeat(1025) }, 413],
  ]) {
    await subscribeRefused(socket, channelAuth(APP, socket.socketId, ROOM, bad), expected);
    const { status } = await stream.post("subscribe", channelAuth(APP, stream.socketId, ROOM, bad));
    assert.equal(status, expected, JSON.stringify(bad));
  }
  await socket.subscribe(ROOM, { user_id: "x".repeat(128), user_info: "x".repeat(800) });
});

test("a presence channel holds 100 members, however many ask at once, and any number of their tabs", async (t) => {
  const bridge = await startBridge(t);
  const [first] = await crowd(t, bridge, ROOM, 95);
  const rivals = await Promise.all(range(10).map(() => listen(t, bridge)));
  const join = (stream, user_id) => stream.post("subscribe", channelAuth(APP, stream.socketId, ROOM, { user_id }));
  const answers = await Promise.all(rivals.map((stream, n) => join(stream, `rival-${n}`)));
  assert.equal(answers.filter(({ status }) => status === 200).length, 5);

  const late = await connect(t, bridge);
  assert.match(await subscribeRefused(late, channelAuth(APP, late.socketId, ROOM, member(ADA))), /100/);
  assert.equal((await sseJoined(t, bridge, ROOM, { id: "1" })).roster.count, 100);
  first.close();
  const stream = await listen(t, bridge);
  await until(async () => (await join(stream, "ada")).status === 200);
});

test("a large presence channel has no cap, a sampled roster and batched changes", async (t) => {
  const bridge = await startBridge(t);
  const watcher = await sseJoined(t, bridge, HALL, BOB);
  const sockets = await crowd(t, bridge, HALL, 150);
  const batches = () => watcher.named("tabwire:members").map(({ json }) => json);
  await watcher.until(() => batches().at(-1)?.count === 151);
  assert.ok(batches().length < 50);
  assert.ok(batches().every(({ channel, added }) => channel === HALL && added.length <= 100));
  const sample = batches()
    .flatMap(({ added }) => added)
    .find(({ id }) => id !== "bob");
  assert.deepEqual(sample, { id: sample.id, info: { n: Number(sample.id) } });

  const ada = await joined(await pusherJs(t, bridge, { user: ADA }), HALL);
  const { count, me, members } = ada.channel.members;
  assert.deepEqual([count, me, Object.keys(members).length], [152, { id: "ada", info: ADA.user_info }, 100]);
  sockets[0].close();
  const departure = await ada.until(() => ada.named("tabwire:members").find(({ data }) => data.removed.length > 0));
  assert.deepEqual([departure.data.removed, departure.data.count], [["0"], 151]);
  for (const { events } of [watcher, ada]) assert.ok(!names(events).some((name) => name.startsWith("pusher:member_")));
});
