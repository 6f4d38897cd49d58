// What a cluster keeps in Redis, and sends through it, stays bounded and apart.
import assert from "node:assert/strict";
import { readdir } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { describe, test } from "node:test";
import { startRedis } from "../support/redis.js";
import { listen } from "../support/sse.js";
import { sleep, until } from "../support/wait.js";
import { fence, range } from "../bridge/helpers.js";
import { ADA, sseJoined } from "../pusher/helpers.js";
import { Receiver } from "../webhooks/receiver.js";
import { apps, asApp, counted, startCluster, startNode } from "./helpers.js";

const key = (name) => `tabwire:{1}:${name}`;
const statistic = async (redis, name) => Number(new RegExp(`${name}:(\\d+)`).exec(await redis.command("INFO"))[1]);

describe("in Redis", { concurrency: 3 }, () => {
  test("a prefix holds every key, and keeps two clusters apart", async (t) => {
    const redis = await startRedis(t);
    const config = (prefix) => ({ redis: { prefix }, webhooks: { allow_private_targets: true } });
    const [live, staging] = await Promise.all(["live:", "staging:"].map((own) => startNode(t, redis.url, config(own))));
    const receiver = await Receiver.of(t, staging, { events: ["e"] });
    await sseJoined(t, staging, "presence-a", ADA);
    const stream = await listen(t, live, ["a"]);
    await staging.publish(["a", "cache-a"], "e", "", { idempotency_key: "k" });
    await receiver.heard(2);
    await fence(live, "a", stream);
    assert.deepEqual(stream.named("e"), []);
    for (const name of (await redis.command("KEYS", "*")).split("\n")) assert.match(name, /^(live|staging):\{/);
  });

  test("1,000 idle apps share a few threads and connections, and send next to nothing", async (t) => {
    const config = { apps: apps(1000) };
    const { redis, nodes } = await startCluster(t, 1, config);
    const last = asApp(nodes[0], config.apps.at(-1));
    await fence(last, "a", await listen(t, last, ["a"]));
    assert.ok((await statistic(redis, "connected_clients")) <= 5);
    assert.ok((await readdir(`/proc/${nodes[0].pid}/task`)).length <= availableParallelism() + 8);
    await until(async () => {
      const before = await statistic(redis, "total_commands_processed");
      await sleep(2000);
      return (await statistic(redis, "total_commands_processed")) - before < 200;
    }, "two seconds with fewer than 200 commands");
  });

  test("new channel names by the thousand do not outgrow history.bytes", async (t) => {
    const { redis, nodes } = await startCluster(t, 1, { history: { bytes: 10_000 } });
    const { cursor } = await listen(t, nodes[0]);
    for (const n of range(25)) await nodes[0].publish(range(100, n * 100).map(String), "e");
    assert.equal(await redis.command("ZCARD", key("idle")), "1000");
    assert.ok((await redis.command("HLEN", key("trimmed"))) < 1200);
    const resumed = await listen(t, nodes[0], ["0"], { cursor });
    assert.equal((await resumed.next()).event, "tabwire:gap");
  });

  test("what Redis spends on each channel counts toward history.bytes", async (t) => {
    const bytes = 4 << 20;
    const { redis, nodes } = await startCluster(t, 1, { history: { bytes } });
    for (const n of range(70)) await nodes[0].publish(range(100, n * 100).map(String), "e");
    const script = `
      local sum = 0
      for _, key in ipairs(redis.call('KEYS', '*')) do sum = sum + redis.call('MEMORY', 'USAGE', key) end
      return sum`;
    // The first 1,000 channels are not counted, nor is the log that nodes follow.
    const allowance = 1000 * 5000 + (1 << 20);
    const used = Number(await redis.command("EVAL", script, 0));
    assert.ok(used < bytes + allowance, `${used} bytes`);
    const channels = Number(await redis.command("ZCARD", key("oldest")));
    assert.ok(channels > 1500 && channels < 2000, `${channels} channels have events`);
  });

  test("an event that was stored while the clock was a day ahead still expires, and holds up no other", async (t) => {
    const { redis, nodes } = await startCluster(t, 1, { history: { seconds: 2 } });
    await nodes[0].publish("ahead", "e");
    const tomorrow = (Date.now() + 86_400_000) * 1000;
    await redis.command("HSET", key("state"), "stamp", tomorrow);
    await redis.command("ZADD", key("oldest"), tomorrow, "ahead");
    await nodes[0].publish("a", "e");
    await until(async () => (await redis.command("KEYS", key("events:*"))) === "", "both events to expire");
  });

  test("subscriptions take no room on the log of events", async (t) => {
    const { redis, nodes } = await startCluster(t, 2);
    await Promise.all(range(20).map((n) => listen(t, nodes[0], range(100, n * 100).map(String))));
    await counted(nodes[1], "1999", 1);
    assert.equal(await redis.command("XLEN", key("tail")), "0");
  });

  test("a rejoin repeats no subscription, and closes no stream", async (t) => {
    const { redis, nodes } = await startCluster(t, 2);
    const stream = await listen(t, nodes[0], range(100).map(String));
    await counted(nodes[1], "99", 1);
    const position = () => redis.command("HGET", key("state"), "census_position");
    const before = await position();
    await redis.command("CLIENT", "KILL", "TYPE", "normal");
    await until(() => nodes[0].publish("0", "e"));
    await stream.next("e");
    assert.equal(await position(), before);
  });

  test("large POSTs with a wrong token for another node are refused, and do not travel", async (t) => {
    const { redis, nodes } = await startCluster(t, 2);
    const stream = await listen(t, nodes[0], ["a"]);
    const token = stream.token.replace(/.$/, (last) => (last === "0" ? "1" : "0"));
    const body = { token, channel: "a", event: "client-e", data: '"'.repeat(400_000) };
    const before = await statistic(redis, "total_net_input_bytes");
    const answers = await Promise.all(range(40).map(() => stream.post("publish", body, nodes[1].url)));
    assert.deepEqual(new Set(answers.map(({ status }) => status)), new Set([404]));
    assert.ok((await statistic(redis, "total_net_input_bytes")) - before < 400_000);
    await fence(nodes[1], "a", stream);
  });
});
