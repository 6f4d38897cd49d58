// The formats with a cursor for each channel, `former`, and the cursors of polyfills.
import assert from "node:assert/strict";
import test from "node:test";
import polyfill from "event-source-polyfill";
import { APP, startBridge } from "../support/bridge.js";
import { openLink } from "../support/link.js";
import { startProxy } from "../support/proxy.js";
import { channelAuth, userAuth } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen, openStream, streamUrl } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, openFormat, payloads, publishEach, range, refused } from "./helpers.js";

const brief = ({ event, channel, data }) => (event === "e" ? `${channel} ${data}` : event);
const frames = async (stream, count) => (await stream.take(count)).map(({ json }) => json);

test("format=cursors gives each replayed event its cursor, and marks where the replay ends", async (t) => {
  const bridge = await startBridge(t);
  const first = await openFormat(t, bridge, "cursors");
  await first.post("subscribe", { channel: "a" });
  const { cursor: start } = await first.frame();
  await publishEach(bridge, "a", [1, 2]);
  const live = await frames(first, 2);

  const second = await openFormat(t, bridge, "cursors");
  await second.post("subscribe", { channel: "a", last_event_id: start });
  const [confirmation, one, two, end] = await frames(second, 4);
  assert.equal(confirmation.cursor, undefined, "a cursor here would skip the replay");
  assert.deepEqual([one, two], live);
  assert.deepEqual([end.event, end.cursor], ["tabwire:cursor", two.cursor]);
});

test("these formats have no ids, so they take no channels in the URL", async (t) => {
  const bridge = await startBridge(t);
  const stream = openStream(t, streamUrl(bridge, ["a"], { query: { format: "cursors" } }));
  assert.match(await refused(stream, 400, "bad_request"), /subscribe to them by POST/);
});

for (const source of ["memory", "storage"]) {
  test(`an event that left out a former socket is left out of a replay from ${source}`, async (t) => {
    const bridge = await startBridge(t);
    const { cursor, socketId } = await listen(t, bridge, ["a"]);
    await bridge.publish("a", "e", "mine", { socket_id: socketId });
    await bridge.publish("a", "e", "theirs");
    if (source === "storage") await bridge.restart();
    const same = await listen(t, bridge, ["a"], { cursor, query: { former: socketId } });
    const other = await listen(t, bridge, ["a"], { cursor });
    await bridge.publish("a", "e", "mine, late", { socket_id: socketId });
    await fence(bridge, "a", same, other);
    assert.deepEqual(payloads(same.named("e")), ["theirs"]);
    assert.deepEqual(payloads(other.named("e")), ["mine", "theirs", "mine, late"]);
  });
}

test("format=pusher answers frames as a WebSocket does", async (t) => {
  const bridge = await startBridge(t, { app: { client_events: true } });
  const script = (socketId) => [
    { event: "pusher:signin", data: userAuth(APP, socketId, { id: "ada" }) },
    { event: "pusher:subscribe", data: channelAuth(APP, socketId, "private-a") },
    { event: "pusher:subscribe", data: { channel: "private-b", auth: "wrong" } },
    { event: "client-typing", channel: "public", data: {} },
    { event: "nonsense" },
    { event: "pusher:ping" },
  ];
  const [stream, socket] = [await openFormat(t, bridge, "pusher"), await connect(t, bridge)];
  assert.equal((await stream.send(...script(stream.socketId))).status, 200);
  for (const { event, data, channel } of script(socket.socketId)) socket.send(event, data, channel);
  const essence = ({ event, channel, data }) => ({ event, channel, data });
  assert.deepEqual((await frames(stream, 7)).map(essence), (await socket.take(7)).map(essence));

  await stream.send({ event: "client-typing", channel: "private-a", data: { on: true } });
  assert.deepEqual((await socket.next("client-typing")).json, { on: true });
  await bridge.call("POST", "users/ada/terminate_connections");
  const [error, close] = await frames(stream, 2);
  assert.deepEqual([error.data.code, close.event, close.data.code], [4009, "tabwire:close", 4009]);
});

test("format=pusher replays from a subscribe's last_event_id, or names the channel that has a gap", async (t) => {
  const bridge = await startBridge(t);
  const { cursor } = await listen(t, bridge);
  await publishEach(bridge, "a", [1, 2]);
  const stream = await openFormat(t, bridge, "pusher");
  await stream.send({ event: "pusher:subscribe", data: { channel: "a", last_event_id: cursor } });
  assert.deepEqual((await frames(stream, 4)).slice(1).map(brief), ["a 1", "a 2", "tabwire:cursor"]);
  await stream.send({ event: "pusher:subscribe", data: { channel: "b", last_event_id: "unknown" } });
  const [, gap] = await frames(stream, 2);
  assert.deepEqual([gap.event, gap.channel], ["tabwire:gap", "b"]);
});

test("a POST of frames has the limits of a WebSocket", async (t) => {
  const bridge = await startBridge(t, { limits: { frame_bytes: 100 } });
  const stream = await openFormat(t, bridge, "pusher");
  const large = { event: "pusher:ping", data: "x".repeat(100) };
  assert.match(await refused(stream.send(large), 413, "too_large"), /limits\.frame_bytes, 100/);
  await refused(stream.send(...range(101).map(() => ({ event: "pusher:pong" }))), 400, "bad_request");
});

test("a polyfill's cursor in the query resumes, and beats the page's own", async (t) => {
  const bridge = await startBridge(t);
  const live = await listen(t, bridge, ["a"]);
  const { cursor: start } = live;
  await publishEach(bridge, "a", [1, 2, 3]);
  const { id } = await live.next("e");
  for (const name of ["lastEventId", "Last-Event-ID", "last-event-id", "evs_last_event_id"]) {
    const stream = await listen(t, bridge, ["a"], { query: { last_event_id: start, [name]: id } });
    assert.deepEqual(payloads(await stream.take(2)), ["2", "3"], name);
  }
});

test("event-source-polyfill misses nothing over a cut", async (t) => {
  const bridge = await startBridge(t);
  const network = await startProxy(t, bridge.url);
  const source = new polyfill.EventSourcePolyfill(network.url + bridge.ssePath("a"));
  t.after(() => source.close());
  const seen = [];
  for (const name of ["pusher:subscription_succeeded", "e"]) source.addEventListener(name, (event) => seen.push(event));
  const data = () => payloads(seen.filter(({ type }) => type === "e"));
  await until(() => seen.length === 1);
  await publishEach(bridge, "a", [1]);
  await until(() => data().length === 1);
  network.refusing = true;
  network.cut();
  await publishEach(bridge, "a", [2, 3]);
  network.refusing = false;
  await until(() => data().includes("3"));
  assert.deepEqual(data(), ["1", "2", "3"]);
});

test("a link says how often it has a heartbeat", async (t) => {
  const link = await openLink(t, await startBridge(t, { heartbeat_seconds: 7 }));
  assert.equal(link.headers["tabwire-heartbeat"], "7");
});
