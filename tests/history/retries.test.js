// Idempotency keys and cursors in the HTTP API, on both engines.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { serverSdk } from "../support/pusher.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, payloads, range, refused } from "../bridge/helpers.js";
import { readiness, startCluster } from "../cluster/helpers.js";
import { Receiver } from "../webhooks/receiver.js";

const CONFIG = { webhooks: { allow_private_targets: true }, history: { events: 10_000 } };

/** Each gives two nodes. A single node plays both. */
const ENGINES = {
  async SQLite(t) {
    const bridge = await startBridge(t, CONFIG);
    return [bridge, bridge];
  },
  Redis: async (t) => (await startCluster(t, 2, CONFIG)).nodes,
};

const publishOnce = (node, channels, data, key) =>
  node.publish(channels, "e", data, { idempotency_key: key, info: "cursor" });

/** The data of all that a stream gets from `cursor` on. It fails on a gap. */
async function replay(t, node, channel, cursor) {
  const stream = await listen(t, node, [channel], { cursor });
  const marker = crypto.randomUUID();
  await node.publish(channel, "marker", marker);
  await stream.until(() => payloads(stream.events).includes(marker));
  assert.deepEqual(stream.named("tabwire:gap"), []);
  return payloads(stream.named("e"));
}

for (const [engine, start] of Object.entries(ENGINES)) {
  describe(engine, { concurrency: true }, () => {
    test("repeats of a key, on any node, are delivered and sent to webhooks once", async (t) => {
      const nodes = await start(t);
      const receiver = await Receiver.of(t, nodes[0], { events: ["e", "fence"] });
      await until(async () => (await nodes[1].api("GET", receiver.route)).ok);
      const stream = await listen(t, nodes[1], ["a"]);
      const answers = await Promise.all(range(20).map((n) => publishOnce(nodes[n % 2], "a", "first", "k")));
      answers.push(await publishOnce(nodes[0], "a", "other data", "k"));
      await fence(nodes[0], "a", stream);

      assert.deepEqual(payloads(stream.named("e")), ["first"]);
      for (const answer of answers) assert.deepEqual(answer, { cursor: stream.named("e")[0].id });
      await until(() => receiver.events.some(({ type }) => type === "fence"), "the last webhook");
      await until(async () => (await nodes[0].call("GET", receiver.route)).backlog === 0, "an empty backlog");
      assert.equal(receiver.events.filter(({ type }) => type === "e").length, 1);
    });

    test("a key that no endpoint heard of brings no webhook when it comes again with another event", async (t) => {
      const [node] = await start(t);
      const receiver = await Receiver.of(t, node, { events: ["order"] });
      await node.publish("a", "order", "first");
      await node.publish("a", "unwanted", "stored", { idempotency_key: "k" });
      await node.publish("a", "order", "never stored", { idempotency_key: "k" });
      await node.publish("a", "order", "last");
      await until(() => receiver.events.some(({ data }) => data === "last"), "the last webhook");
      await receiver.drained(node);
      assert.deepEqual(payloads(receiver.events).toSorted(), ["first", "last"]);
    });

    test("a repeat brings no webhook to an endpoint that was added after the first publish", async (t) => {
      const [node] = await start(t);
      await node.publish("a", "order", "earlier", { idempotency_key: "k" });
      const receiver = await Receiver.of(t, node, { events: ["order"] });
      await node.publish("a", "order", "earlier", { idempotency_key: "k" });
      await node.publish("a", "order", "last");
      await receiver.heard(1);
      await receiver.drained(node);
      assert.deepEqual(payloads(receiver.events), ["last"]);
    });

    test("a key holds for each channel by itself, in a publish and in a batch", async (t) => {
      const [node] = await start(t);
      const { cursor } = await node.call("GET", "cursor");
      const first = await publishOnce(node, "a", "1", "k");
      const second = await publishOnce(node, ["a", "b"], "2", "k");
      const event = (channel, data, key) => ({ channel, name: "e", data, idempotency_key: key, info: "cursor" });
      const batch = [event("a", "3", "k"), event("b", "4", "new"), event("b", "5", "new"), event("b", "6")];
      const answer = await node.call("POST", "batch_events", { batch });

      assert.deepEqual(await replay(t, node, "a", cursor), ["1"]);
      assert.deepEqual(await replay(t, node, "b", cursor), ["2", "4", "6"]);
      assert.deepEqual(await replay(t, node, "b", second.cursor), ["4", "6"]);
      assert.deepEqual(answer.batch[0], first);
      assert.deepEqual(answer.batch[1], answer.batch[2]);
      assert.equal(answer.cursor, answer.batch[3].cursor);
    });

    test("publishers that retry through kill -9 cause no repeat", async (t) => {
      const [node] = await start(t);
      const receiver = await Receiver.of(t, node, { events: ["e"] });
      const { cursor } = await node.call("GET", "cursor");
      const events = range(240).map(String);
      const waiting = [...events];
      let running;
      const crash = async () => {
        await node.kill();
        await node.start();
        await readiness(node);
      };
      const publisher = async () => {
        for (let data; (data = waiting.shift());) {
          const answer = await until(() => publishOnce(node, "a", data, data), "an acknowledgement");
          if (Number(data) % 100 === 50) await (running = Promise.resolve(running).then(crash));
          // As if the first answer had been lost.
          assert.deepEqual(await until(() => publishOnce(node, "a", data, data)), answer);
        }
      };
      await Promise.all(range(8).map(publisher));

      assert.deepEqual((await replay(t, node, "a", cursor)).toSorted(), events.toSorted());
      // A delivery that a kill cuts off is sent again under the same id.
      const deliveries = () => new Map(receiver.requests.map(({ headers, body }) => [headers["webhook-id"], body]));
      await until(async () => (await node.call("GET", receiver.route)).backlog === 0, "an empty backlog");
      await until(() => deliveries().size >= events.length, "every webhook");
      assert.equal(deliveries().size, events.length);
    });

    test("a stream from the current cursor gets what is published after it, on any node", async (t) => {
      const [writer, reader] = await start(t);
      assert.deepEqual(await writer.publish("a", "e", "before"), {});
      const { cursor } = await (await serverSdk(reader).get({ path: "/cursor" })).json();
      const answer = await writer.publish("a", "e", "after", { info: "cursor,subscription_count" });
      assert.deepEqual(answer.channels, { a: { subscription_count: 0 } });
      assert.equal((await reader.call("GET", "cursor")).cursor.split(".")[0], answer.cursor);
      assert.deepEqual(await replay(t, reader, "a", cursor), ["after"]);
    });
  });
}

test("a bad key, and a cursor asked of a channel, are refused by name", async (t) => {
  const bridge = await startBridge(t);
  const publish = (key) => bridge.api("POST", "events", { channel: "a", name: "e", data: "", idempotency_key: key });
  for (const key of ["", "x".repeat(256)]) {
    assert.match(await refused(publish(key), 400, "bad_request"), /idempotency_key must have 1 to 255 bytes/);
  }
  assert.equal((await publish("x".repeat(255))).status, 200);
  assert.match(await refused(bridge.api("GET", "channels/a?info=cursor"), 400, "bad_request"), /GET \S+\/cursor/);
});
