// One table of history and recovery cases, run on both engines.
import assert from "node:assert/strict";
import { rm } from "node:fs/promises";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { listen, unwrap } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, flood, names, payloads, publishEach, range } from "../bridge/helpers.js";
import { readiness, startCluster } from "./helpers.js";

/** Each gives a `writer` to publish on and a `reader` to listen on. `wipe` loses the storage. */
const ENGINES = {
  async SQLite(t, config) {
    const bridge = await startBridge(t, config);
    return { writer: bridge, reader: bridge, wipe: () => rm(bridge.dataDir, { recursive: true }) };
  },
  async Redis(t, config) {
    const { redis, nodes } = await startCluster(t, 2, config);
    return { writer: nodes[0], reader: nodes[1], wipe: () => redis.command("FLUSHALL") };
  },
};

/** What the cases are written in. */
function vocabulary(t, { writer, reader, wipe }) {
  const nodes = [...new Set([writer, reader])];
  return {
    t,
    writer,
    reader,
    wipe,
    head: async () => (await listen(t, writer)).cursor,
    async publish(channel, ...values) {
      await publishEach(writer, channel, values);
      // A node answers this only once it has caught up with the others.
      await reader.call("GET", "channels");
    },
    /** Resumes, and gives all that came before the first live event: data, "gap CHANNELS" or "miss". */
    async resume(channels, cursor, query) {
      const stream = await listen(t, reader, channels, { cursor, query: { format: "envelope", ...query } });
      const token = crypto.randomUUID();
      await stream.post("subscribe", { channel: token });
      await writer.publish(token, "fence");
      await stream.until(() => stream.events.some(({ json }) => json.event === "fence"));
      return stream.events.map(unwrap).flatMap(({ event, data, json }) => {
        if (event === "tabwire:gap") return `gap ${json.channels.toSorted()}`;
        return { e: [data], "pusher:cache_miss": ["miss"] }[event] ?? [];
      });
    },
    /** Takes every node down with `how`, runs `meanwhile`, and starts them again. */
    async restart(how, meanwhile) {
      await Promise.all(nodes.map((node) => node[how]()));
      await meanwhile?.();
      await Promise.all(nodes.map((node) => node.start().then(() => readiness(node))));
    },
  };
}

