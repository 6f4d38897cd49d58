import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { startNginx } from "../support/nginx.js";
import { listen, openStream, streamUrl, unwrap } from "../support/sse.js";
import { until, within } from "../support/wait.js";
import { fence, names, payloads, publishEach, range, refused } from "./helpers.js";

test("a stream opens with a greeting of its own and confirms each channel", async (t) => {
  const bridge = await startBridge(t);
  const [stream, other] = [await listen(t, bridge, ["a", "b"]), await listen(t, bridge, ["a", "b"])];
  assert.match(stream.headers["content-type"], /^text\/event-stream/);
  assert.match(stream.headers["cache-control"], /no-cache|no-store/);
  const { socket_id, token, ...rest } = stream.greeting.json;
  assert.match(socket_id, /^\d+\.\d+$/);
  assert.ok(token.length >= 22, "the token has room for 128 bits");
  assert.deepEqual(rest, { channels: ["a", "b"], activity_timeout: 120 });
  assert.match(stream.greeting.id, /^\w+-\d+$/);
  assert.deepEqual(
    stream.confirmed.map(({ json, id }) => [json, id]),
    [
      [{ channel: "a" }, undefined],
      [{ channel: "b" }, undefined],
    ],
  );
  assert.notEqual(other.socketId, socket_id);
  assert.notEqual(other.token, token);
});

test("a stream gets its own channels' events, in order, with the same ids as every other subscriber", async (t) => {
  const bridge = await startBridge(t);
  const [both, one] = [await listen(t, bridge, ["a", "b"]), await listen(t, bridge, ["b"])];
  for (const channel of ["a", "b", "c", "a", "b"]) await bridge.publish(channel, "e", channel);
  const events = await both.take(4);
  assert.deepEqual(payloads(events), ["a", "b", "a", "b"]);
  assert.equal(new Set(events.map(({ id }) => id)).size, 4);
  assert.deepEqual(await one.take(2), [events[1], events[3]]);
});

test("concurrent publishers' events reach every subscriber once, in one order", async (t) => {
  const bridge = await startBridge(t);
  const streams = await Promise.all(range(10).map(() => listen(t, bridge, ["a", "b"])));
  await Promise.all(range(8).map((n) => publishEach(bridge, n % 2 ? "a" : "b", range(25, n * 100))));
  await fence(bridge, "a", ...streams);
  const order = payloads(streams[0].named("e")).map(Number);
  for (const n of range(8)) {
    const own = order.filter((value) => Math.floor(value / 100) === n);
    assert.deepEqual(own, range(25, n * 100));
  }
  for (const stream of streams) assert.deepEqual(stream.named("e"), streams[0].named("e"));
});

test("a channel named twice in the URL or in a publish delivers once", async (t) => {
  const bridge = await startBridge(t);
  const stream = await openStream(t, streamUrl(bridge, ["a", "a"]));
  await stream.next("pusher:subscription_succeeded");
  await bridge.publish(["a", "a"], "e");
  await fence(bridge, "a", stream);
  assert.equal(stream.named("e").length, 1);
});

test("any text stays data, in both formats", async (t) => {
  const bridge = await startBridge(t);
  const plain = await listen(t, bridge, ["a"]);
  const wrapped = await listen(t, bridge, ["a"], { query: { format: "envelope" } });
  const name = "App\\Events\\Order shipped: é";
  for (const data of [
    "",
    " lead",
    "\n",
    "a\n\nevent: b\nid: c\nretry: 1\n",
    "x\ry\r\nz",
    ":",
    "\0\ufeff\u2028🙂",
    "{}",
  ]) {
    await bridge.publish("a", name, data);
    const [event, envelope] = [await plain.next(), await wrapped.next()];
    // SSE has no way to write a CR: only the envelope keeps it.
    assert.deepEqual([event.event, event.data], [name, data.replace(/\r\n?/g, "\n")]);
    assert.deepEqual([envelope.event, envelope.id], ["message", event.id]);
    assert.deepEqual(envelope.json, { event: name, channel: "a", data });
  }
  assert.equal(plain.retry, undefined);
});

