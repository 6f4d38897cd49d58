// Many resumes at once: what they share, and what they may hold.
import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { openLink } from "../support/link.js";
import { listen, streamUrl } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, flood, metric, METRICS_TOKEN, payloads, range, rawRequest, run } from "./helpers.js";

const SLOW_READERS = "tabwire_slow_readers_total";

async function megabytes(bridge) {
  const { stdout } = await run("ps", ["-o", "rss=", "-p", String(bridge.pid)]);
  return Number(stdout) / 1024;
}

/** Gives the most that the bridge's memory grew while `work` ran. */
async function growthDuring(bridge, work) {
  const before = await megabytes(bridge);
  const samples = [];
  const timer = setInterval(() => samples.push(megabytes(bridge)), 100);
  await work().finally(() => clearInterval(timer));
  return Math.max(await megabytes(bridge), ...(await Promise.all(samples))) - before;
}

async function publishTiny(bridge, channel, count) {
  const batch = (from) => range(10, from).map((n) => ({ channel, name: "e", data: String(n) }));
  for (const n of range(count / 10)) await bridge.call("POST", "batch_events", { batch: batch(10 * n) });
}

/** A stream that keeps nothing, and only counts its bytes. */
function countingReader(t, bridge, channel, cursor = "") {
  const { pathname, search } = new URL(streamUrl(bridge, [channel], { query: { last_event_id: cursor } }));
  const { socket } = rawRequest(t, bridge, `GET ${pathname}${search} HTTP/1.1\r\nHost: bridge\r\n\r\n`);
  return socket.removeAllListeners("data").resume();
}

test("the streams that a link attaches together get their replay once, each from its own cursor", async (t) => {
  const bridge = await startBridge(t);
  const { cursor } = await listen(t, bridge);
  await publishTiny(bridge, "a", 50);
  await publishTiny(bridge, "b", 50);
  const link = await openLink(t, bridge);
  await link.attach([...range(8).map(() => ["a"]), ["a", "b"], ["b"]], { cursor });
  await fence(bridge, "b", link);
  assert.equal(link.named("e").length, 100);
  const expected = range(50).map(String);
  assert.deepEqual(payloads(link.of(1, "e")), expected);
  assert.deepEqual(payloads(link.of(9, "e")), [...expected, ...expected]);
  assert.deepEqual(payloads(link.of(10, "e")), expected);
});

test("a stream's gaps and cached events come in the order of its URL, whatever else its link carries", async (t) => {
  const bridge = await startBridge(t, { history: { events: 1 } });
  const { cursor } = await listen(t, bridge);
  const channels = [..."dbeac"].map((letter) => `cache-${letter}`);
  for (const channel of [...channels, ...channels]) await bridge.publish(channel, "e", channel);
  const link = await openLink(t, bridge);
  await link.attach([channels, channels.toReversed()]);
  await link.attach([channels], { cursor });
  await link.until(() => [1, 2, 3].every((stream) => link.of(stream, "e").length === 5));
  assert.deepEqual(payloads(link.of(1, "e")), channels);
  assert.deepEqual(payloads(link.of(2, "e")), channels.toReversed());
  assert.deepEqual(JSON.parse(link.of(3, "tabwire:gap")[0].data).channels, channels);
});

test("a link whose tabs all fell far behind catches up while events go on, and is not closed", async (t) => {
  const config = { metrics_token: METRICS_TOKEN, limits: { backlog_bytes: 500_000 }, history: { events: 5000 } };
  const bridge = await startBridge(t, config);
  const { cursor } = await listen(t, bridge);
  const missed = await flood(bridge, "a", 10);
  const link = await openLink(t, bridge);
  link.response.pause();
  await link.attach(
    range(10).map(() => ["a"]),
    { cursor },
  );
  const meanwhile = await flood(bridge, "a", 2);
  link.response.resume();
  await fence(bridge, "a", link);
  assert.deepEqual(payloads(link.named("bulk")).map(Number), [...range(missed), ...range(meanwhile)]);
  assert.ok(link.named("bulk").every(({ to }) => to.length === 10));
  assert.equal(await metric(bridge, SLOW_READERS), 0);
});

test("a link that resumes 2,000 streams and stops reading costs one connection's memory", async (t) => {
  const bridge = await startBridge(t, { history: { events: 10_000 } });
  const { cursor } = await listen(t, bridge);
  await flood(bridge, "a", 8);
  const link = await openLink(t, bridge);
  link.response.pause();
  const growth = await growthDuring(bridge, async () => {
    const streams = range(500).map(() => ["a"]);
    for (const _ of range(4)) await link.attach(streams, { cursor });
    await publishTiny(bridge, "a", 2000);
  });
  assert.ok(growth < 50, `it grew by ${growth} MB`);
  await fence(bridge, "a", await listen(t, bridge, ["a"]));
});

for (const source of ["memory", "storage"]) {
  test(`300 streams that resume the same 3 MB from ${source} share its bytes`, async (t) => {
    const bridge = await startBridge(t);
    const { cursor } = await listen(t, bridge);
    await flood(bridge, "a", 3);
    if (source === "storage") await bridge.restart();
    const growth = await growthDuring(bridge, async () => {
      const readers = range(300).map(() => countingReader(t, bridge, "a", cursor));
      await until(() => readers.every((reader) => reader.bytesRead > 3_000_000), "every replay", { timeout: 90_000 });
    });
    assert.ok(growth < 80, `it grew by ${growth} MB`);
  });
}

test("stalled readers that together exceed limits.buffer_bytes are closed, and no other is", async (t) => {
  const limits = { backlog_bytes: 64 << 20, buffer_bytes: 8 << 20 };
  const bridge = await startBridge(t, { metrics_token: METRICS_TOKEN, limits });
  const healthy = await listen(t, bridge, ["news"]);
  const channels = ["a", "b", "c"];
  for (const channel of channels) (await listen(t, bridge, [channel])).response.pause();
  // The kernel takes up to 7 MB for each. None is near limits.backlog_bytes.
  await Promise.all(channels.map((channel) => flood(bridge, channel, 12)));
  await until(async () => (await metric(bridge, SLOW_READERS)) > 0);
  await fence(bridge, "news", healthy);
});
