import assert from "node:assert/strict";
import test from "node:test";
import { APP } from "../support/bridge.js";
import { channelAuth, joined, pusherJs, serverSdk, userAuth } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen, openStream, streamUrl } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, names, payloads, publishEach, range, refused } from "../bridge/helpers.js";
import { ADA, BOB, member, sseJoined, sseSignedIn } from "../pusher/helpers.js";
import { Receiver } from "../webhooks/receiver.js";
import { counted, startCluster, startNode } from "./helpers.js";

const ROOM = "presence-room";
const FEATURES = { app: { client_events: true, subscription_count: true, watchlists: true } };

test("publishers on every node make one order, with one set of ids", async (t) => {
  const { nodes } = await startCluster(t, 3);
  const streams = await Promise.all(nodes.map((node) => listen(t, node, ["a", "b"])));
  const socket = await connect(t, nodes[0], ["a", "b"]);
  await Promise.all(nodes.map((node, n) => publishEach(node, n ? "a" : "b", range(40, n * 40))));
  await fence(nodes[1], "a", socket, ...streams);
  const order = streams[0].named("e");
  assert.deepEqual(new Set(payloads(order).map(Number)), new Set(range(120)));
  assert.equal(order.length, 120);
  for (const stream of streams) assert.deepEqual(stream.named("e"), order);
  assert.deepEqual(payloads(socket.named("e")), payloads(order));
});

test("a cursor from one node is good on another at once", async (t) => {
  const { nodes } = await startCluster(t, 2);
  const live = await listen(t, nodes[0], ["a"]);
  for (const n of range(20)) {
    const publishing = nodes[0].publish("a", "e", String(n));
    const resumed = await listen(t, nodes[1], ["a"], { cursor: (await live.next("e")).id });
    await publishing;
    await fence(nodes[1], "a", resumed);
    assert.deepEqual(new Set(names(resumed.events.slice(2))), new Set(["fence"]));
    resumed.close();
  }
});

test("a stream's POSTs work on any node, with the owner's answers", async (t) => {
  const { nodes } = await startCluster(t, 2, FEATURES);
  const [owner, other] = nodes;
  const [stream, witness] = [await listen(t, owner, ["a"]), await connect(t, other, ["private-a"])];
  const post = (route, body) => stream.post(route, body, other.url);
  const accepted = async (route, body) => assert.equal((await post(route, body)).status, 200, route);

  await refused(post("subscribe", channelAuth(APP, "1.1", "private-a")), 403, "forbidden");
  await accepted("subscribe", channelAuth(APP, stream.socketId, "private-a"));
  await fence(other, "private-a", stream);
  await accepted("publish", { channel: "private-a", event: "client-e", data: "x" });
  await witness.next("client-e");
  await accepted("signin", userAuth(APP, stream.socketId, ADA));
  await stream.next("pusher:signin_success");
  await accepted("unsubscribe", { channel: "private-a" });
  await other.publish("private-a", "e");
  await fence(other, "a", stream);
  assert.deepEqual([stream.named("e"), stream.named("client-e")], [[], []]);

  stream.close();
  await until(async () => (await owner.stats()).streams === 0);
  await refused(post("subscribe", { channel: "a" }), 404, "not_found");
});

test("a link takes attaches and detaches through any node", async (t) => {
  const { nodes } = await startCluster(t, 2);
  const [owner, other] = nodes;
  const accept = "text/event-stream, application/vnd.tabwire.link;v=1";
  const link = await openStream(t, streamUrl(owner), { headers: { accept } });
  const [, secret] = await link.until(() => /^link: 1 (\S+)\n/.exec(link.text));
  const change = (changes) => link.post("link", { token: undefined, secret, ...changes }, other.url);
  const attach = ["channel=a", "channel=private-a"].map((query, n) => ({ stream: n + 1, query }));
  const { body } = await change({ attach });
  assert.deepEqual(
    body.refused.map(({ stream, status }) => [stream, status]),
    [[2, 403]],
  );
  await fence(other, "a", link);
  await change({ detach: [1] });
  await until(async () => (await owner.stats()).streams === 0);
});

