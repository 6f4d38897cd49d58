import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, flood, metric, METRICS_TOKEN, payloads, range } from "./helpers.js";

// The kernel's socket buffers take several megabytes before the bridge has any backlog.
const MEGABYTES = 14;

const numbers = (inbox) => payloads(inbox.named("bulk")).map(Number);

test("a reader that stalls is closed, never skipped, and holds nobody up", async (t) => {
  const config = { metrics_token: METRICS_TOKEN, limits: { backlog_bytes: 500_000 }, history: { events: 5000 } };
  const bridge = await startBridge(t, config);
  const [healthy, stream, socket] = [
    await listen(t, bridge, ["a"]),
    await listen(t, bridge, ["a"]),
    await connect(t, bridge, ["a"]),
  ];
  stream.response.pause();
  socket.ws.pause();
  const count = await flood(bridge, "a", MEGABYTES, () => healthy.take(10));
  assert.deepEqual(numbers(healthy), range(count));
  await until(async () => (await metric(bridge, "tabwire_slow_readers_total")) === 2);

  stream.response.resume();
  socket.ws.resume();
  for (const slow of [stream, socket]) {
    await slow.end();
    assert.ok(numbers(slow).length < count);
    assert.deepEqual(numbers(slow), range(numbers(slow).length));
  }
  assert.ok(socket.closeCode < 4000 || (socket.closeCode >= 4100 && socket.closeCode < 4300), "pusher-js reconnects");

  // What it missed is many times the backlog limit, and it still catches up, even if that takes several connections.
  const received = numbers(stream);
  for (let { cursor } = stream; received.length < count;) {
    const resumed = await listen(t, bridge, ["a"], { cursor });
    await resumed.until(() => resumed.ended || Number(resumed.events.at(-1).data) === count - 1);
    assert.deepEqual(resumed.named("tabwire:gap"), []);
    assert.notEqual(resumed.cursor, cursor, "each connection gets further");
    received.push(...numbers(resumed));
    ({ cursor } = resumed);
  }
  assert.deepEqual(received, range(count));
});

test("a reader that pauses within the backlog limit loses nothing", async (t) => {
  const bridge = await startBridge(t, { limits: { backlog_bytes: 32 << 20 } });
  const [stream, socket] = [await listen(t, bridge, ["a"]), await connect(t, bridge, ["a"])];
  stream.response.pause();
  socket.ws.pause();
  const count = await flood(bridge, "a", 8);
  stream.response.resume();
  socket.ws.resume();
  for (const reader of [stream, socket]) {
    await reader.take(count);
    assert.deepEqual(numbers(reader), range(count));
  }
});

test("a replay that trimming overtakes announces each hole where it is", async (t) => {
  const kept = MEGABYTES * 100;
  const bridge = await startBridge(t, { history: { events: kept - 10 } });
  const { cursor } = await listen(t, bridge);
  await flood(bridge, "a", MEGABYTES);
  const stream = await listen(t, bridge, ["a"], { cursor });
  await stream.next("bulk");
  stream.response.pause();
  for (const from of range(kept / 10).map((n) => kept + n * 10)) {
    const batch = range(10, from).map((n) => ({ channel: "a", name: "bulk", data: String(n) }));
    await bridge.call("POST", "batch_events", { batch });
  }
  stream.response.resume();
  await fence(bridge, "a", stream);

  const events = stream.events.slice(2, -1);
  const holes = events.filter(({ event, data }, at) => event === "bulk" && Number(events[at - 1].data) !== data - 1);
  assert.ok(holes.length >= 2, "trimming did overtake the replay");
  for (const hole of holes) assert.equal(events[events.indexOf(hole) - 1].event, "tabwire:gap", hole.id);
});
