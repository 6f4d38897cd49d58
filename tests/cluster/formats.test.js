// What earlier releases stored. Never regenerate a fixture: a new format gets a new one beside it.
// In each, "a" took a1, a2 and a3 with room for two, and then "cache-b" took one event. In format 2, a2 had the
// idempotency key "k", and the admin API added the app "shop" and turned gateways off.
import assert from "node:assert/strict";
import { copyFile, readFile, writeFile } from "node:fs/promises";
import path from "node:path";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { startRedis } from "../support/redis.js";
import { tempDir } from "../support/scope.js";
import { listen } from "../support/sse.js";
import { refused } from "../bridge/helpers.js";
import { admin, ADMIN_TOKEN } from "../production/helpers.js";
import { asApp, fixture, readiness, restoreRedis } from "./helpers.js";

const FOR_EVER = { history: { seconds: 2 ** 32 - 1 } };
/** Where SQLite's file header keeps `user_version`. */
const USER_VERSION = 60;
const SHOP = { id: "shop", key: "shop-key", api_token: "an-example-token-0123456789" };

/** Gives the config that opens a folder with these fixtures, by the names that they take there. */
async function inFolder(t, files) {
  const data_dir = await tempDir(t);
  for (const [name, source] of Object.entries(files)) await copyFile(fixture(source), path.join(data_dir, name));
  return { data_dir };
}

const inRedis = async (t, format) => ({ redis_url: (await restoreRedis(t, format)).url });

const STORED = {
  "format 1 in SQLite": { epoch: "7e6494f0", load: (t) => inFolder(t, { "history-1.sqlite": "format-1.sqlite" }) },
  "format 1 in Redis": { epoch: "04dade3e", load: (t) => inRedis(t, 1) },
  "format 2 in SQLite": {
    epoch: "1b17ca71",
    hasAdminApps: true,
    load: (t) =>
      inFolder(t, {
        "history-1.sqlite": "format-2.sqlite",
        "history-1.head": "format-2.head",
        "admin.json": "admin-1.json",
      }),
  },
  "format 2 in Redis": { epoch: "889c2b8c", hasAdminApps: true, load: (t) => inRedis(t, 2) },
};

describe("stored data", { concurrency: 2 }, () => {
  for (const [name, { epoch, load, hasAdminApps }] of Object.entries(STORED)) {
    test(`${name} keeps its cursors, events and trim marks, and takes more`, async (t) => {
      const bridge = await startBridge(t, { ...FOR_EVER, ...(await load(t)) });
      await bridge.publish("a", "e", "a4", { idempotency_key: "new" });
      await bridge.restart();
      await bridge.publish("a", "e", "a4", { idempotency_key: "new" });
      await bridge.publish("a", "e", "a5");
      const stream = await listen(t, bridge, ["a", "cache-b"], { cursor: `${epoch}-0` });
      assert.deepEqual(
        (await stream.take(6)).map(({ event, data, id }) => [event, data, id]),
        [
          ["tabwire:gap", '{"channels":["a"]}', undefined],
          ["e", "a2", `${epoch}-2`],
          ["e", "a3", `${epoch}-3`],
          ["e", "é\nb", `${epoch}-4`],
          ["e", "a4", `${epoch}-5`],
          ["e", "a5", `${epoch}-6`],
        ],
      );
    });

    if (!hasAdminApps) continue;
    test(`the admin API's apps beside ${name} keep their credentials and settings`, async (t) => {
      const bridge = await startBridge(t, { admin_token: ADMIN_TOKEN, ...(await load(t)) });
      await readiness(bridge);
      const { body } = await admin(bridge, "GET", "apps/shop");
      assert.deepEqual([body.key, body.client_events, body.running], ["shop-key", true, true]);
      assert.equal((await admin(bridge, "GET", "fleet")).body.enabled, false);
      const shop = asApp(bridge, SHOP);
      await shop.publish("a", "e", "x".repeat(100));
      await refused(shop.api("POST", "events", { channel: "a", name: "e", data: "x".repeat(101) }), 413, "too_large");
    });
  }

  test("an idempotency key of format 2 in Redis still holds", async (t) => {
    const redis = await restoreRedis(t, 2);
    const script = "redis.call('ZADD', KEYS[1], ARGV[1], redis.call('ZRANGE', KEYS[1], 0, 0)[1])";
    await redis.command("EVAL", script, 1, "tabwire:{1}:key_ages", Date.now() * 1000);
    const bridge = await startBridge(t, { redis_url: redis.url });
    const answer = await bridge.publish("a", "e", "a2", { idempotency_key: "k", info: "cursor" });
    assert.match(answer.cursor, /^889c2b8c-2\b/);
  });

  test("a newer format in SQLite is refused by name", async (t) => {
    const [data_dir, bytes] = [await tempDir(t), await readFile(fixture("format-2.sqlite"))];
    bytes.writeUInt32BE(99, USER_VERSION);
    await writeFile(path.join(data_dir, "history-1.sqlite"), bytes);
    await assert.rejects(startBridge(t, { data_dir }), /format 99, from a newer tabwire/);
  });

  test("a newer format in Redis is refused by name", async (t) => {
    const redis = await startRedis(t);
    await redis.command("HSET", "tabwire:{1}:state", "format", 99);
    await assert.rejects(startBridge(t, { redis_url: redis.url }), /format 99, from a newer tabwire/);
  });
});
