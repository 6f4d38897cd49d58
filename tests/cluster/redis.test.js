import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { startProxy } from "../support/proxy.js";
import { startRedis } from "../support/redis.js";
import { freePort } from "../support/scope.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { certificate, fence, publishEach, refused } from "../bridge/helpers.js";
import { ADA, sseJoined } from "../pusher/helpers.js";
import { DURABLE, follow, publishOnceBack, readiness, startCluster, startNode } from "./helpers.js";

const PASSWORD = "p@ss/word-of-redis";
const CREDENTIALS = `:${encodeURIComponent(PASSWORD)}@`;
const EVENT = { channel: "a", name: "e", data: "refused" };

test("Redis's password is used, and never shown", async (t) => {
  const { port } = await startRedis(t, { requirepass: PASSWORD });
  const node = await startNode(t, `redis://${CREDENTIALS}127.0.0.1:${port}`);
  await fence(node, "a", await listen(t, node, ["a"]));
  const wrong = await startBridge(t, { redis_url: `redis://:wrong-word-of-redis@127.0.0.1:${port}` });
  await until(() => /auth|password/i.test(wrong.logs), "the cause in the log");
  const { text } = await readiness(wrong, 503);
  assert.doesNotMatch(node.logs + wrong.logs + text, /word-of-redis/);
});

