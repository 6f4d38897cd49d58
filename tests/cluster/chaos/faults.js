// What a chaos run does to a cluster. Each fault ends with every process running again.
import { sleep, until } from "../../support/wait.js";
import { OTHER_APP, range } from "../../bridge/helpers.js";
import { asApp, readiness } from "../helpers.js";
import { EVERYONE } from "./traffic.js";

export const LONG_WAIT = { timeout: 300_000, interval: 200 };
const ABSENCE_MS = 2000;

export async function killNode({ node, pause }) {
  await node.kill();
  await pause();
  await node.start();
}

export async function stopNode({ node, pause }) {
  await node.stop();
  await pause();
  await node.start();
}

export async function freezeNode({ node, pause }) {
  node.signal("SIGSTOP");
  await pause();
  node.signal("SIGCONT");
}

export async function killAllNodes({ nodes, pause }) {
  await Promise.all(nodes.map((node) => killNode({ node, pause })));
}

export async function killRedis({ redis, pause }) {
  await redis.primary.kill();
  await pause();
  await redis.primary.start();
}

export async function rollRedisBack({ redis, pause }) {
  await redis.primary.command("SAVE");
  await pause();
  await killRedis({ redis, pause });
}

export async function dropRedisConnections({ redis, nodes, pause }) {
  for (const type of ["normal", "pubsub"]) await redis.primary.command("CLIENT", "KILL", "TYPE", type);
  await pause();
  for (const node of nodes) await readiness(node);
}

export async function crashOver({ redis, nodes }) {
  await redis.crashOver();
  for (const node of nodes) await readiness(node);
}

export async function switchOver({ redis }) {
  await redis.switchOver();
}

/** A node loses Sentinel, goes on publishing through a failover, and is killed before it can have heard of that. */
export function switchOverUnheard(run) {
  return withNodeCutOff(run, (node) => sleep(1000).then(() => node.kill()));
}

/** The same, but the node runs until it gives up its primary, and is then stopped. */
export function switchOverUnheardForLong(run) {
  return withNodeCutOff(run, (node) => readiness(node, 503).then(() => node.stop()));
}

async function withNodeCutOff({ redis, nodes, addNode }, end) {
  const route = await redis.separateRoute();
  const node = await addNode(route.config);
  nodes.push(node);
  route.cut();
  await redis.switchOver();
  await end(node);
  nodes.pop();
  // By the time that the old primary has become a replica, the overlap is over.
  await redis.settled();
}

/** Cuts every stream but the bystanders at once, and waits until all are back. */
export async function storm({ crowd }, held) {
  const readers = crowd.victims.flatMap((victim) => victim.readers);
  const before = readers.map(({ connections }) => connections);
  for (const victim of crowd.victims) victim.cut(held);
  await held;
  await until(() => readers.every(({ connections }, n) => connections > before[n]), "the crowd to return", LONG_WAIT);
}

export async function stormAndCrashOver(run) {
  await run.redis.settled();
  await Promise.all([crashOver(run), storm(run)]);
}

/**
 * While the crowd is away, 300 events of 1 KB go to everyone. It returns to a node that started after them, and so
 * must read them from Redis. Another app publishes on that node all the while, and none of that may be refused.
 */
export async function returnAfterBurst(run) {
  const { nodes, crowd, publishers, addNode } = run;
  const burst = range(300).map((n) => ({ channel: EVERYONE, data: `burst:${publishers.length}:${n}` }));
  publishers.push(burst.map((attempt) => ({ ...attempt, acknowledged: true })));
  async function meanwhile() {
    for (const { channel, data } of burst) await nodes[0].publish(channel, "e", data.padEnd(1000));
    run.entrances = [await addNode()];
  }
  const away = meanwhile();
  const returned = storm(run, away);
  await away;
  const neighbour = asApp(run.entrances[0], OTHER_APP);
  const hasAll = ({ log }) => log.findLast(({ data }) => data === burst.at(-1).data);
  const deadline = performance.now() + LONG_WAIT.timeout;
  while (performance.now() < deadline && !crowd.readers.every(hasAll)) {
    await neighbour.publish("a", "e");
    await run.pause();
  }
  await returned;
}

/** The manual's upgrade: stop every node, and start each with the new binary. */
export function upgradeNodes(run) {
  return withAbsentees(run, async () => {
    await Promise.all(run.nodes.map((node) => node.stop()));
    await run.upgrade();
    await Promise.all(run.nodes.map((node) => node.start()));
    for (const node of run.nodes) await readiness(node);
    await run.pause();
  });
}

/** Keeps a third of the crowd away from well before `change` until after it, so that they read what was stored before. */
async function withAbsentees({ crowd }, change) {
  const changed = sleep(ABSENCE_MS).then(change);
  for (const victim of crowd.victims.filter((_, n) => n % 3 === 0)) victim.cut(changed);
  await changed;
}
