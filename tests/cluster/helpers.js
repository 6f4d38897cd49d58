import { copyFile, readFile } from "node:fs/promises";
import path from "node:path";
import { APP, startBridge } from "../support/bridge.js";
import { startRedis } from "../support/redis.js";
import { tempDir } from "../support/scope.js";
import { until } from "../support/wait.js";
import { range } from "../bridge/helpers.js";
import { Subscriber } from "./subscriber.js";

/** The Redis settings under which a restart loses nothing. */
export const DURABLE = { appendonly: "yes", appendfsync: "always" };

export const fixture = (name) => new URL(`fixtures/${name}`, import.meta.url);

/** A durable Redis that holds the fixture of a format. */
export async function restoreRedis(t, format) {
  if (format === 1) {
    const redis = await startRedis(t, DURABLE);
    for (const command of JSON.parse(await readFile(fixture("format-1.redis.json")))) await redis.command(...command);
    return redis;
  }
  const dir = await tempDir(t);
  await copyFile(fixture(`format-${format}.rdb`), path.join(dir, "dump.rdb"));
  // With an append-only file from the start, Redis would not read the snapshot.
  const redis = await startRedis(t, { dir });
  await redis.command("CONFIG", "SET", ...Object.entries(DURABLE).flat());
  return redis;
}

/** Waits until /readyz answers with `status`, and gives its body. */
export function readiness(node, status = 200) {
  return until(async () => {
    const response = await fetch(`${node.url}/readyz`);
    const text = await response.text();
    return response.status === status && { text };
  }, `/readyz to answer ${status}`);
}

export async function startNode(t, redis_url, config, options) {
  const node = await startBridge(t, { redis_url, ...config }, options);
  await readiness(node);
  return node;
}

/** A Redis with `settings`, and `size` ready nodes on it with `config`. */
export async function startCluster(t, size, config = {}, settings = {}) {
  const redis = await startRedis(t, settings);
  return { redis, nodes: await Promise.all(range(size).map(() => startNode(t, redis.url, config))) };
}

/** Waits until `node` knows of so many subscribers. A join is confirmed before the other nodes hear of it. */
export function counted(node, channel, subscribers) {
  const count = async () => (await node.call("GET", `channels/${channel}?info=subscription_count`)).subscription_count;
  return until(async () => (await count()) === subscribers, `${subscribers} subscribers on ${channel}`);
}

/** A resuming subscriber of "a". `upTo(data)` waits for that event and gives all so far, with "gap" for a gap. */
export async function follow(t, node) {
  const [reader] = new Subscriber(t, ["a"], () => node).readers;
  await until(() => reader.started);
  const seen = () => reader.log.map(({ data }) => data ?? "gap");
  const upTo = (data) =>
    until(
      () => seen().includes(data) && seen(),
      () => `${data} after ${seen()}`,
    );
  return { upTo, reader };
}

/** Publishes on "a", and retries until Redis takes it. The key keeps a retry from repeating the event. */
export const publishOnceBack = (node, data) => until(() => node.publish("a", "e", data, { idempotency_key: data }));

/** The same node, as the helpers see it for another of its apps. */
export function asApp(node, app) {
  return Object.create(node, { app: { value: app } });
}

/** So many apps, with the ids "1", "2" and so on. */
export function apps(count) {
  return range(count, 1).map((n) => ({ ...APP, id: String(n), key: `key-${n}` }));
}
