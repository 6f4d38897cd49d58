// Redis as people run it: behind Sentinel, or as a Redis Cluster. Each gives the `config` that leads a node to it.
import { writeFile } from "node:fs/promises";
import path from "node:path";
import { program } from "../../scripts/programs.js";
import { Child } from "../support/process.js";
import { startProxy } from "../support/proxy.js";
import { redisCli, startRedis } from "../support/redis.js";
import { freePort, tempDir } from "../support/scope.js";
import { until } from "../support/wait.js";
import { range } from "../bridge/helpers.js";

const HOST = "127.0.0.1";
const NAME = "main";
const REPLICATION = { "repl-diskless-sync-delay": 0 };
/** How long a primary may be silent before it is replaced. */
const DOWN_AFTER_MS = 1000;
/** An election that splits the vote is tried again, so a failover can take several rounds. */
const ELECTION = { timeout: 90_000, interval: 100 };
const SLOTS = 16_384;

const reports = async (redis, section, fact) => (await redis.command("INFO", section)).includes(fact);

export function synchronised(replica) {
  return until(() => reports(replica, "replication", "master_link_status:up"), "the replica to synchronise");
}

/** A primary and a replica, watched by `count` Sentinels. */
export async function startSentinels(t, count = 1) {
  const [primary, replica] = await Promise.all([startRedis(t, REPLICATION), startRedis(t, REPLICATION)]);
  await replica.command("REPLICAOF", HOST, primary.port);
  await synchronised(replica);
  const quorum = Math.floor(count / 2) + 1;
  const sentinels = await Promise.all(range(count).map(() => startSentinel(t, primary, quorum)));
  const ask = (...words) => redisCli(sentinels.at(-1).port, "SENTINEL", ...words);
  await until(async () => (await ask("CKQUORUM", NAME)).startsWith(`OK ${count} `), "the Sentinels to meet");

  const deployment = {
    primary,
    replica,
    sentinels,
    config: { redis_url: `redis://${NAME}`, redis: { sentinels: sentinels.map(({ url }) => url) } },
    /** A `config` for one node, and `cut`, after which that node reaches Redis and no Sentinel. */
    async separateRoute() {
      const proxies = await Promise.all(sentinels.map(({ port }) => startProxy(t, port)));
      return {
        config: { ...deployment.config, redis: { sentinels: proxies.map(({ port }) => `redis://${HOST}:${port}`) } },
        cut: () => proxies.forEach((proxy) => Object.assign(proxy, { refusing: true }).cut()),
      };
    },
    /** Waits until the replica is fit to be promoted. */
    settled: () =>
      until(async () => /flags\nslave\n[^]*link-status\nok/.test(await ask("REPLICAS", NAME)), "a replica", ELECTION),
    /** Waits until Sentinel names the replica as the primary. The two then change places here too. */
    async promoted() {
      const address = `${HOST}\n${deployment.replica.port}`;
      await until(async () => (await ask("GET-MASTER-ADDR-BY-NAME", NAME)) === address, "a failover", ELECTION);
      [deployment.primary, deployment.replica] = [deployment.replica, deployment.primary];
    },
    /** Kills the primary, and brings it back as a replica once it has been replaced. */
    async crashOver() {
      await deployment.settled();
      await deployment.primary.kill();
      await deployment.promoted();
      await deployment.replica.start({ replicaof: [HOST, deployment.primary.port] });
    },
    /** Has the replica promoted while the primary lives, and for a while goes on taking writes. */
    async switchOver() {
      await deployment.settled();
      await until(async () => (await ask("FAILOVER", NAME)) === "OK", "Sentinel to agree", ELECTION);
      await deployment.promoted();
    },
  };
  await deployment.settled();
  return deployment;
}

async function startSentinel(t, primary, quorum) {
  const [dir, port] = [await tempDir(t), await freePort()];
  const file = path.join(dir, "sentinel.conf");
  const lines = [
    `bind ${HOST}`,
    `port ${port}`,
    `sentinel monitor ${NAME} ${HOST} ${primary.port} ${quorum}`,
    `sentinel down-after-milliseconds ${NAME} ${DOWN_AFTER_MS}`,
    `sentinel failover-timeout ${NAME} 4000`,
  ];
  await writeFile(file, lines.join("\n"));
  const child = new Child(t, program("redis-server"), [file, "--sentinel"], { cwd: dir });
  await child.printed(/\+monitor/);
  return { url: `redis://${HOST}:${port}`, port, kill: () => child.kill() };
}

/** A Redis Cluster of three shards. The one that holds the app "1" has a replica. */
export async function startShards(t) {
  const members = await Promise.all(range(4).map(() => startMember(t)));
  const shards = members.slice(0, 3);
  for (const [index, shard] of shards.entries()) {
    const [first, end] = [index, index + 1].map((third) => Math.round((SLOTS * third) / 3));
    await shard.command("CLUSTER", "ADDSLOTSRANGE", first, end - 1);
    await shard.command("CLUSTER", "SET-CONFIG-EPOCH", index + 1);
  }
  for (const [index, member] of members.entries()) {
    for (const other of members.slice(index + 1)) await member.command("CLUSTER", "MEET", HOST, other.port, other.bus);
  }
  const [primary, replica] = [shards[1], members[3]];
  await until(async () => (await replica.command("CLUSTER", "REPLICATE", primary.id)) === "OK");
  await synchronised(replica);

  const deployment = {
    shards,
    primary,
    replica,
    config: { redis_url: primary.url, redis: { seeds: [`${HOST}:${shards[0].port}`] } },
    /** Waits until every member serves, and knows the replica, for which it would otherwise not vote. */
    async settled() {
      await synchronised(deployment.replica);
      for (const member of members) {
        await until(async () => (await member.command("CLUSTER", "INFO")).includes("cluster_state:ok"));
        const replicas = () => member.command("CLUSTER", "REPLICAS", deployment.primary.id);
        await until(async () => (await replicas()).includes(deployment.replica.id));
      }
    },
    /** Kills the primary of the app "1", and brings it back as a replica once it has been replaced. */
    async crashOver() {
      await deployment.settled();
      await deployment.primary.kill();
      await until(() => reports(deployment.replica, "replication", "role:master"), "a failover", ELECTION);
      [deployment.primary, deployment.replica] = [deployment.replica, deployment.primary];
      await deployment.replica.start();
    },
    /** Moves an app's hash slot between shards, as `redis-cli --cluster reshard` does. */
    async move(appId, from, to) {
      const slot = await from.command("CLUSTER", "KEYSLOT", appId);
      await to.command("CLUSTER", "SETSLOT", slot, "IMPORTING", from.id);
      await from.command("CLUSTER", "SETSLOT", slot, "MIGRATING", to.id);
      for (let key; (key = await from.command("CLUSTER", "GETKEYSINSLOT", slot, 1));) {
        await from.command("MIGRATE", HOST, to.port, key, 0, 5000);
      }
      for (const shard of [to, from]) await shard.command("CLUSTER", "SETSLOT", slot, "NODE", to.id);
    },
  };
  await deployment.settled();
  return deployment;
}

async function startMember(t) {
  const bus = await freePort();
  const redis = await startRedis(t, {
    ...REPLICATION,
    "cluster-enabled": "yes",
    "cluster-port": bus,
    "cluster-node-timeout": 2 * DOWN_AFTER_MS,
    "cluster-require-full-coverage": "no",
    "cluster-replica-validity-factor": 0,
  });
  return Object.assign(redis, { bus, id: await redis.command("CLUSTER", "MYID") });
}
