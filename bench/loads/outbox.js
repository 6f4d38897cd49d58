// What the outbox's work costs the streams beside it. The bridge has one core.
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { beams, deviceApi, newKeys, notice, SUBJECT } from "../../tests/push/service.js";
import { APP, startBridge } from "../../tests/support/bridge.js";
import { Child } from "../../tests/support/process.js";
import { startRedis } from "../../tests/support/redis.js";
import { freePort, withScope } from "../../tests/support/scope.js";
import { listen } from "../../tests/support/sse.js";
import { sleep, until } from "../../tests/support/wait.js";
import { format, median } from "../figures.js";
import { cores } from "../machine.js";

/** @typedef {import("../figures.js").Workload} Workload */
/** @typedef {import("../servers.js").Scope} Scope */
/** @typedef {Awaited<ReturnType<typeof startBridge>>} Bridge */

const SERVICE = fileURLToPath(new URL("push-service.js", import.meta.url));
const DEVICES = 10_000;
const REGISTRARS = 8;
const DEAD_ENDPOINTS = 20;
const BATCHES = 300;
const CALM_EVENTS = 300;
const PAUSE_MS = 5;

const LATENCIES = {
  calm: { label: "Publish to stream, before", format: format.millis },
  during: { label: "Meanwhile", format: format.millis },
  calmP99: { label: "p99 before", format: format.millis },
  p99: { label: "p99 meanwhile", format: format.millis },
};

/** @type {Workload} */
export const push = {
  title: "Web Push: one publish to 10,000 devices, through a push service 20 ms away, beside a stream of the same app",
  servers: ["tabwire", "redis-1"],
  figures: { perSecond: { label: "Pushes per second", format: format.rate }, ...LATENCIES },
  measure: (server, scale) =>
    withScope(async (t) => {
      const port = String(await freePort());
      const service = `http://127.0.0.1:${port}`;
      const words = ["--cpu-list", cores().generator, process.execPath, SERVICE, port];
      await new Child(t, "taskset", words).printed(/listening/);
      const room = { anonymous_registrations_per_second: DEVICES, max_anonymous_bytes: 64 << 20 };
      const app = { push: { subject: SUBJECT, ...room } };
      const bridge = await start(t, server, { app });
      const devices = Math.ceil(DEVICES * scale);
      await register(bridge, service, devices);

      const { seconds, latencies } = await beside(t, bridge, async () => {
        await beams(bridge).publishToInterests(["all"], notice("Hello"));
        const isDone = async () => Number(await (await fetch(service)).text()) >= devices;
        await until(isDone, "every push", { timeout: 60_000, interval: 100 });
      });
      return { perSecond: devices / seconds, ...latencies };
    }),
};

/** @type {Workload} */
export const dead = {
  title: "Dead endpoints: one app publishes 3,000 events to 20 of them, 10 every 10 ms, beside a stream of another app",
  servers: ["tabwire", "redis-1"],
  figures: { ...LATENCIES, written: { label: "Written to disk", format: format.bytes } },
  measure: (server, scale) =>
    withScope(async (t) => {
      const other = { ...APP, id: "2", key: "other-key" };
      const bridge = await start(t, server, { apps: [APP, other] });
      const troubled = Object.create(bridge, { app: { value: other } });
      const endpoint = { url: `http://127.0.0.1:${await freePort()}`, format: "envelope", events: ["order"] };
      await Promise.all(Array.from({ length: DEAD_ENDPOINTS }, () => troubled.call("POST", "webhooks", endpoint)));
      const batch = Array.from({ length: 10 }, () => ({ channel: "orders", name: "order", data: "x".repeat(200) }));

      const { latencies } = await beside(t, bridge, async () => {
        for (let sent = 0; sent < BATCHES * scale; sent++) {
          await Promise.all([troubled.call("POST", "batch_events", { batch }), sleep(10)]);
        }
      });
      const written = Number(/^write_bytes: (\d+)/m.exec(readFileSync(`/proc/${bridge.pid}/io`, "utf8"))?.[1]);
      return { ...latencies, written };
    }),
};

/**
 * @param {Scope} t
 * @param {string} server
 * @param {object} config
 */
async function start(t, server, config) {
  const storage = server === "redis-1" ? { redis_url: (await startRedis(t)).url } : {};
  const options = { prefix: ["taskset", "--cpu-list", cores().server] };
  const bridge = await startBridge(t, { ...config, ...storage, webhooks: { allow_private_targets: true } }, options);
  await until(async () => (await fetch(`${bridge.url}/readyz`)).ok, "the bridge to be ready");
  return bridge;
}

/**
 * @param {Bridge} bridge
 * @param {string} service
 * @param {number} count
 */
async function register(bridge, service, count) {
  const { p256dh, auth } = newKeys();
  let next = 0;
  const registrar = async () => {
    while (next < count) {
      const token = btoa(JSON.stringify({ endpoint: `${service}/${next++}`, keys: { p256dh, auth } }));
      const answer = await deviceApi(bridge, "POST", "devices/web", { token, interests: ["all"] });
      if (answer.status !== 200) throw new Error(answer.message);
    }
  };
  await Promise.all(Array.from({ length: REGISTRARS }, registrar));
}

/**
 * Times events from their publish to a stream of the bridge's first app, before `work` and while it runs.
 * @param {Scope} t
 * @param {Bridge} bridge
 * @param {() => Promise<void>} work
 */
async function beside(t, bridge, work) {
  const stream = await listen(t, bridge, ["ticks"]);
  /** @param {(count: number) => boolean} isDone */
  async function time(isDone) {
    const times = [];
    while (!isDone(times.length)) {
      const sent = performance.now();
      await Promise.all([bridge.publish("ticks", "tick"), stream.next("tick")]);
      times.push(performance.now() - sent);
      await sleep(PAUSE_MS);
    }
    return [median(times), times.toSorted((a, b) => a - b)[Math.floor(times.length * 0.99)]];
  }

  const [calm, calmP99] = await time((count) => count === CALM_EVENTS);
  const began = performance.now();
  let isWorking = true;
  const [[during, p99]] = await Promise.all([time(() => !isWorking), work().finally(() => (isWorking = false))]);
  return { seconds: (performance.now() - began) / 1000, latencies: { calm, during, calmP99, p99 } };
}
