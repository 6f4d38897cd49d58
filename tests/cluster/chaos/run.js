// One chaos run: nodes, publishers, a crowd of resuming streams and a webhook endpoint, under a scenario's faults.
// The seed fixes the faults and their schedule; the system still decides how they interleave with the traffic.
import { rm, symlink } from "node:fs/promises";
import path from "node:path";
import { APP, BINARY } from "../../support/bridge.js";
import { seeded } from "../../support/random.js";
import { tempDir } from "../../support/scope.js";
import { connect } from "../../support/socket.js";
import { sleep, until } from "../../support/wait.js";
import { OTHER_APP, range } from "../../bridge/helpers.js";
import { Receiver } from "../../webhooks/receiver.js";
import { readiness, startNode } from "../helpers.js";
import { check, checkWebhooks } from "./checker.js";
import { LONG_WAIT } from "./faults.js";
import { chatter, EVERYONE, openCrowd, publish } from "./traffic.js";

const CONFIG = {
  apps: [{ ...APP, client_events: true }, OTHER_APP],
  history: { events: 1_000_000, seconds: 86_400 },
  webhooks: { allow_private_targets: true },
};
const CHAT = "private-chat";

/**
 * A scenario has:
 *
 * - `redis`, which starts one; the number of `nodes`; and the crowd's size, in `streams` and `channels` for each;
 * - the number of `publishers`, and perhaps the least number of `publishes` that they must have had acknowledged;
 * - `faults`, each of which is tried once, and then for the rest of `seconds` if the scenario `lasts`;
 * - `gaps`, as the checker takes it. With "none", every acknowledged event must also reach the webhook endpoint;
 * - `retries`, if half of the publishers retry with an idempotency key;
 * - `sparesNodes`, if no node goes down, so that no bystander may be closed;
 * - `sparesRedis`, if Redis stays too, so that no publish may be refused and no client event lose its webhook.
 *
 * Gives `breaches` and counts.
 */
export async function chaos(t, scenario, { seed, seconds, from = BINARY }) {
  const random = seeded(seed);
  const run = await startCluster(t, scenario, from);
  const { nodes } = run;
  const receiver = await Receiver.of(t, nodes[0], { events: ["e", "client_event"] });
  // The endpoint is to outlast a Redis that forgets the rest.
  await run.redis.primary.command("SAVE");
  const balancer = seeded(seed + 1);
  const crowd = (run.crowd = openCrowd(t, scenario, () => balancer.pick(run.entrances)));
  const { readers } = crowd;
  await until(() => readers.every(({ started }) => started), "the crowd to connect", LONG_WAIT);
  const bystanders = crowd.bystanders.flatMap((bystander) => bystander.readers);
  const greetings = bystanders.map(({ connections }) => connections);

  let running = true;
  t.after(() => (running = false));
  const isRunning = () => running;
  const attempts = range(scenario.publishers).map(() => []);
  const publishing = attempts.map((own, n) =>
    publish(`p${n}`, own, { nodes, readers, seed: seed + 2 + n, retries: scenario.retries && n % 2 === 0, isRunning }),
  );
  const published = (share) => {
    const count = () => attempts.flat().filter((attempt) => attempt.acknowledged).length;
    return until(() => count() >= share * (scenario.publishes ?? 0), "enough publishes", LONG_WAIT);
  };
  const chatting = scenario.sparesRedis ? chatter(await connect(t, nodes[0], [CHAT]), CHAT, isRunning) : [];
  await published(0.1);
  const faults = await inflict(scenario.faults, run, random, scenario.lasts ? seconds : 0);
  for (const node of nodes) await readiness(node);
  await published(1);
  running = false;
  await Promise.all(publishing);
  const publishers = [...attempts, ...run.publishers, await finish(nodes, readers)];

  const breaches = check({ publishers, subscribers: readers, gaps: scenario.gaps });
  const acknowledged = publishers.flat().filter((attempt) => attempt.acknowledged);
  const retried = attempts.flat().filter((attempt) => attempt.retried);
  const refused = attempts.flat().filter((attempt) => attempt.retried || !attempt.acknowledged).length;
  const closed = bystanders.filter(({ connections }, n) => connections > greetings[n]).length;
  if (scenario.sparesNodes && closed > 0) breaches.push(`${closed} of ${bystanders.length} bystanders were closed`);
  if (scenario.sparesRedis && refused > 0) breaches.push(`${refused} publishes were refused`);

  // A Redis that forgets takes deliveries along. Those stored since must still arrive.
  const owed =
    scenario.gaps === "none"
      ? acknowledged
      : publishers
          .at(-1)
          .filter((last) => last.acknowledged)
          .slice(-1);
  const expected = [...owed.map(({ data }) => data), ...(await chatting)];
  await receiver.drained(nodes[0], LONG_WAIT.timeout);
  await until(() => checkWebhooks(expected, receiver.events).length === 0, "", { interval: 500 }).catch(() => {});
  breaches.push(...checkWebhooks(expected, receiver.events));

  const sum = (count) => readers.reduce((total, reader) => total + count(reader), 0);
  return {
    breaches,
    streams: readers.length,
    faults,
    acknowledged: acknowledged.length,
    refused,
    retried: retried.length,
    delivered: sum(({ log }) => log.filter(({ data }) => data).length),
    gaps: sum(({ log }) => log.filter(({ gap }) => gap).length),
    resumes: sum(({ connections }) => connections - 1),
    webhooks: receiver.requests.length,
  };
}

