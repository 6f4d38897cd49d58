// A node sends Redis its publishes without waiting for the answers to earlier ones.
import assert from "node:assert/strict";
import { once } from "node:events";
import net from "node:net";
import { describe, test } from "node:test";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, payloads, range, refused } from "../bridge/helpers.js";
import { startCluster, startNode } from "./helpers.js";

/** A relay to Redis that can hold back its replies, and shows each chunk of commands to `overhear`. */
async function startWire(t, redis) {
  const clients = [];
  const wire = {
    overhear() {},
    holdReplies: () => clients.forEach((client) => client.cork()),
    resume: () => clients.forEach((client) => client.uncork()),
  };
  const relay = net.createServer({ noDelay: true }, (client) => {
    const server = net.connect({ port: redis.port, host: "127.0.0.1", noDelay: true });
    clients.push(client);
    client.on("data", (chunk) => wire.overhear(chunk));
    client.pipe(server).pipe(client);
    for (const socket of [client, server]) socket.on("error", () => {});
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  t.after(() => relay.close());
  return Object.assign(wire, { port: relay.address().port });
}

/** Two nodes with a stream of "a" each. `far` reaches Redis through `wire`. */
async function start(t) {
  const { redis, nodes } = await startCluster(t, 1);
  const [near] = nodes;
  const wire = await startWire(t, redis);
  const far = await startNode(t, `redis://127.0.0.1:${wire.port}`);
  const streams = [await listen(t, far, ["a"]), await listen(t, near, ["a"])];
  await fence(far, "a", ...streams);

  /** Publishes on `far`, and waits until that is on the wire. Gives a function that gives the answer. */
  async function send(data, fields) {
    let isSent = false;
    wire.overhear = (chunk) => (isSent ||= chunk.includes(`"data":"${data}"`));
    const answer = far.api("POST", "events", { channel: "a", name: "e", data, ...fields });
    await until(() => isSent, `${data} to be sent to Redis`);
    return () => answer;
  }
  async function assertHeard(expected) {
    await fence(far, "a", ...streams);
    for (const stream of streams) assert.deepEqual(payloads(stream.named("e")), expected);
  }
  return { redis, near, wire, streams, send, assertHeard };
}

const statuses = (answers) => Promise.all(answers.map(async (answer) => (await answer()).status));

describe("while Redis's answers are on their way", { concurrency: 2 }, () => {
  test("more publishes are stored, in order and once, and none is acknowledged", async (t) => {
    const { near, wire, streams, send, assertHeard } = await start(t);
    wire.holdReplies();
    const answers = [await send("1", { idempotency_key: "k" }), await send("2")];
    await streams[1].until(() => streams[1].named("e").length === 2);
    await near.publish("a", "e", "3");
    answers.push(await send("repeat", { idempotency_key: "k" }), await send("4"));
    await streams[1].until(() => streams[1].named("e").length === 4);
    assert.equal(await Promise.race([...answers.map((answer) => answer()), "unanswered"]), "unanswered");
    wire.resume();
    assert.deepEqual(await statuses(answers), [200, 200, 200, 200]);
    await assertHeard(["1", "2", "3", "4"]);
  });

  test("a publish that is sent behind a read repeats nothing of it", async (t) => {
    const { near, wire, send, assertHeard } = await start(t);
    let isReading = false;
    wire.overhear = (chunk) => {
      if (isReading || !chunk.includes('"appends":0') || chunk.includes('"upkeep"')) return;
      isReading = true;
      wire.holdReplies();
    };
    await near.publish("a", "e", "1");
    await until(() => isReading, "a read");
    const answer = await send("2");
    wire.resume();
    assert.equal((await answer()).status, 200);
    await assertHeard(["1", "2"]);
  });

  test("no publish overtakes one that has to be sent again", async (t) => {
    const { redis, near, wire, send, assertHeard } = await start(t);
    const misses = async () => /NOSCRIPT:count=(\d+)/.exec(await redis.command("INFO", "errorstats"))?.[1];
    wire.holdReplies();
    await redis.command("SCRIPT", "FLUSH");
    await redis.command("CONFIG", "RESETSTAT");
    const answers = [await send("1")];
    await until(misses, "Redis to ask for the script");
    // The other node loads it, so Redis could run the next at once.
    await near.publish("b", "e");
    for (const n of range(2, 2)) answers.push(await send(String(n)));
    wire.resume();
    assert.deepEqual(await statuses(answers), [200, 200, 200]);
    await assertHeard(["1", "2", "3"]);
  });

  test("a publish that a full Redis refuses costs those around it nothing", async (t) => {
    const { redis, wire, streams, send, assertHeard } = await start(t);
    wire.holdReplies();
    const before = await send("1");
    await streams[1].next("e");
    await redis.command("CONFIG", "SET", "maxmemory", "1");
    const unlucky = await send("2");
    await redis.command("CONFIG", "SET", "maxmemory", "0");
    const after = await send("3");
    wire.resume();
    assert.match(await refused(unlucky(), 503, "unavailable"), /memory/);
    assert.deepEqual(await statuses([before, after]), [200, 200]);
    await assertHeard(["1", "3"]);
  });
});
