// Nodes of other releases on the same Redis. They are played by commands that leave the traces that such a node leaves;
// `npm run chaos -- --upgrade-from BINARY` runs real ones.
import assert from "node:assert/strict";
import test from "node:test";
import { program } from "../../scripts/programs.js";
import { startBridge } from "../support/bridge.js";
import { Child } from "../support/process.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, names, refused } from "../bridge/helpers.js";
import { readiness, restoreRedis, startCluster } from "./helpers.js";

const OLD_NODE = 7;
const key = (name) => `tabwire:{1}:${name}`;

/** Each starts to act as a running node, and gives the function that stops it. */
const RELEASES = {
  "tabwire 0.1": {
    format: 1,
    async run(t, redis) {
      await redis.command("ZADD", key("nodes"), Date.now() + 3_600_000, OLD_NODE);
      // As after a crash: it stays listed, and its time runs out.
      return () => redis.command("ZADD", key("nodes"), Date.now() - 1000, OLD_NODE);
    },
  },
  "tabwire 0.2": {
    format: 2,
    async run(t, redis) {
      const channels = [key("all:0"), "tabwire:{shop}:all:0"];
      const listener = new Child(t, program("redis-cli"), ["-p", String(redis.port), "SUBSCRIBE", ...channels]);
      await until(async () => (await redis.command("PUBSUB", "NUMSUB", key("all:0"))).endsWith("\n1"));
      return () => listener.kill();
    },
  },
};

for (const [release, { format, run }] of Object.entries(RELEASES)) {
  test(`beside a node of ${release}, new nodes change nothing, say so, and join once it has stopped`, async (t) => {
    const redis = await restoreRedis(t, format);
    const stop = await run(t, redis);
    const state = () => redis.command("HGETALL", key("state"));
    const before = await state();
    const nodes = [await startBridge(t, { redis_url: redis.url }), await startBridge(t, { redis_url: redis.url })];
    for (const node of nodes) {
      await until(async () => /stop the old nodes first/.test((await readiness(node, 503)).text));
      await until(() => /stop the old nodes first/.test(node.logs));
      await refused(node.api("POST", "events", { channel: "a", name: "e", data: "" }), 503, "unavailable");
    }
    assert.equal(await state(), before);

    await stop();
    for (const node of nodes) await until(async () => (await fetch(`${node.url}/readyz?app=1`)).ok);
    await fence(nodes[0], "a", await listen(t, nodes[1], ["a"]));
    assert.equal(await redis.command("HGET", key("state"), "format"), "3", "an old node now refuses to start");
  });
}

/** Puts a record on the log. An event takes the next seq. */
function append(redis, record, { isEvent = false } = {}) {
  const script = `
    local function next(field) return string.format('%d', redis.call('HINCRBY', KEYS[1], field, 1)) end
    local seq = ARGV[2] == 'true' and next('seq') or 0
    redis.call('XADD', KEYS[2], next('position') .. '-0', 'stamp', next('stamp'), 'seq', seq, 'json', ARGV[1])`;
  return redis.command("EVAL", script, 2, key("state"), key("tail"), JSON.stringify(record), isEvent);
}

test("records of kinds that a later release adds are skipped, with a line in the log", async (t) => {
  const { redis, nodes } = await startCluster(t, 1);
  const [node] = nodes;
  const stream = await listen(t, node, ["a"]);
  await append(redis, { novelty: {} });
  await append(redis, { novelty: "a" }, { isEvent: true });
  await append(redis, { claim: { node: OLD_NODE, key: { novelty: "a" }, count: 1, info: null } });
  await fence(node, "a", stream);
  assert.deepEqual(names(stream.events.slice(2)), ["fence"]);
  await until(() => /skipped a record/.test(node.logs));
});