const CASES = {
  async "a fresh stream gets no history"({ publish, resume }) {
    await publish("a", 1);
    assert.deepEqual(await resume(["a"]), []);
  },

  async "one cursor resumes any set of channels, in the order published"({ head, publish, resume }) {
    await publish("a", "before");
    const cursor = await head();
    for (const data of ["a1", "b1", "c1", "a2", "b2"]) await publish(data[0], data);
    assert.deepEqual(await resume(["b", "a"], cursor), ["a1", "b1", "a2", "b2"]);
    assert.deepEqual(await resume(["c", "unused"], cursor), ["c1"]);
    assert.deepEqual(await resume(["a"], await head()), []);
  },

  async "a cursor works in the query, and a header beats the query"({ head, publish, resume }) {
    const last_event_id = await head();
    await publish("a", 1);
    assert.deepEqual(await resume(["a"], undefined, { last_event_id }), ["1"]);
    const later = await head();
    await publish("a", 2);
    assert.deepEqual(await resume(["a"], later, { last_event_id }), ["2"]);
  },

  async "a replay has the ids of live delivery, after a greeting that keeps the cursor"({ t, reader, publish }) {
    const live = await listen(t, reader, ["a"]);
    await publish("a", 1, 2, 3);
    const [first, ...rest] = await live.take(3);
    const resumed = await listen(t, reader, ["a"], { cursor: first.id });
    assert.equal(resumed.greeting.id, first.id);
    assert.deepEqual(await resumed.take(2), rest);
  },

  async "a cursor inside a publish to several channels resumes with the rest of it"({ t, reader, publish, resume }) {
    const live = await listen(t, reader, ["a", "b"]);
    await publish(["a", "b"], "x");
    assert.deepEqual(await resume(["a", "b"], (await live.next()).id), ["x"]);
  },

  async "streams that resume during a burst get each event once"({ t, reader, head, publish }) {
    const cursor = await head();
    const opening = [];
    for (const n of range(20)) {
      opening.push(listen(t, reader, ["a"], { cursor }));
      await publish("a", ...range(5, n * 5));
    }
    const streams = await Promise.all(opening);
    await fence(reader, "a", ...streams);
    for (const stream of streams) assert.deepEqual(payloads(stream.events.slice(2, -1)).map(Number), range(100));
  },

  async "a malformed, foreign or future cursor is a gap on every channel"({ t, reader, head, publish, resume }) {
    await publish("a", 1);
    const [epoch] = (await head()).split("-");
    const foreign = epoch.replace(/.$/, (last) => (last === "1" ? "2" : "1"));
    for (const cursor of ["nonsense", `${epoch}-`, `${epoch}-${"9".repeat(30)}`, `${foreign}-0`, `${epoch}-999`]) {
      assert.deepEqual(await resume(["a", "b"], cursor), ["gap a,b"], cursor);
    }
    const stream = await listen(t, reader, ["a"], { cursor: "nonsense" });
    assert.equal((await stream.next("tabwire:gap")).id, undefined);
    assert.deepEqual(await resume(["a"], stream.cursor), []);
  },

  "trimming by count is a gap on that channel alone, before what is left": [
    { history: { events: 3 } },
    async ({ head, publish, resume }) => {
      const start = await head();
      await publish("b", "b1");
      await publish("a", 1, 2, 3);
      assert.deepEqual(await resume(["a", "b"], start), ["b1", "1", "2", "3"]);
      const middle = await head();
      await publish("a", 4, 5, 6);
      assert.deepEqual(await resume(["a", "b"], start), ["gap a", "b1", "4", "5", "6"]);
      assert.deepEqual(await resume(["a", "b"], middle), ["4", "5", "6"]);
    },
  ],

  "trimming by age is a gap for those who missed the event, and for nobody else": [
    { history: { seconds: 1 } },
    async ({ head, publish, resume }) => {
      const start = await head();
      await publish("a", 1);
      const caughtUp = await head();
      let seen;
      await until(async () => (seen = await resume(["a"], start))[0] !== "1", "expiry", { interval: 300 });
      assert.deepEqual(seen, ["gap a"]);
      assert.deepEqual(await resume(["a"], caughtUp), []);
    },
  ],

  "trimming by bytes drops the oldest, and says so": [
    { history: { bytes: 100_000 } },
    async ({ t, writer, reader, head }) => {
      const cursor = await head();
      const count = await flood(writer, "a", 1);
      const stream = await listen(t, reader, ["a"], { cursor });
      assert.equal((await stream.next()).event, "tabwire:gap");
      await fence(writer, "a", stream);
      const kept = payloads(stream.named("bulk")).map(Number);
      assert.ok(kept.length > 0 && kept.length <= 10, `${kept.length} events were kept`);
      assert.deepEqual(kept, range(kept.length, count - kept.length));
    },
  ],

  async "sender exclusion applies to live delivery, not to a replay"({ t, writer, reader, resume }) {
    const sender = await listen(t, reader, ["a"]);
    await writer.publish("a", "e", "own", { socket_id: sender.socketId });
    assert.deepEqual(await resume(["a"], sender.greeting.id), ["own"]);
  },

  "a POST subscription replays from last_event_id, with no ids, and then goes live with them": [
    { history: { events: 2 } },
    async ({ t, reader, head, publish }) => {
      const last_event_id = await head();
      await publish("a", 1, 2, 3);
      const stream = await listen(t, reader);
      await stream.post("subscribe", { channel: "a", last_event_id });
      await publish("a", 4);
      const [confirmed, gap, ...events] = await stream.take(5);
      assert.deepEqual(names([confirmed, gap]), ["pusher:subscription_succeeded", "tabwire:gap"]);
      assert.deepEqual(payloads(events), ["2", "3", "4"]);
      assert.deepEqual(
        events.map(({ id }) => id !== undefined),
        [false, false, true],
      );
    },
  ],

  async "the cached event comes on a fresh subscribe or after a gap, not on a resume"({ head, publish, resume }) {
    assert.deepEqual(await resume(["cache-a"]), ["miss"]);
    const start = await head();
    await publish("cache-a", 1, 2);
    assert.deepEqual(await resume(["cache-a"]), ["2"]);
    assert.deepEqual(await resume(["cache-a"], "nonsense"), ["gap cache-a", "2"]);
    assert.deepEqual(await resume(["cache-a"], start), ["1", "2"]);
    assert.deepEqual(await resume(["cache-a"], await head()), []);
  },

  "after a gap, the cached event is not repeated or put before older ones": [
    { history: { events: 2 } },
    async ({ head, publish, resume }) => {
      const start = await head();
      await publish("cache-a", 1, 2, 3);
      assert.deepEqual(await resume(["cache-a"], start), ["gap cache-a", "2", "3"]);
    },
  ],

  "the cached event outlives the history, and a restart": [
    { history: { seconds: 1 } },
    async ({ head, publish, resume, restart }) => {
      const start = await head();
      await publish("cache-a", 1);
      await until(async () => (await resume(["cache-a"], start))[0] !== "1", "expiry", { interval: 300 });
      await restart("kill");
      assert.deepEqual(await resume(["cache-a"]), ["1"]);
      assert.deepEqual(await resume(["cache-a"], start), ["gap cache-a", "1"]);
    },
  ],

  "a stop and a kill keep the cursor, the events and the trim marks": [
    { history: { events: 2 } },
    async ({ head, publish, resume, restart }) => {
      const start = await head();
      await restart("kill");
      await publish("a", 1);
      await restart("stop");
      await publish("b", "b1", "b2", "b3");
      await restart("kill");
      await publish("a", 2);
      assert.deepEqual(await resume(["a", "b"], start), ["gap b", "1", "b2", "b3", "2"]);
    },
  ],

  async "lost storage is a gap, never just the events with higher numbers"({ head, publish, resume, restart, wipe }) {
    await publish("a", 1, 2, 3);
    const cursor = await head();
    await restart("stop", wipe);
    await publish("a", 1, 2, 3, 4, 5);
    assert.equal((await resume(["a"], cursor))[0], "gap a");
  },
};

for (const [engine, start] of Object.entries(ENGINES)) {
  describe(`history in ${engine}`, { concurrency: 2 }, () => {
    for (const [name, entry] of Object.entries(CASES)) {
      const [config, body] = Array.isArray(entry) ? entry : [{}, entry];
      test(name, async (t) => body(vocabulary(t, await start(t, config))));
    }
  });
}
