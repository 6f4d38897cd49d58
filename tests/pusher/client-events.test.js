import assert from "node:assert/strict";
import test from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { channelAuth, joined, pusherJs } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, names, range, refused } from "../bridge/helpers.js";
import { ADA, BOB, member, sseJoined } from "./helpers.js";

const ENABLED = { app: { client_events: true } };
const clientEvents = (inbox) => names(inbox.events).filter((name) => name.startsWith("client-"));

test("client events cross between pusher-js and SSE, with no id and no echo", async (t) => {
  const bridge = await startBridge(t, ENABLED);
  const name = "private-a";
  const [ada, bob] = [await joined(await pusherJs(t, bridge), name), await sseJoined(t, bridge, name)];
  ada.channel.trigger("client-ada", { typing: true });
  const { json, id } = await bob.next("client-ada");
  assert.deepEqual([json, id], [{ typing: true }, undefined]);
  assert.equal((await bob.post("publish", { channel: name, event: "client-bob", data: { n: 1 } })).status, 200);
  assert.deepEqual((await ada.next("client-bob")).data, { n: 1 });

  const late = await listen(t, bridge);
  await late.post("subscribe", { ...channelAuth(APP, late.socketId, name), last_event_id: bob.greeting.id });
  await fence(bridge, name, ada, bob, late);
  assert.deepEqual([ada, bob, late].map(clientEvents), [["client-bob"], ["client-ada"], []]);
});

test("on a presence channel the bridge, not the sender, says who sent it", async (t) => {
  const bridge = await startBridge(t, ENABLED);
  const channel = "presence-a";
  const ada = await joined(await pusherJs(t, bridge, { user: ADA }), channel);
  const senders = [];
  ada.channel.bind("client-e", (_, { user_id }) => senders.push(user_id));
  const wrapped = await listen(t, bridge, [], { query: { format: "envelope" } });
  await wrapped.post("subscribe", channelAuth(APP, wrapped.socketId, channel, { user_id: "cy" }));
  const bob = await connect(t, bridge);
  await bob.subscribe(channel, member(BOB));

  bob.ws.send(JSON.stringify({ event: "client-e", channel, data: { n: 1 }, user_id: "admin" }));
  const { json } = await wrapped.until(() => wrapped.events.find((event) => event.json.event === "client-e"));
  assert.deepEqual(json, { event: "client-e", channel, data: '{"n":1}', user_id: "bob" });
  await wrapped.post("publish", { channel, event: "client-e", data: "x" });
  await ada.take(2, "client-e");
  assert.deepEqual(senders, ["bob", "cy"]);
});

for (const [when, config, channel, event, status] of [
  ["they are off, as by default", {}, "private-a", "client-e", 403],
  ["the channel is public", ENABLED, "a", "client-e", 403],
  ["the sender has not joined", ENABLED, "private-other", "client-e", 403],
  ["its name lacks client-", ENABLED, "private-a", "order-shipped", 400],
  ["its name holds a line break", ENABLED, "private-a", "client-e\ndata: x", 400],
]) {
  test(`a client event is refused when ${when}`, async (t) => {
    const bridge = await startBridge(t, config);
    const witness = await connect(t, bridge, ["a", "private-a", "private-other"]);
    const [socket, stream] = [await connect(t, bridge, ["a", "private-a"]), await sseJoined(t, bridge, "private-a")];
    await stream.post("subscribe", { channel: "a" });
    socket.send(event, {}, channel);
    await socket.next("pusher:error");
    const error = status === 400 ? "bad_request" : "forbidden";
    await refused(stream.post("publish", { channel, event, data: {} }), status, error);
    await fence(bridge, "a", witness, socket);
    assert.deepEqual(witness.named(event), []);
  });
}

test("past 10 a second, client events get 4301 or 429, and only the accepted ones are delivered", async (t) => {
  const bridge = await startBridge(t, ENABLED);
  const channel = "private-a";
  const [witness, socket] = [await connect(t, bridge, [channel]), await connect(t, bridge, [channel])];
  const stream = await sseJoined(t, bridge, channel);
  const post = (event) => stream.post("publish", { channel, event, data: {} });
  for (const n of range(60)) socket.send("client-socket", { n }, channel);
  const answers = await Promise.all(range(60).map(() => post("client-stream")));
  await socket.ping();
  await fence(bridge, channel, witness);

  const [errors, limited] = [socket.named("pusher:error"), answers.filter(({ status }) => status !== 200)];
  assert.deepEqual(new Set(errors.map(({ data }) => data.code)), new Set([4301]));
  await refused(limited[0], 429, "rate_limited");
  assert.ok(errors.length <= 50 && limited.length <= 50);
  assert.equal(witness.named("client-socket").length, 60 - errors.length);
  assert.equal(witness.named("client-stream").length, 60 - limited.length);
  await until(async () => (await post("client-later")).status === 200, "the allowance", { interval: 250 });
});