/** Gives what faults act on. Nodes run the binary `from` until `upgrade`, as a package manager would replace it. */
async function startCluster(t, scenario, from) {
  const binary = path.join(await tempDir(t), "tabwire");
  await symlink(path.resolve(from), binary);
  const redis = await scenario.redis(t);
  const addNode = (route = redis.config) => startNode(t, route.redis_url, { ...CONFIG, ...route }, { binary });
  const nodes = await Promise.all(range(scenario.nodes).map(() => addNode()));
  async function upgrade() {
    await rm(binary);
    await symlink(path.resolve(BINARY), binary);
  }
  // Streams connect to the `entrances`. A fault that publishes adds its attempts to `publishers`.
  return { redis, nodes, entrances: nodes, publishers: [], addNode, upgrade };
}

/** Returns how many faults there were. */
async function inflict(faults, run, random, seconds) {
  const end = performance.now() + seconds * 1000;
  let [count, bag] = [0, []];
  for (; count < faults.length || performance.now() < end; count++) {
    if (bag.length === 0) bag = [...faults];
    const [fault] = bag.splice(random.below(bag.length), 1);
    const milliseconds = random.below(500);
    Object.assign(run, { node: random.pick(run.nodes), pause: () => sleep(milliseconds) });
    await sleep(200 + random.below(600));
    random.pick(run.crowd.victims).cut();
    await fault(run);
  }
  return count;
}

/** Once a stream has an event that each node published after all the others, it has all that it will get. */
async function finish(nodes, readers) {
  const attempts = [];
  let round;
  const hasRound = ({ log }) => round.every((sent) => log.findLast(({ data }) => data === sent.data));
  const isBehind = ({ log }) => !log.at(-1)?.data?.startsWith("end:");
  await until(
    async () => {
      round = nodes.map((_, n) => ({ channel: EVERYONE, data: `end:${attempts.length + n}`, acknowledged: false }));
      attempts.push(...round);
      for (const [n, attempt] of round.entries()) {
        attempt.at = performance.now();
        attempt.acknowledged = Boolean(await nodes[n].publish(attempt.channel, "e", attempt.data));
      }
      return until(() => readers.every(hasRound), "the last events", { timeout: 3000 + readers.length });
    },
    () => `every stream to catch up; ${readers.filter(isBehind).length} have not`,
    LONG_WAIT,
  );
  return attempts;
}
