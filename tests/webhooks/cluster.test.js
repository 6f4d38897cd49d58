// Two nodes that share an outbox in Redis.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startRedis } from "../support/redis.js";
import { connect } from "../support/socket.js";
import { until } from "../support/wait.js";
import { Receiver, metric, ready, startSender } from "./receiver.js";

async function startNodes(t, webhooks, settings) {
  const redis = await startRedis(t, settings);
  const nodes = await Promise.all([0, 1].map(() => startSender(t, { redis_url: redis.url, webhooks })));
  await Promise.all(nodes.map(ready));
  return { redis, nodes };
}

const delivered = (node) => metric(node, 'attempts_total{app="1",outcome="delivered"}');

describe("webhooks in a cluster", { concurrency: true }, () => {
  test("what is created, edited or deleted on one node is in force on the other at once", async (t) => {
    const [a, b] = (await startNodes(t)).nodes;
    await b.publish("orders", "order", "too early");
    const receiver = await Receiver.of(t, a, { events: ["order"] });
    await b.publish("orders", "order", "created");
    await a.call("PATCH", receiver.route, { events: ["refund"] });
    await b.publish("orders", "order", "no longer wanted");
    await b.publish("orders", "refund", "edited");
    await receiver.drained(b);
    assert.deepEqual(receiver.requests.map((request) => receiver.verify(request).data).toSorted(), [
      "created",
      "edited",
    ]);
    await a.call("DELETE", receiver.route);
    assert.deepEqual(await b.call("GET", "webhooks"), { endpoints: [] });
  });

  test("each change of occupancy is reported once, when it holds for the whole cluster", async (t) => {
    const [a, b] = (await startNodes(t)).nodes;
    const receiver = await Receiver.of(t, a, { format: "pusher" });
    const channel = "presence-room";
    const [ada, bob] = [await connect(t, a), await connect(t, b)];
    await ada.subscribe(channel, { user_id: "ada" });
    await receiver.heard(2);
    await bob.subscribe(channel, { user_id: "bob" });
    await receiver.heard(3);
    ada.close();
    await receiver.heard(4);
    bob.close();
    await receiver.heard(6);
    await receiver.drained(a);
    assert.deepEqual(receiver.events, [
      { name: "channel_occupied", channel },
      { name: "member_added", channel, user_id: "ada" },
      { name: "member_added", channel, user_id: "bob" },
      { name: "member_removed", channel, user_id: "ada" },
      { name: "member_removed", channel, user_id: "bob" },
      { name: "channel_vacated", channel },
    ]);
  });

  test("one node delivers, and the other takes over its backlog when it is killed", async (t) => {
    const { nodes } = await startNodes(t, { timeout_seconds: 120 });
    const receiver = await Receiver.of(t, nodes[0], { events: ["order"] });
    for (let n = 0; n < 20; n++) await nodes[n % 2].publish("orders", "order", "early");
    await receiver.drained(nodes[0]);
    const counts = await Promise.all(nodes.map(delivered));
    assert.deepEqual([receiver.requests.length, counts.toSorted()], [20, [0, 20]]);
    const [deliverer, standby] = counts[0] ? nodes : nodes.toReversed();

    receiver.answer = null;
    for (let n = 0; n < 30; n++) await nodes[n % 2].publish("orders", "order", { n });
    await receiver.received(20 + 16);
    await until(async () => (await metric(standby, 'backlog{app="1"}')) === 30);
    await deliverer.kill();
    receiver.answer = 200;
    await receiver.drained(standby);
    const late = receiver.requests.slice(20).filter(({ status }) => status === 200);
    assert.deepEqual(new Set(late.map(({ json }) => json.data.n)), new Set(Array(30).keys()));
    assert.equal(await delivered(standby), 30);
  });

  test("deliveries outlast a Redis restart, during which management answers 503", async (t) => {
    const durable = { appendonly: "yes", appendfsync: "always" };
    const { redis, nodes } = await startNodes(t, { retry_seconds: Array(100).fill(1) }, durable);
    const receiver = await Receiver.of(t, nodes[0], { events: ["order"], answer: 500 });
    await nodes[1].publish("orders", "order", "before");
    await redis.kill();
    await until(async () => (await nodes[0].api("GET", "webhooks")).status === 503);

    receiver.answer = 200;
    await redis.start();
    await ready(nodes[1]);
    await nodes[1].publish("orders", "order", "after");
    await receiver.drained(nodes[0]);
    const accepted = receiver.requests.filter(({ status }) => status === 200).map(({ json }) => json.data);
    assert.deepEqual(new Set(accepted), new Set(["before", "after"]));
  });
});
