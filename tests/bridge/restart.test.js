import assert from "node:assert/strict";
import { readdir, stat } from "node:fs/promises";
import path from "node:path";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { fence, flood, payloads, range, rawRequest, refused, restartUnder, tabwire } from "./helpers.js";

test("every acknowledged publish survives kill -9 in the middle of a burst", async (t) => {
  const bridge = await startBridge(t, { history: { events: 10_000 } });
  const live = await listen(t, bridge, ["a"]);
  const acknowledged = [];
  const publisher = async (name) => {
    for (let n = 0; ; n++) {
      await bridge.publish("a", "e", `${name}:${n}`);
      if (acknowledged.push(`${name}:${n}`) === 200) bridge.signal("SIGKILL");
    }
  };
  await Promise.allSettled(range(8).map(publisher));
  assert.ok(acknowledged.length >= 200);
  await bridge.restart();

  const resumed = await listen(t, bridge, ["a"], { cursor: live.greeting.id });
  await fence(bridge, "a", resumed);
  assert.deepEqual(resumed.named("tabwire:gap"), []);
  const replayed = payloads(resumed.named("e"));
  assert.equal(new Set(replayed).size, replayed.length);
  assert.deepEqual(
    acknowledged.filter((data) => !replayed.includes(data)),
    [],
  );
  // Had an event been delivered before it was stored, its id would now belong to another.
  assert.deepEqual(resumed.named("e").slice(0, live.named("e").length), live.named("e"));
});

test("SIGTERM sends clients away to reconnect, and exits 0 within 5 s whatever they do", async (t) => {
  const bridge = await startBridge(t, { drain_seconds: 2, limits: { backlog_bytes: 64 << 20, request_seconds: 600 } });
  const streams = await Promise.all(range(10).map(() => listen(t, bridge, ["idle"])));
  const socket = await connect(t, bridge, ["idle"]);
  (await listen(t, bridge, ["busy"])).response.pause();
  (await connect(t, bridge, ["busy"])).ws.pause();
  rawRequest(t, bridge, "POST /apps/1/events HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{");
  await flood(bridge, "busy", 8);

  const start = performance.now();
  assert.deepEqual(await bridge.stop(), { code: 0, signal: null });
  assert.ok(performance.now() - start < 5000);
  assert.equal(await socket.closed(), 1012);
  for (const stream of streams) {
    await stream.end();
    assert.ok(stream.response.complete, "the response ends cleanly");
    assert.ok(stream.retry > 0);
  }
  assert.ok(new Set(streams.map(({ retry }) => retry)).size > 1, "the delays are jittered");
});

test("a full disk refuses publishes with 503, and corrupts nothing", async (t) => {
  const bridge = await startBridge(t);
  const child = await restartUnder(t, bridge, "-f 2048");
  const live = await listen(t, bridge, ["a"]);
  const publish = (n) => bridge.api("POST", "events", { channel: "a", name: "e", data: String(n).padEnd(10_000) });
  const acknowledged = [];
  let refusals = 0;
  for (let n = 0; refusals < 5; n++) {
    assert.ok(n < 1000, "the disk fills");
    const response = await publish(n);
    if (response.ok) acknowledged.push(n);
    else if (++refusals) assert.match(await refused(response, 503, "unavailable"), /disk|stor/i);
  }
  assert.equal((await fetch(`${bridge.url}/healthz`)).status, 200);
  await live.take(acknowledged.length);
  await child.kill();

  await bridge.start();
  const resumed = await listen(t, bridge, ["a"], { cursor: live.greeting.id });
  await fence(bridge, "a", resumed);
  assert.deepEqual(resumed.named("tabwire:gap"), []);
  for (const stream of [live, resumed]) assert.deepEqual(payloads(stream.named("e")).map(Number), acknowledged);
});

test("history.bytes bounds the data folder", async (t) => {
  const bridge = await startBridge(t, { history: { bytes: 200_000, events: 100_000 } });
  await flood(bridge, "a", 8);
  await bridge.stop();
  const files = await readdir(bridge.dataDir);
  const sizes = await Promise.all(files.map(async (name) => (await stat(path.join(bridge.dataDir, name))).size));
  assert.ok(Math.max(...sizes) < 6_000_000, `${files} have ${sizes} bytes`);
});

test("a second process on the same folder is refused by name, and the first goes on", async (t) => {
  const bridge = await startBridge(t);
  const stream = await listen(t, bridge, ["a"]);
  const second = await tabwire(["serve", "--config", bridge.configFile], { env: { TABWIRE_LISTEN: "127.0.0.1:0" } });
  assert.equal(second.code, 1);
  assert.ok(second.stderr.includes(bridge.dataDir), second.stderr);
  assert.match(second.stderr, /another|in use/i);
  await fence(bridge, "a", stream);
});