test("presence is cluster-wide: a user on two nodes is one member, and a new node knows the roster", async (t) => {
  const { redis, nodes } = await startCluster(t, 2);
  const ada = await joined(await pusherJs(t, nodes[0], { user: ADA }), ROOM);
  await counted(nodes[1], ROOM, 1);
  const tabs = [await sseJoined(t, nodes[1], ROOM, BOB), await sseJoined(t, nodes[0], ROOM, BOB)];
  assert.deepEqual(tabs[0].roster.members, { ada: ADA.user_info, bob: BOB.user_info });
  await counted(nodes[0], ROOM, 3);

  const late = await startNode(t, redis.url);
  const info = () => late.call("GET", `channels/${ROOM}?info=user_count,subscription_count`);
  assert.deepEqual(await info(), { occupied: true, user_count: 2, subscription_count: 3 });
  assert.deepEqual((await sseJoined(t, late, ROOM, ADA)).roster.members, tabs[0].roster.members);
  await counted(late, ROOM, 4);

  tabs[0].close();
  await counted(late, ROOM, 3);
  await fence(late, ROOM, ada);
  assert.deepEqual(names(ada.events.slice(1)), ["pusher:member_added", "fence"]);
  tabs[1].close();
  assert.equal((await ada.next("pusher:member_removed")).data.id, "bob");
});

test("the cap of 100 members counts those on every node", async (t) => {
  const { nodes } = await startCluster(t, 2);
  await Promise.all(range(100).map((n) => sseJoined(t, nodes[n % 2], ROOM, { id: String(n) })));
  for (const node of nodes) {
    await until(async () => (await node.call("GET", `channels/${ROOM}/users`)).users.length === 100);
    const late = await listen(t, node);
    await refused(late.post("subscribe", channelAuth(APP, late.socketId, ROOM, member(ADA))), 403, "forbidden");
  }
});

test("a channel is occupied, and counted, until its subscribers on every node have left", async (t) => {
  const { nodes } = await startCluster(t, 2, FEATURES);
  const first = await listen(t, nodes[0], ["a"]);
  await counted(nodes[1], "a", 1);
  const second = await connect(t, nodes[1], ["a"]);
  const count = async () => (await second.next("pusher_internal:subscription_count")).json.subscription_count;
  assert.equal(await count(), 2);
  first.close();
  assert.equal(await count(), 1);
  assert.deepEqual(await nodes[0].call("GET", "channels"), { channels: { a: {} } });
  second.close();
  for (const node of nodes) await until(async () => !(await node.call("GET", "channels/a")).occupied);
});

test("sender exclusion, user events, watchlists and terminate cross nodes", async (t) => {
  const { nodes } = await startCluster(t, 2, FEATURES);
  const sdk = serverSdk(nodes[0]);
  const watcher = await sseSignedIn(t, nodes[0], { ...BOB, watchlist: ["ada"] });
  const state = async () => (await watcher.next("pusher:watchlist_events")).json.events[0].name;
  assert.equal(await state(), "offline");
  const ada = await sseSignedIn(t, nodes[1], ADA);
  assert.equal(await state(), "online");

  await nodes[0].publish("#server-to-user-ada", "e", "excluded", { socket_id: ada.socketId });
  await sdk.sendToUser("ada", "e", "sent");
  assert.equal((await ada.next("e")).data, "sent");
  await sdk.terminateUserConnections("ada");
  assert.equal((await ada.next("pusher:error")).json.code, 4009);
  await ada.end();
  assert.equal(await state(), "offline");
});

test("an idempotency key holds across nodes and their restarts", async (t) => {
  const { nodes } = await startCluster(t, 2, { webhooks: { allow_private_targets: true } });
  const receiver = await Receiver.of(t, nodes[0], { events: ["e"] });
  const stream = await listen(t, nodes[0], ["a"]);
  const publish = (node) => node.publish("a", "e", "once", { idempotency_key: "order-7", info: "cursor" });
  const answers = await Promise.all([...nodes, ...nodes].map(publish));
  await nodes[1].kill();
  await nodes[1].start();
  answers.push(await until(() => publish(nodes[1])));
  await fence(nodes[1], "a", stream);
  const [event, ...repeats] = stream.named("e");
  assert.deepEqual([repeats, new Set(answers.map(({ cursor }) => cursor))], [[], new Set([event.id])]);
  await receiver.heard(1);
  await receiver.drained(nodes[0]);
  assert.equal(new Set(receiver.events.map(({ id }) => id)).size, 1);
});
