// Redis behind an address that moves, behind Sentinel, and as a Redis Cluster. These mostly wait, so they run together.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startProxy } from "../support/proxy.js";
import { redisCli, startRedis } from "../support/redis.js";
import { freePort } from "../support/scope.js";
import { listen } from "../support/sse.js";
import { sleep, until } from "../support/wait.js";
import { fence, range, refused } from "../bridge/helpers.js";
import { ADA, sseJoined } from "../pusher/helpers.js";
import { beams, notice, PushService, SUBJECT } from "../push/service.js";
import { Receiver } from "../webhooks/receiver.js";
import { startSentinels, startShards, synchronised } from "./deployments.js";
import { apps, asApp, follow, publishOnceBack, readiness, startNode } from "./helpers.js";

const WEBHOOKS = { webhooks: { allow_private_targets: true } };
const EVENT = { channel: "a", name: "e", data: "refused" };
/** A node gives up a primary that nothing has confirmed for 6 s. */
const LONGER_THAN_DOUBT_MS = 8000;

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

describe("a failover", { concurrency: 6 }, () => {
  test("by Sentinel is followed, even with the first Sentinel down", async (t) => {
    const redis = await startSentinels(t);
    redis.config.redis.sentinels.unshift(`redis://127.0.0.1:${await freePort()}`);
    await survives(t, await startNodes(t, 2, redis.config), redis, redis.crashOver);
  });

  test("that a node cut off from Sentinel never hears of ends in refusals, and a gap after all that it took", async (t) => {
    const redis = await startSentinels(t);
    const route = await redis.separateRoute();
    const [[informed], [cutOff]] = await Promise.all([startNodes(t, 1, redis.config), startNodes(t, 1, route.config)]);
    const { reader } = await follow(t, informed);
    const receiver = await Receiver.of(t, informed, { events: ["e"] });
    const gaps = () => reader.log.filter(({ gap }) => gap).length;
    await replicated(redis);
    route.cut();
    const switching = redis.switchOver();

    let last;
    for (let isTaken = true; isTaken; await sleep(20)) {
      const attempt = { gapsBefore: gaps(), sentAt: Date.now() };
      isTaken = (await cutOff.api("POST", "events", { ...EVENT, data: "taken" })).ok;
      if (isTaken) last = attempt;
    }
    await readiness(cutOff, 503);
    await cutOff.kill();
    await switching;
    await until(() => gaps() === 2, "the gap that ends the overlap");
    assert.ok(last.gapsBefore < 2, `the last publish was sent after ${last.gapsBefore} gaps`);

    const notices = () => receiver.events.filter(({ type }) => type === "tabwire.dropped");
    await until(() => notices().length > 0, "the endpoint to be told");
    await receiver.drained(informed);
    assert.equal(notices().length, 1);
    assert.ok(Date.parse(notices()[0].data.to) > last.sentAt, JSON.stringify(notices()));
  });

  test("is ruled out, with every Sentinel down, for as long as the primary has its replica", async (t) => {
    const redis = await startSentinels(t);
    const [node] = await startNodes(t, 1, redis.config);
    const { upTo } = await follow(t, node);
    await redis.sentinels[0].kill();
    await sleep(LONGER_THAN_DOUBT_MS);
    await publishOnceBack(node, "after");
    assert.deepEqual(await upTo("after"), ["after"]);

    await redis.replica.kill();
    await until(async () => /may no longer be the primary/.test((await readiness(node, 503)).text));
    await refused(node.api("POST", "events", EVENT), 503, "unavailable");
  });

  test("is not ruled out by a Sentinel that has lost its quorum", async (t) => {
    const redis = await startSentinels(t, 3);
    const [node] = await startNodes(t, 1, redis.config);
    await Promise.all([redis.replica, ...redis.sentinels.slice(1)].map((server) => server.kill()));
    await until(async () => /may no longer be the primary/.test((await readiness(node, 503)).text));
    assert.match(await redisCli(redis.sentinels[0].port, "SENTINEL", "CKQUORUM", "main"), /NOQUORUM/);
  });

  for (const [name, start] of Object.entries({
    Sentinel: startSentinels,
    "one address": async (t) => startPair(t).then((pair) => ({ ...pair, config: { redis_url: pair.primary.url } })),
  })) {
    test(`is not what a dead replica counts as, behind ${name}`, async (t) => {
      const redis = await start(t);
      const [node] = await startNodes(t, 1, redis.config);
      const { upTo } = await follow(t, node);
      await redis.replica.kill();
      await sleep(LONGER_THAN_DOUBT_MS);
      await publishOnceBack(node, "after");
      assert.deepEqual(await upTo("after"), ["after"]);
    });
  }

  test("is watched for on connections that are kept, with the manual's ACL", async (t) => {
    const { primary, sentinels, config } = await startSentinels(t, 3);
    const rules = ["on", ">password", "~tabwire:*", "&tabwire:*", "+@all", "-@dangerous", "+info"];
    await primary.command("ACL", "SETUSER", "tabwire", ...rules);
    const proxies = await Promise.all(sentinels.map(({ port }) => startProxy(t, port)));
    const redis = { sentinels: proxies.map(({ port }) => `redis://127.0.0.1:${port}`) };
    await startNode(t, config.redis_url.replace("//", "//tabwire:password@"), { redis });
    const received = async () => Number(/total_connections_received:(\d+)/.exec(await primary.command("INFO"))[1]);
    const connections = () => proxies.reduce((sum, proxy) => sum + proxy.total, 0);

    // On a busy machine the Sentinels may reconnect, or doubt each other, for a moment.
    await until(async () => {
      const before = [(await received()) + 1, connections()];
      await sleep(3000);
      assert.deepEqual([await received(), connections()], before);
      return true;
    }, "three seconds with no new connection");
    assert.equal(await primary.command("ACL", "LOG"), "");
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
    "turns silent": ({ primary }) => primary.signal("SIGSTOP"),
    "turns read-only": ({ primary, replica }) => primary.command("REPLICAOF", "127.0.0.1", replica.port),
    "is never told": () => {},
  })) {
    test(`behind one address is followed when the old primary ${name}`, async (t) => {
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
