// An endpoint that has missed events is told so, once, when it is back.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { describe, test } from "node:test";
import { program } from "../../scripts/programs.js";
import { range } from "../bridge/helpers.js";
import { startRedis } from "../support/redis.js";
import { serverSdk } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { until } from "../support/wait.js";
import { ENGINES, Receiver, ready, startSender } from "./receiver.js";

const notices = (receiver) =>
  receiver.requests.filter(({ json, status }) => status === 200 && json.type === "tabwire.dropped");
const told = (receiver) => until(() => notices(receiver)[0], "tabwire.dropped");

describe("tabwire.dropped", { concurrency: true }, () => {
  for (const [engine, storage] of Object.entries(ENGINES)) {
    test(`on ${engine} tells how many events a full backlog refused, and when`, async (t) => {
      const webhooks = { max_backlog: 5, retry_seconds: Array(100).fill(1) };
      const bridge = await ready(await startSender(t, { ...(await storage(t)), webhooks }));
      const witness = await Receiver.of(t, bridge, { events: ["order"] });
      const receiver = await Receiver.of(t, bridge, { events: ["order"], answer: 503 });
      for (const n of range(12)) {
        await bridge.publish("orders", "order", { n });
        await witness.drained(bridge);
      }
      await bridge.restart();

      receiver.answer = 200;
      const { channel, data } = receiver.verify(await told(receiver));
      assert.deepEqual([channel, data.count, data.reasons], [null, 7, { backlog_full: 7 }]);
      const missed = witness.events.filter((event) => event.data.n >= 5).map((event) => event.created_at);
      assert.deepEqual(
        [data.from, data.to].map((time) => time.slice(0, 23)),
        [missed[0], missed.at(-1)].map((time) => time.slice(0, 23)),
      );
      assert.ok(missed.every((time) => data.from <= time && time <= data.to));
      await receiver.drained(bridge);
      assert.deepEqual([notices(receiver).length, notices(witness).length], [1, 0]);
    });

    test(`on ${engine} reaches an endpoint that is enabled again, in a batch that Pusher's SDK accepts`, async (t) => {
      const bridge = await ready(await startSender(t, await storage(t)));
      const witness = await Receiver.of(t, bridge);
      const receiver = await Receiver.of(t, bridge, { format: "pusher" });
      await bridge.call("PATCH", receiver.route, { enabled: false });
      await connect(t, bridge, ["a", "b", "c"]);
      await witness.heard(3);
      await bridge.call("PATCH", receiver.route, { enabled: true });

      const [{ headers, body }] = await receiver.received(1);
      const [{ name, count, reasons }, ...rest] = serverSdk(bridge).webhook({ headers, rawBody: body }).getEvents();
      assert.deepEqual([name, count, reasons, rest], ["tabwire.dropped", 3, { disabled: 3 }, []]);
    });
  }

  test("follows a delivered ping when deliveries have run out of retries", async (t) => {
    const bridge = await startSender(t, { webhooks: { retry_seconds: [] } });
    const receiver = await Receiver.of(t, bridge, { events: ["order"], answer: 500 });
    await bridge.publish(["a", "b"], "order");
    await receiver.drained(bridge);
    receiver.answer = 200;
    await bridge.call("POST", `${receiver.route}/test`);
    assert.deepEqual((await told(receiver)).json.data.reasons, { out_of_retries: 2 });
  });

  test("counts the acknowledged events that Redis lost, whichever node took them", async (t) => {
    const redis = await startRedis(t);
    const config = { redis_url: redis.url, webhooks: { retry_seconds: Array(100).fill(1) } };
    const nodes = await Promise.all(range(2).map(async () => ready(await startSender(t, config))));
    const receiver = await Receiver.of(t, nodes[0], { events: ["order"], answer: 503 });
    await nodes[0].publish("orders", "order", "kept");
    await redis.command("SAVE");
    const before = new Date().toISOString();
    for (const n of range(6)) await nodes[n % 2].publish("orders", "order", "lost");
    const after = new Date().toISOString();
    await redis.kill();
    receiver.answer = 200;
    await redis.start();

    const counted = () => notices(receiver).reduce((sum, { json }) => sum + json.data.reasons.failover, 0);
    await until(() => counted() === 6, "notices of six events", { timeout: 60_000 });
    const { from, to } = notices(receiver)[0].json.data;
    assert.ok(from <= before && after <= to, `${from} to ${to} covers ${before} to ${after}`);
    await receiver.drained(nodes[0]);
    assert.equal(notices(receiver).length, 1);
  });

  test("tells of a power cut, and not of a crash of the process", async (t) => {
    const bridge = await ready(await startSender(t));
    const receiver = await Receiver.of(t, bridge, { events: ["order"] });
    async function crash(meanwhile) {
      await bridge.publish("orders", "order", "before");
      await receiver.drained(bridge);
      await bridge.kill();
      meanwhile?.();
      await bridge.start();
      await ready(bridge);
    }
    await crash();
    const before = new Date().toISOString();
    const reboot = `import glob, sqlite3, sys
sqlite3.connect(glob.glob(sys.argv[1] + "/history-*.sqlite")[0], isolation_level=None).execute("UPDATE state SET boot = 'x'")`;
    await crash(() => execFileSync(program("python3"), ["-c", reboot, bridge.dataDir]));

    const { from, to, reasons } = receiver.verify(await told(receiver)).data;
    assert.deepEqual(reasons, { power_cut: 0 });
    assert.ok("2020" < from && from < before && before < to, `${from} to ${to} covers ${before}`);
    await receiver.drained(bridge);
    assert.equal(notices(receiver).length, 1);
  });

  test("reaches the endpoints of a Redis that restarted empty, which go on with their secrets", async (t) => {
    const redis = await startRedis(t);
    const config = { redis_url: redis.url };
    const nodes = await Promise.all(range(2).map(async () => ready(await startSender(t, config))));
    const receiver = await Receiver.of(t, nodes[0], { events: ["order"] });
    await redis.kill();
    await redis.start();

    assert.deepEqual(receiver.verify(await told(receiver)).data.reasons, { failover: 0 });
    await (await ready(nodes[1])).publish("orders", "order", "after");
    await receiver.drained(nodes[1]);
    assert.equal(receiver.verify(receiver.requests.at(-1)).data, "after");
    assert.equal(notices(receiver).length, 1);
    assert.match(nodes[0].logs + nodes[1].logs, /Redis lost changes to the webhook endpoints/);
  });
});