test("in envelope format, protocol events are messages too", async (t) => {
  const bridge = await startBridge(t);
  const stream = await listen(t, bridge, ["a"], { query: { format: "envelope" }, cursor: "nonsense" });
  const gap = unwrap(await stream.next());
  assert.deepEqual([gap.event, gap.json], ["tabwire:gap", { channels: ["a"] }]);
  assert.deepEqual(names(stream.events), ["message", "message", "message"]);
});

test("an event name that could forge a field or a protocol event is refused", async (t) => {
  const bridge = await startBridge(t);
  const stream = await listen(t, bridge, ["a"]);
  for (const name of ["a\ndata: b", "a\rb", "a\0b", "", "pusher:x", "pusher_internal:x", "tabwire:gap"]) {
    await refused(bridge.api("POST", "events", { channel: "a", name, data: "x" }), 400, "bad_request");
  }
  await bridge.publish("a", "fine");
  assert.equal((await stream.next()).event, "fine");
});

test("with the bearer token, data may be any JSON value", async (t) => {
  const bridge = await startBridge(t);
  const stream = await listen(t, bridge, ["a"]);
  for (const data of [{ n: [1, null] }, [], 7, false]) {
    await bridge.call("POST", "events", { channel: "a", name: "e", data });
    assert.deepEqual((await stream.next()).json, data);
  }
});

test("a URL that can never work is refused for good", async (t) => {
  const bridge = await startBridge(t);
  const open = (...rest) => openStream(t, streamUrl(bridge, ...rest));
  await refused(open(["a"], { key: "unknown" }), 404, "not_found");
  await refused(open(["a"], { query: { format: "xml" } }), 400, "bad_request");
  for (const channel of ["", "a b", "a\nb", "é", "x".repeat(201)]) await refused(open([channel]), 400, "bad_request");
  for (const channel of ["private-a", "presence-a", "#server-to-user-1"]) {
    await refused(open(["a", channel]), 403, "forbidden");
  }
  await listen(t, bridge, ["x".repeat(164), "a_b-c=d@e,f.g;h"]);
});

test("heartbeats are comments that move an idle stream's cursor up to the head", async (t) => {
  const bridge = await startBridge(t, { heartbeat_seconds: 1 });
  const [idle, busy] = [await listen(t, bridge, ["idle"]), await listen(t, bridge, ["busy"])];
  await bridge.publish("busy", "e");
  const { id } = await busy.next();
  await idle.until(() => idle.text.includes(`:\nid: ${id}\n\n`));
  assert.equal(idle.events.length, 2);
});

test("a client that accepts compression gets each event at once, uncompressed", async (t) => {
  const bridge = await startBridge(t, { heartbeat_seconds: 600 });
  const stream = await listen(t, bridge, ["a"], { headers: { "accept-encoding": "gzip, br" } });
  await bridge.publish("a", "e", "x");
  assert.equal((await stream.next()).data, "x");
  assert.equal(stream.headers["content-encoding"], undefined);
});

test("a closed stream is forgotten without waiting for a heartbeat", async (t) => {
  const bridge = await startBridge(t, { heartbeat_seconds: 600 });
  const stream = await listen(t, bridge, ["a"]);
  assert.equal((await bridge.stats()).connections.sse, 1);
  stream.close();
  await until(async () => {
    const { connections, streams, channels } = await bridge.stats();
    return connections.sse + streams + channels === 0;
  });
});

test("behind a bare proxy_pass, events are not buffered, and a reload loses none", async (t) => {
  // With no heartbeat to push it out, an event that nginx buffered would never arrive.
  const bridge = await startBridge(t, { heartbeat_seconds: 600 });
  const nginx = await startNginx(t, `location / { proxy_pass ${bridge.url}; }`);
  const proxied = { url: nginx.url, app: bridge.app };
  const stream = await listen(t, proxied, ["a"]);
  await bridge.publish("a", "small", "0123456789");
  const { id } = await within(stream.next("small"), "the event to pass nginx", 10_000);
  await Promise.all([publishEach(bridge, "a", range(20)), nginx.reload()]);
  await publishEach(bridge, "a", [20]);
  const resumed = await listen(t, proxied, ["a"], { cursor: id });
  for (const reader of [stream, resumed]) assert.deepEqual(payloads(await reader.take(21)), range(21).map(String));
});
