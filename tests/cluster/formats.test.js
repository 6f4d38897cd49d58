// Histories that earlier releases wrote. Never regenerate a fixture: a new format gets a new one beside it.
// In format 1, "a" took a1, a2 and a3 with room for two, and then "cache-b" took one event.
import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import path from "node:path";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { startRedis } from "../support/redis.js";
import { tempDir } from "../support/scope.js";
import { listen } from "../support/sse.js";
import { DURABLE } from "./helpers.js";

const FOR_EVER = { history: { seconds: 2 ** 32 - 1 } };
/** Where SQLite's file header keeps `user_version`. */
const USER_VERSION = 60;

const fixture = (name) => readFile(new URL(`fixtures/${name}`, import.meta.url));

/** Each loads its fixture, marked as `format`, and gives the config that opens it. */
const ENGINES = {
  SQLite: {
    epoch: "7e6494f0",
    async load(t, format) {
      const [data_dir, bytes] = [await tempDir(t), await fixture("format-1.sqlite")];
      bytes.writeUInt32BE(format, USER_VERSION);
      await writeFile(path.join(data_dir, "history-1.sqlite"), bytes);
      return { data_dir };
    },
  },
  Redis: {
    epoch: "04dade3e",
    async load(t, format) {
      const redis = await startRedis(t, DURABLE);
      for (const command of JSON.parse(await fixture("format-1.redis.json"))) await redis.command(...command);
      await redis.command("HSET", "tabwire:{1}:state", "format", format);
      return { redis_url: redis.url };
    },
  },
};

for (const [engine, { epoch, load }] of Object.entries(ENGINES)) {
  test(`format 1 in ${engine} keeps its cursors, events and trim marks, and takes more`, async (t) => {
    const bridge = await startBridge(t, { ...FOR_EVER, ...(await load(t, 1)) });
    await bridge.publish("a", "e", "a4");
    const stream = await listen(t, bridge, ["a", "cache-b"], { cursor: `${epoch}-0` });
    assert.deepEqual(
      (await stream.take(5)).map(({ event, data, id }) => [event, data, id]),
      [
        ["tabwire:gap", '{"channels":["a"]}', undefined],
        ["e", "a2", `${epoch}-2`],
        ["e", "a3", `${epoch}-3`],
        ["e", "é\nb", `${epoch}-4`],
        ["e", "a4", `${epoch}-5`],
      ],
    );
  });

  test(`a newer format in ${engine} is refused by name`, async (t) => {
    await assert.rejects(startBridge(t, await load(t, 99)), /format 99, from a newer tabwire/);
  });
}
