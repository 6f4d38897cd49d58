// A publish to a crowd of devices, through kill -9, beside a stream that is in use.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startRedis } from "../support/redis.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { beams, deviceApi, drained, newKeys, notice, publicKey, PushService, startPushBridge } from "./service.js";

const push = { anonymous_registrations_per_second: 100_000 };
/** What one push service may have in flight, and so what a crash can repeat. */
const IN_FLIGHT = 64;
const REGISTRARS = 8;
/** Decrypting costs more than all the rest, so one device in this many does. */
const DECRYPT_EVERY = 50;

/** Gives how many requests each device has had. */
async function registerCrowd(bridge, service, size) {
  const key = await publicKey(bridge);
  const keys = newKeys();
  const counts = [];
  const registrar = async () => {
    while (counts.length < size) {
      const index = counts.push(0) - 1;
      const device = service.subscribe(key, keys);
      device.endpoint = service.addEndpoint(key, (body, headers) => {
        counts[index]++;
        if (index % DECRYPT_EVERY === 0) device.receive(body, headers);
      });
      const answer = await deviceApi(bridge, "POST", "devices/web", { token: device.token, interests: ["all"] });
      assert.equal(answer.status, 200, answer.message);
    }
  };
  await Promise.all(Array.from({ length: REGISTRARS }, registrar));
  return counts;
}

/** Publishes to a stream, one event after another, until `isDone`. Gives each event's time to arrive, sorted. */
async function timeStream(t, bridge, isDone) {
  const stream = await listen(t, bridge, ["ticks"]);
  const times = [];
  while (!isDone(times)) {
    const start = performance.now();
    await Promise.all([bridge.publish("ticks", "tick"), stream.next("tick")]);
    times.push(performance.now() - start);
  }
  return times.toSorted((a, b) => a - b);
}

const summary = (times) => [0.5, 0.99].map((rank) => times[Math.floor(times.length * rank)].toFixed(1)).join(" / ");

function assertReached(counts, crashes) {
  assert.equal(counts.filter((count) => count === 0).length, 0, "devices that got nothing");
  assert.ok(counts.filter((count) => count > 1).length <= crashes * IN_FLIGHT);
}

test("a publish to 3,000 devices reaches each through two kills, while the app's streams flow", async (t) => {
  const [bridge, service] = await Promise.all([startPushBridge(t, { push }), PushService.start(t)]);
  const counts = await registerCrowd(bridge, service, 3000);
  const quiet = await timeStream(t, bridge, (times) => times.length === 50);

  await beams(bridge).publishToInterests(["all"], notice("Hello"));
  await bridge.kill();
  await bridge.start();
  const busy = await timeStream(t, bridge, () => service.accepted >= 1500);
  await bridge.kill();
  assert.ok(service.accepted < counts.length, "the second kill came in the middle");
  await bridge.start();
  await drained(bridge, 120_000);

  assertReached(counts, 2);
  assert.ok(busy.length >= 20, `${busy.length} events passed during 1,500 pushes`);
  t.diagnostic(`publish to stream, median / p99 in ms: ${summary(quiet)} quiet, ${summary(busy)} during the pushes`);
});

test("in a cluster, another node finishes the publish of one that is killed", async (t) => {
  const [redis, service] = await Promise.all([startRedis(t), PushService.start(t)]);
  const first = await startPushBridge(t, { push, redis_url: redis.url });
  const counts = await registerCrowd(first, service, 1000);
  await beams(first).publishToInterests(["all"], notice("Hello"));
  await until(() => service.accepted >= 300, "some pushes", { interval: 1 });
  await first.kill();
  assert.ok(service.accepted < counts.length, "the kill came in the middle");

  await drained(await startPushBridge(t, { push, redis_url: redis.url }));
  assertReached(counts, 1);
});