test("rediss:// speaks TLS, to a server whose certificate is trusted and to no other", async (t) => {
  const [{ cert, key, caFile }, port] = [await certificate(t), await freePort()];
  const tls = { "tls-port": port, "tls-cert-file": cert, "tls-key-file": key, "tls-auth-clients": "no" };
  await startRedis(t, { ...tls, requirepass: PASSWORD });
  const redis_url = `rediss://${CREDENTIALS}127.0.0.1:${port}`;
  const bySystem = await startNode(t, redis_url, {}, { env: { SSL_CERT_FILE: caFile } });
  const bySetting = await startNode(t, redis_url, { redis: { ca_cert: caFile } });
  await fence(bySystem, "a", await listen(t, bySetting, ["a"]));
  await assert.rejects(startBridge(t, { redis_url: `${redis_url}/#insecure` }), /#insecure.*redis\.ca_cert/);
  const distrustful = await startBridge(t, { redis_url });
  await until(() => /certificate/i.test(distrustful.logs), "the cause in the log");
  await readiness(distrustful, 503);
});

test("history.sync, which Redis would ignore, is refused with the setting to use there", async (t) => {
  const config = { redis_url: (await startRedis(t)).url, history: { sync: true } };
  await assert.rejects(startBridge(t, config), /history\.sync.*appendfsync always/);
});

test("while Redis is away the node lives but is not ready; a durable Redis comes back with no gap", async (t) => {
  const { redis, nodes } = await startCluster(t, 1, {}, DURABLE);
  const [node] = nodes;
  const { upTo } = await follow(t, node);
  const { cursor } = await listen(t, node);
  await node.publish("a", "e", "before");
  const newcomer = await startNode(t, redis.url);
  await redis.kill();
  assert.match((await readiness(node, 503)).text, /redis/i);
  assert.match(await refused(node.api("POST", "events", EVENT), 503, "unavailable"), /redis/i);
  // The node that saw the event replays it from memory. The other would have to ask Redis.
  assert.equal((await (await listen(t, node, ["a"], { cursor })).next("e")).data, "before");
  const resuming = await listen(t, newcomer, ["a"], { cursor });
  await resuming.end();
  assert.deepEqual([resuming.cursor, resuming.retry > 0], [cursor, true]);
  assert.equal((await fetch(`${node.url}/healthz`)).status, 200);

  await redis.start();
  await publishOnceBack(node, "after");
  assert.deepEqual(await upTo("after"), ["before", "after"]);
  await readiness(node);
});

test("a node that asks just before a durable Redis has loaded does not take it for a forgetful one", async (t) => {
  const { redis, nodes } = await startCluster(t, 1, {}, DURABLE);
  const { upTo } = await follow(t, nodes[0]);
  // Passes everything on, but gives the first INFO as Redis words it while it loads.
  let asked = false;
  const proxy = await startProxy(t, redis.port);
  proxy.rewrite = (chunk) => {
    const reply = chunk.toString("latin1");
    if (asked || !reply.includes("aof_enabled:1")) return chunk;
    asked = true;
    return Buffer.from(reply.replace("\nloading:0", "\nloading:1").replace("aof_enabled:1", "aof_enabled:0"), "latin1");
  };

  await nodes[0].stop();
  await redis.restart();
  await startNode(t, `redis://127.0.0.1:${proxy.port}`);
  await nodes[0].start();
  await publishOnceBack(nodes[0], "after");
  assert.deepEqual([asked, await upTo("after")], [true, ["after"]]);
});

test("a node starts while Redis is away, and stops cleanly while it is away", async (t) => {
  const redis = await startRedis(t);
  await redis.stop();
  const node = await startBridge(t, { redis_url: redis.url });
  await readiness(node, 503);
  await redis.start();
  await readiness(node);
  await fence(node, "a", await listen(t, node, ["a"]));
  redis.signal("SIGSTOP");
  const start = performance.now();
  assert.equal((await node.stop()).code, 0);
  assert.ok(performance.now() - start < 5000);
});

for (const [name, lose] of Object.entries({
  "restarts empty": (redis) => redis.restart(),
  "is flushed": (redis) => redis.command("FLUSHALL"),
  "restarts from an older snapshot": async (redis, node, upTo) => {
    await redis.command("SAVE");
    await node.publish("a", "e", "unsaved");
    await upTo("unsaved");
    await redis.kill();
    await redis.start();
  },
})) {
  test(`when Redis ${name}, open and resumed streams get a gap, and go on`, async (t) => {
    const { redis, nodes } = await startCluster(t, 2);
    const [writer, reader] = nodes;
    const { upTo } = await follow(t, reader);
    const member = await sseJoined(t, reader, "presence-a", ADA);
    await writer.publish("a", "e", "before");
    await upTo("before");
    const { cursor } = await listen(t, reader);
    await lose(redis, writer, upTo);
    await upTo("gap");
    await publishOnceBack(writer, "1");
    await publishEach(writer, "a", [2, 3]);
    assert.deepEqual((await upTo("3")).slice(-4), ["gap", "1", "2", "3"]);

    const resumed = await listen(t, writer, ["a"], { cursor });
    assert.equal((await resumed.next()).event, "tabwire:gap");
    const listed = async () => (await writer.call("GET", "channels/presence-a/users")).users.length === 1;
    await until(async () => member.ended !== (await listed()), "the roster to match who is connected");
  });
}

test("a node cut off from Redis catches up, however far behind, with no loss and no stream closed", async (t) => {
  const { redis, nodes } = await startCluster(t, 1);
  const [writer] = nodes;
  const proxy = await startProxy(t, redis.port);
  const reader = await startNode(t, `redis://127.0.0.1:${proxy.port}`);
  const followed = await follow(t, reader);
  const expected = [];
  for (const outage of ["short", "long"]) {
    proxy.refusing = true;
    proxy.cut();
    expected.push(`during ${outage}`, `after ${outage}`);
    await writer.publish("a", "e", expected.at(-2));
    // Time would trim the log that nodes follow in just this way.
    if (outage === "long") await redis.command("XTRIM", "tabwire:{1}:tail", "MAXLEN", 0);
    proxy.refusing = false;
    await writer.publish("a", "e", expected.at(-1));
    assert.deepEqual(await followed.upTo(expected.at(-1)), expected);
  }
  assert.equal(followed.reader.connections, 1);
});

test("a Redis that hangs gets publishers a 503, not a wait", async (t) => {
  const { redis, nodes } = await startCluster(t, 1);
  const [node] = nodes;
  const { upTo } = await follow(t, node);
  redis.signal("SIGSTOP");
  await refused(node.api("POST", "events", EVENT), 503, "unavailable");
  await readiness(node, 503);
  redis.signal("SIGCONT");
  await publishOnceBack(node, "awake");
  assert.ok(!(await upTo("awake")).includes("gap"));
});
