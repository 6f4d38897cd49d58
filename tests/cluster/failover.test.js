// Redis behind an address that moves, behind Sentinel, and as a Redis Cluster. These mostly wait, so they run together.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startProxy } from "../support/proxy.js";
import { startRedis } from "../support/redis.js";
import { freePort } from "../support/scope.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, range } from "../bridge/helpers.js";
import { ADA, sseJoined } from "../pusher/helpers.js";
import { beams, notice, PushService, SUBJECT } from "../push/service.js";
import { Receiver } from "../webhooks/receiver.js";
import { startSentinels, startShards, synchronised } from "./deployments.js";
import { apps, asApp, follow, publishOnceBack, readiness, startNode } from "./helpers.js";

const WEBHOOKS = { webhooks: { allow_private_targets: true } };

const startNodes = (t, count, { redis_url, ...config }) =>
  Promise.all(range(count).map(() => startNode(t, redis_url, { ...WEBHOOKS, ...config })));

async function startPair(t) {
  const [primary, replica] = [await startRedis(t, { "repl-diskless-sync-delay": 0 }), await startRedis(t)];
  await replica.command("REPLICAOF", "127.0.0.1", primary.port);
  await synchronised(replica);
  return { primary, replica };
}

/** Waits until the replica has all that the primary has now. */
async function replicated({ primary, replica }) {
  const offset = async (redis) => Number(/master_repl_offset:(\d+)/.exec(await redis.command("INFO"))[1]);
  const goal = await offset(primary);
  await until(async () => (await offset(replica)) >= goal);
}

/** Asserts that across `failOver` a stream stays open and is told of a gap, and that every kind of service goes on. */
async function survives(t, [writer, reader], pair, failOver) {
  const receiver = await Receiver.of(t, writer, { events: ["e"] });
  const followed = await follow(t, reader);
  const member = await sseJoined(t, reader, "presence-a", ADA);
  await publishOnceBack(writer, "before");
  await followed.upTo("before");
  await replicated(pair);

  await failOver();
  await followed.upTo("gap");
  // The key has crossed to the replica with its event, so this retry is a repeat.
  await publishOnceBack(reader, "before");
  await publishOnceBack(reader, "after");
  assert.deepEqual(
    (await followed.upTo("after")).filter((data) => data !== "gap"),
    ["before", "after"],
  );
  assert.equal(followed.reader.connections, 1);
  await until(() => receiver.events.some(({ data }) => data === "after"), "the webhook");
  await until(async () => (await member.post("subscribe", { channel: "b" }, writer.url)).status === 200);
  await until(async () => (await writer.call("GET", "channels/presence-a/users")).users.length === 1);
}

describe("a failover", { concurrency: 4 }, () => {
  test("by Sentinel is followed, even with the first Sentinel down", async (t) => {
    const redis = await startSentinels(t);
    redis.config.redis.sentinels.unshift(`redis://127.0.0.1:${await freePort()}`);
    await survives(t, await startNodes(t, 2, redis.config), redis, redis.crashOver);
  });

  test("of one shard of three is followed, and the apps on the others get no gap", async (t) => {
    const redis = await startShards(t);
    const config = { ...redis.config, apps: apps(4) };
    const nodes = await startNodes(t, 2, config);
    const views = config.apps.map((app) => nodes.map((node) => asApp(node, app)));
    const others = await Promise.all(views.slice(2).map(([, reader]) => follow(t, reader)));
    await survives(t, nodes, redis, redis.crashOver);

    for (const [index, [writer]] of views.slice(2).entries()) {
      await publishOnceBack(writer, writer.app.id);
      assert.deepEqual(await others[index].upTo(writer.app.id), [writer.app.id]);
    }
    const holders = [redis.shards[0], redis.primary, redis.shards[2]];
    const states = await Promise.all(holders.map((shard) => shard.command("KEYS", "tabwire:{?}:state")));
    assert.deepEqual(
      states.map((keys) => keys.match(/\d/g).toSorted().join()),
      ["3", "1,2", "4"],
    );
  });

  test("of one shard leaves every app its own webhooks and pushes", async (t) => {
    const [redis, service] = await Promise.all([startShards(t), PushService.start(t)]);
    const config = { ...redis.config, apps: apps(4).map((app) => ({ ...app, push: { subject: SUBJECT } })) };
    const nodes = await startNodes(t, 2, config);
    async function enrol(app) {
      const [first, second] = nodes.map((node) => asApp(node, app));
      const receiver = await Receiver.of(t, first, { events: ["e"] });
      return { node: second, receiver, device: await service.register(first, { interests: ["news"] }) };
    }
    const tenants = await Promise.all(config.apps.map(enrol));
    await replicated(redis);
    await redis.crashOver();

    for (const { node, receiver, device } of tenants) {
      await readiness(node);
      await publishOnceBack(node, node.app.id);
      await beams(node).publishToInterests(["news"], notice(node.app.id));
      await Promise.all([receiver.heard(1), device.received(1)]);
    }
    for (const { node, receiver, device } of tenants) {
      assert.deepEqual([receiver.events.map(({ data }) => data), device.titles], [[node.app.id], [node.app.id]]);
    }
  });

  for (const [name, depose] of Object.entries({
    silent: ({ primary }) => primary.signal("SIGSTOP"),
    "read-only": ({ primary, replica }) => primary.command("REPLICAOF", "127.0.0.1", replica.port),
  })) {
    test(`behind one address is followed when the old primary turns ${name}`, async (t) => {
      const pair = await startPair(t);
      const address = await startProxy(t, pair.primary.port);
      const nodes = await startNodes(t, 2, { redis_url: `redis://127.0.0.1:${address.port}` });
      await survives(t, nodes, pair, async () => {
        await pair.replica.command("REPLICAOF", "NO", "ONE");
        address.target = pair.replica.port;
        await depose(pair);
      });
    });
  }

  test("that one node hears of late is a gap after what the old primary took from it", async (t) => {
    const { primary, replica } = await startPair(t);
    const addresses = [await startProxy(t, primary.port), await startProxy(t, primary.port)];
    const [early, late] = await Promise.all(addresses.map(({ port }) => startNode(t, `redis://127.0.0.1:${port}`)));
    const move = (address) => Object.assign(address, { target: replica.port }).cut();
    const { upTo } = await follow(t, early);
    await replica.command("REPLICAOF", "NO", "ONE");
    move(addresses[0]);
    await upTo("gap");
    await publishOnceBack(early, "kept");

    await late.publish("a", "e", "lost");
    move(addresses[1]);
    await publishOnceBack(late, "after");
    await until(async () => {
      await publishOnceBack(early, "last");
      return upTo("last");
    });
    assert.deepEqual((await upTo("last")).slice(0, 3), ["gap", "kept", "gap"]);
  });

  test("is what a hash slot that moves to another shard counts as", async (t) => {
    const redis = await startShards(t);
    const [writer, reader] = await startNodes(t, 2, redis.config);
    const { upTo } = await follow(t, reader);
    await publishOnceBack(writer, "before");
    await upTo("before");
    await redis.move("1", redis.primary, redis.shards[0]);
    await upTo("gap");
    await publishOnceBack(reader, "after");
    assert.equal((await upTo("after")).at(-1), "after");
    await until(() => writer.publish("b", "e"));
    await fence(writer, "b", await listen(t, reader, ["b"]));
  });
});
