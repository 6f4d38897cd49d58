// The node's side of the fleet. tests/gateway has the gateway's.
import assert from "node:assert/strict";
import test from "node:test";
import { METRICS_TOKEN, range, refused, tabwire } from "../bridge/helpers.js";
import { startBridge } from "../support/bridge.js";
import { startRedis } from "../support/redis.js";
import { until } from "../support/wait.js";
import { admin, ADMIN_TOKEN, scrape } from "./helpers.js";

const config = { admin_token: ADMIN_TOKEN, metrics_token: METRICS_TOKEN };
const post = (node, body) => fetch(`${node.url}/fleet`, { method: "POST", body: JSON.stringify(body) });
const isEnabled = async (node) => (await (await post(node, {})).json()).enabled;
const series = (text) => text.match(/^tabwire_fleet\S+/gm);

test("each gateway's latest report counts, and nothing in one can grow the metrics", async (t) => {
  const bridge = await startBridge(t, config);
  const before = series(await scrape(bridge.url));
  for (const n of range(6)) {
    const counts = { streams: n < 3 ? 100 : 8, connections: 1, guesses: 2, stalls: 1 };
    const response = await post(bridge, { id: `gateway-${n % 3}`, ...counts, [`field${n}`]: "text" });
    assert.equal(response.headers.get("access-control-allow-origin"), "*");
  }
  await refused(post(bridge, { streams: 65_536 }), 400, "bad_request");
  await refused(post(bridge, { padding: "x".repeat(1024) }), 413, "too_large");

  const { body } = await admin(bridge, "GET", "fleet");
  assert.deepEqual(body.last_minute, { gateways: 3, streams: 24, connections: 3, connections_saved: 21 });
  assert.deepEqual(body.totals, { reports: 6, guesses: 12, stalls: 6, step_asides: 0 });
  const metrics = await scrape(bridge.url);
  assert.match(metrics, /^tabwire_fleet_connections_saved 21$/m);
  assert.deepEqual(series(metrics), before);
});

test("the switch holds across a restart, and the config file can lock it off", async (t) => {
  const bridge = await startBridge(t, config);
  const turn = (position) => tabwire(["gateways", position, "--config", bridge.configFile]);
  assert.equal(await isEnabled(bridge), true);
  await turn("off");
  await bridge.restart();
  assert.equal(await isEnabled(bridge), false);
  await turn("on");
  assert.equal(await isEnabled(bridge), true);

  await bridge.reload({ gateways: false });
  assert.equal(await isEnabled(bridge), false);
  assert.match((await turn("on")).stderr, /409.*gateways = false/);
});

test("the switch reaches every node of a cluster", async (t) => {
  const redis_url = (await startRedis(t)).url;
  const nodes = await Promise.all(range(2).map(() => startBridge(t, { ...config, redis_url })));
  await until(async () => (await admin(nodes[0], "PUT", "fleet", { enabled: false })).status === 200);
  await until(async () => !(await isEnabled(nodes[1])));
});
