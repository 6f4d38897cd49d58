// A Redis that is unfit for use, or may have lost data, is never used in silence.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { startProxy } from "../support/proxy.js";
import { startRedis } from "../support/redis.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, range, refused } from "../bridge/helpers.js";
import { Receiver } from "../webhooks/receiver.js";
import { DURABLE, follow, publishOnceBack, readiness, startCluster, startNode } from "./helpers.js";

const EVENT = { channel: "a", name: "e", data: "refused" };
const WEBHOOKS = { allow_private_targets: true };

/** The URL of `redis` behind a proxy that changes `from` to `to`, of the same length, in its replies. */
async function disguise(t, redis, from, to) {
  const proxy = await startProxy(t, redis.port);
  proxy.rewrite = (chunk) => Buffer.from(chunk.toString("latin1").replace(from, to), "latin1");
  return `redis://127.0.0.1:${proxy.port}`;
}

/** Asserts that a node with `config` is not ready, and says why in its log and in /readyz. */
async function isRefused(t, config, cause) {
  const node = await startBridge(t, config);
  await until(
    async () => cause.test(node.logs) && cause.test((await readiness(node, 503)).text),
    () => `${cause} in the log and in /readyz:\n${node.logs}`,
  );
}

describe("a Redis", { concurrency: 4 }, () => {
  test("that drops the Pub/Sub connection in silence is joined again", async (t) => {
    const { redis, nodes } = await startCluster(t, 1);
    const proxy = await startProxy(t, redis.port);
    let isSilent = () => false;
    proxy.rewrite = (chunk) => (isSilent() && /^\*\d\r\n\$\d\r\n(pong|message)\r\n/.test(chunk) ? "" : chunk);
    const owner = await startNode(t, `redis://127.0.0.1:${proxy.port}`);
    const stream = await listen(t, owner, ["a"]);
    const connections = proxy.total;
    isSilent = () => proxy.total === connections;
    await fence(nodes[0], "a", stream);
    await until(() => proxy.total > connections && /Redis is away/.test(owner.logs), "a rejoin, and a line in the log");
    await readiness(owner);
    assert.equal((await stream.post("subscribe", { channel: "b" }, nodes[0].url)).status, 200);
    assert.deepEqual(stream.named("tabwire:gap"), []);
  });

  test("that may evict history is not used", async (t) => {
    const redis = await startRedis(t, { maxmemory: "1gb", "maxmemory-policy": "allkeys-lru" });
    await isRefused(t, { redis_url: redis.url }, /maxmemory-policy, allkeys-lru/);
  });

  test("that is told to evict while in use is refused, and then a gap", async (t) => {
    const { redis, nodes } = await startCluster(t, 1, {}, { maxmemory: "1gb" });
    const [node] = nodes;
    const { upTo } = await follow(t, node);
    await redis.command("CONFIG", "SET", "maxmemory-policy", "allkeys-lru");
    await until(async () => /noeviction/.test((await readiness(node, 503)).text));
    await refused(node.api("POST", "events", EVENT), 503, "unavailable");
    await redis.command("CONFIG", "SET", "maxmemory-policy", "noeviction");
    await publishOnceBack(node, "after");
    assert.deepEqual(await upTo("after"), ["gap", "after"]);
  });

  test("that hides its policy is used only on the operator's word", async (t) => {
    const redis_url = await disguise(t, await startRedis(t), "maxmemory_policy:", "something_hidden:");
    await isRefused(t, { redis_url }, /redis\.assume_noeviction/);
    const node = await startNode(t, redis_url, { redis: { assume_noeviction: true } });
    await fence(node, "a", await listen(t, node, ["a"]));
  });

  test("that hides its run id is taken to have forgotten whenever it was away", async (t) => {
    const redis = await startRedis(t, DURABLE);
    const node = await startNode(t, await disguise(t, redis, "run_id:", "hidden:"));
    const { upTo } = await follow(t, node);
    await redis.restart();
    await publishOnceBack(node, "after");
    assert.deepEqual(await upTo("after"), ["gap", "after"]);
  });

  test("of version 6 is refused by name", async (t) => {
    const redis_url = await disguise(t, await startRedis(t), /(?<=redis_version:)\d/, "6");
    await isRefused(t, { redis_url }, /version 6\..*Redis 7 or later/);
  });

  test("with the manual's ACL does everything, and one with less names what it lacks", async (t) => {
    const redis = await startRedis(t);
    const rules = ["on", ">password", "~tabwire:*", "&tabwire:*", "+@all", "-@dangerous"];
    await redis.command("ACL", "SETUSER", "enough", ...rules, "+info");
    await redis.command("ACL", "SETUSER", "no-info", ...rules);
    await redis.command("ACL", "SETUSER", "no-channels", ...rules, "+info", "resetchannels");
    const as = (user) => `redis://${user}:password@127.0.0.1:${redis.port}`;
    for (const user of ["no-info", "no-channels"]) await isRefused(t, { redis_url: as(user) }, /its ACL needs/);

    const [owner, other] = await Promise.all(range(2).map(() => startNode(t, as("enough"), { webhooks: WEBHOOKS })));
    const receiver = await Receiver.of(t, owner, { events: ["fence"] });
    const stream = await listen(t, owner);
    assert.equal((await stream.post("subscribe", { channel: "a" }, other.url)).status, 200);
    await fence(other, "a", stream);
    await receiver.heard(1);
  });

  test("is sent no script without a key, which ElastiCache Serverless refuses", async (t) => {
    const settings = { "slowlog-log-slower-than": 0, "slowlog-max-len": 10_000 };
    const { redis, nodes } = await startCluster(t, 1, {}, settings);
    await fence(nodes[0], "a", await listen(t, nodes[0], ["a"]));
    const commands = JSON.parse(await redis.command("--json", "SLOWLOG", "GET", -1)).map((entry) => entry[3]);
    const scripts = commands.filter(([name]) => name.startsWith("EVAL"));
    assert.deepEqual(new Set(scripts.map(([name, , keys]) => `${name} ${keys}`)), new Set(["EVAL 1", "EVALSHA 1"]));
  });

  test("that fails only the outbox gets a 503 only to the publishes that have a webhook", async (t) => {
    const { redis, nodes } = await startCluster(t, 1, { webhooks: WEBHOOKS });
    const [node] = nodes;
    const receiver = await Receiver.of(t, node, { events: ["order"] });
    await node.publish("a", "order");
    await receiver.drained(node);
    const stream = await listen(t, node, ["a"]);
    const writable = ["{@*", "{1}:", "{1}:[^w]*", "{1}:webhooks:"].map((pattern) => `~tabwire:${pattern}`);
    await redis.command("ACL", "SETUSER", "default", "resetkeys", "%R~*", ...writable);

    // The publishes pile up behind the pause, and are stored as one group.
    await redis.command("CLIENT", "PAUSE", 500);
    const eventNames = range(20).map((n) => (n % 2 ? "order" : "chat"));
    const publish = (name, n) => node.api("POST", "events", { ...EVENT, name, idempotency_key: `${n}` });
    const answers = await Promise.all(eventNames.map(publish));
    assert.deepEqual(
      answers.map(({ status }) => status),
      eventNames.map((name) => (name === "order" ? 503 : 200)),
    );
    await stream.take(eventNames.length);

    // A retry stores the webhook that is owed, and nothing else.
    await redis.command("ACL", "SETUSER", "default", "allkeys");
    for (const { status } of await Promise.all(eventNames.map(publish))) assert.equal(status, 200);
    await fence(node, "a", stream);
    await receiver.drained(node);
    assert.deepEqual([stream.named("order").length, receiver.events.length], [10, 1 + 10]);
  });

  test("that is full is not ready, and recovers as history and finished deliveries go", async (t) => {
    const { redis, nodes } = await startCluster(t, 1, { history: { seconds: 2 }, webhooks: WEBHOOKS });
    const [node] = nodes;
    const receiver = await Receiver.of(t, node, { events: ["e"] });
    const used = async () => Number(/used_memory:(\d+)/.exec(await redis.command("INFO", "memory"))[1]);
    const empty = await used();
    const batch = range(10).map(() => ({ ...EVENT, data: "x".repeat(10_000) }));
    for (const _ of range(30)) await node.call("POST", "batch_events", { batch });
    await receiver.drained(node);

    await redis.command("CONFIG", "SET", "maxmemory", "1");
    await refused(node.api("POST", "events", EVENT), 503, "unavailable");
    assert.match((await readiness(node, 503)).text, /memory/);
    // The deliveries alone weigh 3 MB.
    await redis.command("CONFIG", "SET", "maxmemory", empty + 2_000_000);
    await publishOnceBack(node, "roomy");
    await readiness(node);
  });
});
