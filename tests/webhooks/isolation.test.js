// What one app, or a stranger, does to its outbox stays there.
import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { readFile, rm, writeFile } from "node:fs/promises";
import path from "node:path";
import { describe, test } from "node:test";
import { APP } from "../support/bridge.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { range } from "../bridge/helpers.js";
import { apps, asApp } from "../cluster/helpers.js";
import { ENGINES, Receiver, ready, startSender } from "./receiver.js";

const start = async (t, config) => ready(await startSender(t, config));

describe("an outbox", { concurrency: true }, () => {
  for (const [engine, storage] of Object.entries(ENGINES)) {
    test(`on ${engine} drops no publish's webhook for a flood of subscriptions`, async (t) => {
      const webhooks = { max_backlog: 100, retry_seconds: Array(100).fill(0.2) };
      const bridge = await start(t, { ...(await storage(t)), webhooks });
      const receiver = await Receiver.of(t, bridge, { events: ["channel_occupied", "order"], answer: null });
      await Promise.all(range(10).map((n) => listen(t, bridge, range(100, n * 100).map(String))));
      await until(async () => (await bridge.call("GET", receiver.route)).dropped === 900);
      for (const n of range(50)) await bridge.publish("orders", "order", String(n));

      receiver.answer = 200;
      await bridge.restart();
      await receiver.drained(bridge);
      const orders = receiver.events.filter(({ type }) => type === "order");
      assert.deepEqual(new Set(orders.map(({ data }) => Number(data))), new Set(range(50)));
    });

    test(`on ${engine} with 20 dead endpoints and full backlogs leaves another app's alone`, async (t) => {
      const config = { ...(await storage(t)), apps: apps(2), webhooks: { max_backlog: 200 } };
      const bridge = await start(t, config);
      const [troubled, well] = config.apps.map((app) => asApp(bridge, app));
      const dead = Object.assign(await Receiver.start(t), { answer: null });
      await Promise.all(range(20).map(() => dead.register(troubled, { events: ["order"] })));
      const receiver = await Receiver.of(t, well, { events: ["order"] });
      for (const n of range(5)) {
        await Promise.all([troubled.publish(range(100).map(String), "order"), well.publish("a", "order", String(n))]);
      }
      await receiver.heard(5);
      assert.equal((await receiver.drained(well)).dropped, 0);
      await until(async () => (await troubled.call("GET", dead.route)).dropped === 300);
    });
  }

  test("whose file is damaged is named and left as it is, and stops only its own app", async (t) => {
    const config = { apps: [APP, { ...APP, id: "2", key: "other-key" }] };
    const bridge = await start(t, config);
    const [damaged, well] = config.apps.map((app) => asApp(bridge, app));
    const [, receiver] = await Promise.all([damaged, well].map((app) => Receiver.of(t, app, { events: ["order"] })));
    await bridge.stop();
    const file = path.join(bridge.dataDir, "webhooks-1.sqlite");
    const garbage = "not a database ".repeat(1000);
    await writeFile(file, garbage);
    await bridge.start();

    await well.publish("a", "order");
    await receiver.heard(1);
    await assert.rejects(damaged.publish("a", "order"), /503/);
    assert.match(bridge.logs, /cannot open the webhook outbox \S+webhooks-1\.sqlite/);
    assert.equal(await readFile(file, "utf8"), garbage);

    await rm(file);
    await bridge.hangUp();
    await until(() => damaged.publish("a", "order"));
  });

  test("keeps its backlog while its app is removed, and signs with the secret of a reload", async (t) => {
    const other = { ...APP, id: "2", key: "other-key" };
    const bridge = await start(t, { apps: [APP, other], webhooks: { retry_seconds: Array(100).fill(0.2) } });
    const receiver = await Receiver.of(t, bridge, { format: "pusher", answer: 500 });
    await listen(t, bridge, ["a"]);
    await receiver.received(1);
    await bridge.reload({ apps: [other] });
    await bridge.reload({ apps: [APP, other] });
    await bridge.reload({ apps: [{ ...APP, secret: "new-secret" }, other] });

    receiver.answer = 200;
    await receiver.drained(bridge);
    const accepted = receiver.requests.filter(({ status }) => status === 200);
    assert.deepEqual(accepted.flatMap(({ json }) => json.events.map(({ name }) => name)).toSorted(), [
      "channel_occupied",
      "channel_vacated",
    ]);
    const { body, headers } = accepted.at(-1);
    assert.equal(headers["x-pusher-signature"], createHmac("sha256", "new-secret").update(body).digest("hex"));
  });
});
