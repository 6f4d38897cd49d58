// What each vendor's push service does in its own way. The stand-in in service.js has all of these quirks at once.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startRedis } from "../support/redis.js";
import { until } from "../support/wait.js";
import { attempts, beams, drained, notice, publicKey, PushService, startPushBridge } from "./service.js";

async function startWithDevice(t) {
  const [bridge, service] = await Promise.all([startPushBridge(t), PushService.start(t)]);
  const device = await service.register(bridge, { user: "7" });
  const publish = async (body) => {
    await beams(bridge).publishToUsers(["7"], body);
    await drained(bridge);
    return (await attempts(bridge)).map(({ status }) => status);
  };
  return { device, publish };
}

describe("vendors", { concurrency: true }, () => {
  test("Microsoft's service takes a time to live of zero", async (t) => {
    const { publish } = await startWithDevice(t);
    assert.deepEqual(await publish(notice("Now", { time_to_live: 0 })), [201]);
  });

  test("Microsoft's throttling, by 406, is retried", async (t) => {
    const { device, publish } = await startWithDevice(t);
    device.answers = [{ status: 406, headers: { "retry-after": "1" } }];
    assert.deepEqual(await publish(notice("Later")), [201, 406]);
  });

  test("Firefox on Android gets a long notification cut short", async (t) => {
    const { device, publish } = await startWithDevice(t);
    device.isFirefoxOnAndroid = true;
    await publish({ web: { notification: { title: "Long", body: 'é"'.repeat(900) }, data: { id: 7 } } });
    await publish({ web: { notification: { title: "Heavy", body: "Short" }, data: { text: "x".repeat(3500) } } });
    assert.deepEqual(await publish({ web: { data: { text: "x".repeat(3500) } } }), [413, 201, 201]);

    const [long, heavy] = device.requests.map(({ message }) => message);
    assert.match(long.notification.body, /^(é"){400,}é?…$/);
    assert.deepEqual([long.data.id, heavy.notification.body, Object.keys(heavy.data)], [7, "Short", ["pusher"]]);
  });

  test("a subject that Apple's service would refuse is refused in the config", async (t) => {
    const bridge = await startPushBridge(t);
    const refusal = await bridge.reload({ app: { push: { subject: "mailto:me@localhost" } } });
    assert.match(refusal, /push\.subject must be at a public domain/);
  });
});

describe("after Redis has restarted empty", { concurrency: true }, () => {
  async function start(t) {
    const redis = await startRedis(t);
    const node = () => startPushBridge(t, { redis_url: redis.url });
    const old = await node();
    return { redis, node, old, key: await publicKey(old) };
  }

  test("a running node puts the VAPID key back for a new one", async (t) => {
    const { redis, node, key } = await start(t);
    await redis.restart();
    await until(async () => (await redis.command("EXISTS", "tabwire:{1}:webhooks:vapid_key")) === "1");
    assert.equal(await publicKey(await node()), key);
  });

  test("a node that comes too late takes the new key, and logs that", async (t) => {
    const { redis, node, old, key } = await start(t);
    old.signal("SIGSTOP");
    let newKey;
    try {
      await redis.restart();
      newKey = await publicKey(await node());
    } finally {
      old.signal("SIGCONT");
    }
    assert.notEqual(newKey, key);
    assert.equal(await until(() => publicKey(old)), newKey);
    await until(() => /Redis lost the VAPID key/.test(old.logs));
  });
});
