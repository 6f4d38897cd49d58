// With the default budgets, no dead endpoint and no stranger fills a small Redis.
import assert from "node:assert/strict";
import { stat } from "node:fs/promises";
import path from "node:path";
import { describe, test } from "node:test";
import { range } from "../bridge/helpers.js";
import { apps, asApp } from "../cluster/helpers.js";
import { deviceApi, PushService, SUBJECT } from "../push/service.js";
import { startRedis } from "../support/redis.js";
import { Receiver, ready, startSender } from "./receiver.js";

const MIB = 2 ** 20;
/** The history has a budget of its own, which is not under test. */
const history = { bytes: MIB };

async function startTwoApps(t) {
  const redis = await startRedis(t, { maxmemory: "50mb", "maxmemory-policy": "noeviction" });
  const config = {
    redis_url: redis.url,
    history,
    apps: apps(2).map((app) => ({ ...app, push: { subject: SUBJECT } })),
  };
  const bridge = await ready(await startSender(t, config));
  const [troubled, well] = config.apps.map((app) => asApp(bridge, app));
  const used = async () => Number(/used_memory:(\d+)/.exec(await redis.command("INFO", "memory"))[1]);
  return { troubled, well, used };
}

async function addDeadEndpoints(t, bridge, count) {
  const dead = Object.assign(await Receiver.start(t), { answer: null });
  await Promise.all(range(count).map(() => dead.register(bridge, { events: ["order"] })));
  return dead;
}

/** One publish to 100 channels is 100 events. */
async function publishHundreds(bridge, hundreds, bytes) {
  for (const _ of range(hundreds)) await bridge.publish(range(100).map(String), "order", "x".repeat(bytes));
}

describe("the default budgets", { concurrency: true }, () => {
  test("stop a dead endpoint, and leave room for the app's other endpoints and for other apps", async (t) => {
    const { troubled, well, used } = await startTwoApps(t);
    const dead = await addDeadEndpoints(t, troubled, 1);
    const receivers = await Promise.all([troubled, well].map((app) => Receiver.of(t, app, { events: ["refund"] })));
    await publishHundreds(troubled, 50, 10_000);

    const { backlog, dropped } = await troubled.call("GET", dead.route);
    assert.ok(backlog > 1000 && backlog + dropped === 5000, `${backlog} wait, ${dropped} dropped`);
    assert.ok((await used()) < 32 * MIB, `${await used()} bytes`);
    t.diagnostic(`${backlog} events of 10 KB wait, in ${await used()} bytes of Redis`);
    for (const app of [troubled, well]) await app.publish("a", "refund", "x".repeat(10_000));
    for (const receiver of receivers) await receiver.heard(1);
  });

  test("stop a stranger's devices, and leave room for users' and for other apps'", async (t) => {
    const { troubled, well, used } = await startTwoApps(t);
    const service = await PushService.start(t);
    const before = await used();
    let answer;
    for (let device = 0; answer?.status !== 429 || /a second/.test(answer.message); device++) {
      assert.ok(device < 99, "a refusal");
      const interests = range(1000).map((n) => `${device}-${n}`.padEnd(164, "x"));
      answer = await deviceApi(troubled, "POST", "devices/web", { token: service.subscribe("").token, interests });
    }
    assert.match(answer.message, /push\.max_anonymous_bytes \(8388608\)/);
    const grown = (await used()) - before;
    assert.ok(grown < 12 * MIB, `${grown} bytes`);
    t.diagnostic(`a full budget of 8 MiB takes ${grown} bytes of Redis`);
    await service.register(troubled, { user: "ada", interests: ["news"] });
    await service.register(well, { interests: ["news"] });
  });

  test("hold 500 events of 10 KB for 20 endpoints in Redis, as one copy of each", async (t) => {
    const { troubled, used } = await startTwoApps(t);
    const dead = await addDeadEndpoints(t, troubled, 20);
    await publishHundreds(troubled, 5, 10_000);
    assert.equal((await troubled.call("GET", dead.route)).backlog, 500);
    assert.ok((await used()) < 20 * MIB, `${await used()} bytes`);
    t.diagnostic(`${await used()} bytes of Redis`);
  });

  test("hold 1,000 events of 1 KB for 20 endpoints on disk, as one copy of each", async (t) => {
    const bridge = await startSender(t, { webhooks: { timeout_seconds: 120 } });
    const dead = await addDeadEndpoints(t, bridge, 20);
    await publishHundreds(bridge, 10, 1000);
    assert.equal((await bridge.call("GET", dead.route)).backlog, 1000);
    await bridge.stop();
    const { size } = await stat(path.join(bridge.dataDir, "webhooks-1.sqlite"));
    assert.ok(size < 8 * MIB, `${size} bytes`);
    t.diagnostic(`${size} bytes on disk`);
  });
});
