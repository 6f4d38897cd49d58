// Nodes of other releases on the same Redis. They are played by commands that write what such a node writes;
// `npm run chaos -- --upgrade-from BINARY` runs a real one.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import test from "node:test";
import { startRedis } from "../support/redis.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, names } from "../bridge/helpers.js";
import { ADA, sseJoined } from "../pusher/helpers.js";
import { counted, DURABLE, startCluster, startNode } from "./helpers.js";

const OLD_NODE = 7;
const key = (name) => `tabwire:{1}:${name}`;

/** Puts a record on the log as format 1 does, which wakes nobody. An event takes the next seq. */
function append(redis, record, { isEvent = false } = {}) {
  const script = `
    local function next(field) return string.format('%d', redis.call('HINCRBY', KEYS[1], field, 1)) end
    local seq = ARGV[2] == 'true' and next('seq') or 0
    redis.call('XADD', KEYS[2], next('position') .. '-0', 'stamp', next('stamp'), 'seq', seq, 'json', ARGV[1])`;
  return redis.command("EVAL", script, 2, key("state"), key("tail"), JSON.stringify(record), isEvent);
}

test("beside a node of format 1, only format 1 is written, until that node has left", async (t) => {
  const redis = await startRedis(t, DURABLE);
  const fixture = await readFile(new URL("fixtures/format-1.redis.json", import.meta.url));
  for (const command of JSON.parse(fixture)) await redis.command(...command);
  const renew = () => redis.command("ZADD", key("nodes"), Date.now() + 3_600_000, OLD_NODE);
  await renew();
  const node = await startNode(t, redis.url, { history: { seconds: 2 ** 32 - 1 } });
  const format = () => redis.command("HGET", key("state"), "format");

  const stream = await listen(t, node, ["a"], { cursor: "04dade3e-3" });
  await sseJoined(t, node, "presence-a", ADA);
  await renew();
  await append(redis, { claim: { node: OLD_NODE, key: { channel: "a" }, count: 2, info: null } });
  await append(redis, { event: { channel: "a", name: "old", data: "" } }, { isEvent: true });
  assert.equal((await stream.next()).id, "04dade3e-5");
  await counted(node, "a", 3);
  await counted(node, "presence-a", 1);
  const tail = (await redis.command("XRANGE", key("tail"), "-", "+")).split("\n").filter((line) => line[0] === "{");
  const kinds = new Set(tail.flatMap((json) => Object.keys(JSON.parse(json))));
  assert.deepEqual(kinds, new Set(["event", "node_gone", "claim"]));
  assert.ok(tail.some((json) => json.includes('{"member":["presence-a","ada"]}')));
  assert.deepEqual([await format(), await redis.command("EXISTS", key("census"))], ["1", "0"]);

  await append(redis, { node_gone: OLD_NODE });
  await redis.command("ZREM", key("nodes"), OLD_NODE);
  await until(async () => (await format()) === "2", "format 2");
  await counted(node, "a", 1);
  await fence(node, "a", stream);
  assert.deepEqual(names(stream.events.slice(2)), ["old", "fence"]);
});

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
