// Three nodes, publishers and resuming subscribers, while processes are killed. The seed fixes the faults and their
// schedule; the system still decides how they interleave with the traffic.
//
//     npm run chaos -- [--seconds 180] [--seed N]
import { randomInt } from "node:crypto";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { withScope } from "../support/scope.js";
import { sleep, until } from "../support/wait.js";
import { range } from "../bridge/helpers.js";
import { check } from "./checker.js";
import { DURABLE, readiness, startCluster } from "./helpers.js";
import { Subscriber } from "./subscriber.js";

const CHANNELS = ["a", "b", "c"];
const HISTORY = { events: 1_000_000, seconds: 86_400 };

/** Each takes a process down for a while, and brings it back. */
const FAULTS = {
  killNode: ({ node, pause }) =>
    node
      .kill()
      .then(pause)
      .then(() => node.start()),
  stopNode: ({ node, pause }) =>
    node
      .stop()
      .then(pause)
      .then(() => node.start()),
  async freezeNode({ node, pause }) {
    node.signal("SIGSTOP");
    await pause();
    node.signal("SIGCONT");
  },
  async killAllNodes({ nodes, pause }) {
    await Promise.all(nodes.map((node) => FAULTS.killNode({ node, pause })));
  },
  killRedis: ({ redis, pause }) => redis.kill().then(pause).then(redis.start),
  async rollRedisBack({ redis, pause }) {
    await redis.command("SAVE");
    await pause();
    await FAULTS.killRedis({ redis, pause });
  },
};

const NODE_FAULTS = ["killNode", "stopNode", "killNode", "freezeNode", "killAllNodes"];

export const SCENARIOS = {
  "nodes die": { faults: NODE_FAULTS, gapsAllowed: false },
  "nodes and a durable Redis die": { faults: ["killRedis", ...NODE_FAULTS], settings: DURABLE, gapsAllowed: false },
  "nodes die and Redis forgets": { faults: ["killRedis", "rollRedisBack", ...NODE_FAULTS], gapsAllowed: true },
};

/** A seeded source of whole numbers below a bound (the Park-Miller generator). */
function dice(seed) {
  let state = ((seed * 7919) % 0x7ffffffe) + 1;
  return (bound) => (state = (state * 48271) % 0x7fffffff) % bound;
}

const pick = (roll, items) => items[roll(items.length)];

/** Publishes until `running` turns false. An attempt with no answer may or may not have happened, so none is retried. */
async function publish(name, nodes, roll, running) {
  const attempts = [];
  while (running()) {
    const [channel, data] = [pick(roll, CHANNELS), `${name}:${attempts.length}`];
    const acknowledged = await pick(roll, nodes)
      .publish(channel, "e", data)
      .then(Boolean, () => false);
    attempts.push({ channel, data, acknowledged });
    await sleep(roll(10));
  }
  return attempts;
}

/** Runs a scenario for `seconds`, and for as long as it takes to try each of its faults. Gives `breaches` and counts. */
export async function chaos(t, { faults, settings, gapsAllowed }, { seed, seconds }) {
  const roll = dice(seed);
  const { redis, nodes } = await startCluster(t, 3, { history: HISTORY }, settings);
  const subscribers = range(6).map((n) => {
    const own = dice(seed + 100 + n);
    return new Subscriber(t, CHANNELS.slice(n % 3), () => pick(own, nodes));
  });
  await until(() => subscribers.every(({ started }) => started));

  let running = true;
  t.after(() => (running = false));
  const publishing = range(4).map((n) => publish(`p${n}`, nodes, dice(seed + 200 + n), () => running));
  const end = performance.now() + seconds * 1000;
  let [count, bag] = [0, []];
  for (; count < faults.length || performance.now() < end; count++) {
    if (bag.length === 0) bag = [...faults];
    const [[fault], node, milliseconds] = [bag.splice(roll(bag.length), 1), pick(roll, nodes), roll(500)];
    await sleep(200 + roll(600));
    pick(roll, subscribers).cut();
    await FAULTS[fault]({ redis, nodes, node, pause: () => sleep(milliseconds) });
  }
  for (const node of nodes) await readiness(node);
  running = false;
  const publishers = await Promise.all(publishing);

  // Once a subscriber has an event that was published after all the others, it has all that it will get.
  const closing = [];
  await until(
    async () => {
      const attempt = { channel: CHANNELS.at(-1), data: `end:${closing.length}`, acknowledged: false };
      closing.push(attempt);
      await nodes[0].publish(attempt.channel, "e", attempt.data);
      return subscribers.every(({ log }) => log.at(-1)?.data?.startsWith("end:"));
    },
    "every subscriber to catch up",
    { interval: 200 },
  );

  const entries = subscribers.flatMap(({ log }) => log);
  return {
    breaches: check({ publishers: [...publishers, closing], subscribers, gapsAllowed }),
    faults: count,
    acknowledged: publishers.flat().filter(({ acknowledged }) => acknowledged).length,
    delivered: entries.filter(({ data }) => data).length,
    gaps: entries.filter(({ gap }) => gap).length,
    resumes: subscribers.reduce((sum, { connections }) => sum + connections, 0),
  };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const { values } = parseArgs({ options: { seconds: { type: "string" }, seed: { type: "string" } } });
  const scenarios = Object.entries(SCENARIOS);
  const options = { seed: Number(values.seed ?? randomInt(1e6)), seconds: (values.seconds ?? 180) / scenarios.length };
  console.log(`seed ${options.seed}`);
  for (const [name, scenario] of scenarios) {
    const { breaches, ...counts } = await withScope((t) => chaos(t, scenario, options));
    console.log(`${name}: ${breaches.length} breaches, ${JSON.stringify(counts)}`);
    for (const breach of breaches.slice(0, 20)) console.log(`  ${breach}`);
    if (breaches.length > 0) process.exitCode = 1;
  }
}
