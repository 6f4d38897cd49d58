// A SQLite history whose files are harmed: clients get a gap, the log says why, and other apps go on.
import assert from "node:assert/strict";
import { mkdir, open, rm, stat, truncate, writeFile } from "node:fs/promises";
import path from "node:path";
import { describe, test } from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, flood, names, OTHER_APP, payloads, publishEach, range } from "../bridge/helpers.js";

const PAGE = 4096;

const history = (bridge, suffix = "") => path.join(bridge.dataDir, `history-${APP.id}.sqlite${suffix}`);
const otherApp = (bridge) => Object.create(bridge, { app: { value: OTHER_APP } });

/** Zeroes a file from `start` to `end`, which are fractions of its size. */
async function zero(name, start, end) {
  const file = await open(name, "r+");
  const pages = (await file.stat()).size / PAGE;
  const [first, last] = [Math.floor(pages * start), Math.ceil(pages * end)];
  await file.write(Buffer.alloc((last - first) * PAGE), { position: first * PAGE });
  await file.close();
}

const HARMS = {
  "the write-ahead log is cut short": async (bridge) =>
    truncate(history(bridge, "-wal"), (await stat(history(bridge, "-wal"))).size >> 1),
  "the write-ahead log is damaged": (bridge) => zero(history(bridge, "-wal"), 0.4, 0.5),
  "the write-ahead log is missing": (bridge) => rm(history(bridge, "-wal")),
  "the database is no database": async (bridge) => {
    await rm(history(bridge, "-wal"));
    await writeFile(history(bridge), "not a database".repeat(1000));
  },
};

describe("after kill -9", { concurrency: true }, () => {
  for (const [name, harm] of Object.entries(HARMS)) {
    test(`${name}: no id is given out twice, and a resume gets a gap`, async (t) => {
      const bridge = await startBridge(t, { apps: [APP, OTHER_APP] });
      const other = otherApp(bridge);
      const before = await listen(t, bridge, ["a"]);
      const { cursor: otherCursor } = await other.call("GET", "cursor");
      await other.publish("a", "e", "kept");
      await publishEach(bridge, "a", range(20));
      const oldIds = (await before.take(20)).map(({ id }) => id);
      await bridge.kill();
      await harm(bridge);
      await bridge.start();

      const after = await listen(t, bridge, ["a"]);
      await publishEach(bridge, "a", range(30, 20));
      for (const { id } of await after.take(30)) assert.ok(!oldIds.includes(id), `${id} was given out twice`);
      const resumed = await listen(t, bridge, ["a"], { cursor: before.cursor });
      assert.equal((await resumed.next()).event, "tabwire:gap");
      assert.match(bridge.logs, /clients that resume get a gap.*history-1\.sqlite/);

      const neighbour = await listen(t, other, ["a"], { cursor: otherCursor });
      assert.equal((await neighbour.next()).data, "kept");
    });
  }
});

test("pages that are zeroed under a running bridge give a gap and a log line, and publishes go on", async (t) => {
  const bridge = await startBridge(t);
  const { cursor } = await bridge.call("GET", "cursor");
  await flood(bridge, "a", 1);
  await bridge.restart();
  const live = await listen(t, bridge, ["a"]);
  await zero(history(bridge), 0.3, 0.7);

  const resumed = await listen(t, bridge, ["a"], { cursor });
  assert.deepEqual((await resumed.next("tabwire:gap")).json, { channels: ["a"] });
  await fence(bridge, "a", resumed, live);
  assert.deepEqual(names(live.events.slice(2)), ["fence"]);
  const intact = payloads(resumed.named("bulk"));
  assert.deepEqual(
    intact,
    range(intact.length).map((n) => String(n).padEnd(10_000)),
  );
  await until(() => /the history is damaged.*history-1\.sqlite/.test(bridge.logs), "a log line");
  assert.ok((await stat(history(bridge, ".damaged"))).size > 0, "the damaged file is kept");
});

test("a history that cannot be opened stops its own app alone", async (t) => {
  const bridge = await startBridge(t, { apps: [APP, OTHER_APP] });
  await bridge.stop();
  await rm(history(bridge));
  await mkdir(history(bridge));
  await bridge.start();

  const other = otherApp(bridge);
  await fence(other, "a", await listen(t, other, ["a"]));
  assert.equal((await bridge.api("POST", "events", { channel: "a", name: "e", data: "" })).status, 503);
  assert.match(bridge.logs, /cannot open \S+history-1\.sqlite/);
});
