import assert from "node:assert/strict";
import { readFile, stat, writeFile } from "node:fs/promises";
import path from "node:path";
import test from "node:test";
import { fence, range, refused, tabwire } from "../bridge/helpers.js";
import { APP, startBridge } from "../support/bridge.js";
import { serverSdk } from "../support/pusher.js";
import { startRedis } from "../support/redis.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { admin, ADMIN_TOKEN, asApp } from "./helpers.js";

const config = { admin_token: ADMIN_TOKEN };
const ids = async (node) => (await admin(node, "GET", "apps")).body.apps.map(({ id }) => id);

test("the admin API is off without its token, and takes no other", async (t) => {
  const bridge = await startBridge(t);
  assert.match(await refused(admin(bridge, "GET", "apps"), 403, "forbidden"), /admin_token/);
  await bridge.reload(config);
  for (const token of ["", APP.api_token, APP.secret]) {
    await refused(admin(bridge, "POST", "apps", {}, token), 401, "unauthorized");
  }
  const { body } = await admin(bridge, "GET", `apps/${APP.id}`);
  assert.deepEqual(body, { id: APP.id, key: APP.key, source: "file", running: true, problem: null });
});

test("an app is created, changed, rotated and deleted at run time, and outlasts kill -9", async (t) => {
  const bridge = await startBridge(t, { ...config, apps: [] });
  const { status, body: app } = await admin(bridge, "POST", "apps", { id: "shop" });
  assert.equal(status, 201);
  await bridge.kill();
  await bridge.start();
  assert.equal((await stat(path.join(bridge.dataDir, "admin.json"))).mode & 0o077, 0);

  const shop = asApp(bridge, app);
  const stream = await listen(t, shop, ["a"]);
  await admin(bridge, "PATCH", "apps/shop", { limits: { event_bytes: 10 } });
  await refused(shop.api("POST", "events", { channel: "a", name: "e", data: "x".repeat(11) }), 413, "too_large");

  const rotate = () => admin(bridge, "POST", "apps/shop/rotate", { credential: "secret" });
  const { body: rotated } = await rotate();
  await refused(rotate(), 409, "conflict");
  for (const each of [app, rotated]) await serverSdk(bridge, { app: each }).trigger("a", "e", "");
  await admin(bridge, "PATCH", "apps/shop", { previous_secret: null });
  await assert.rejects(serverSdk(bridge, { app }).trigger("a", "e", ""), { status: 401 });
  await fence(shop, "a", stream);

  assert.equal((await admin(bridge, "DELETE", "apps/shop")).status, 204);
  await stream.end();
  await bridge.restart();
  assert.deepEqual(await ids(bridge), []);
  for (const secret of [app.secret, rotated.secret, app.api_token]) assert.ok(!bridge.logs.includes(secret));
});

test("a bad change names its cause, and stores nothing", async (t) => {
  const bridge = await startBridge(t, config);
  await admin(bridge, "POST", "apps", { id: "shop" });
  for (const [method, route, body, status, error, cause] of [
    ["POST", "apps", { id: "../up" }, 400, "bad_request", /^id /],
    ["POST", "apps", { secret_file: "/etc/hostname" }, 400, "bad_request", /unknown field `secret_file`/],
    ["POST", "apps", { limits: { connections: 1 } }, 400, "bad_request", /whole node/],
    ["POST", "apps", { id: "SHOP" }, 409, "conflict", /the id/],
    ["POST", "apps", { key: APP.key }, 409, "conflict", /the key/],
    ["PATCH", "apps/shop", { id: "other" }, 400, "bad_request", /cannot change/],
    ["PATCH", "apps/shop", { secret: null }, 400, "bad_request", /secret is missing/],
    ["PATCH", `apps/${APP.id}`, {}, 409, "conflict", /config file/],
    ["DELETE", "apps/none", undefined, 404, "not_found", /none/],
  ]) {
    assert.match(await refused(admin(bridge, method, route, body), status, error), cause);
  }
  assert.deepEqual(await ids(bridge), [APP.id, "shop"]);
});

test("a reload that would stop an app of the admin API changes nothing", async (t) => {
  const bridge = await startBridge(t, config);
  const { body: app } = await admin(bridge, "POST", "apps", { id: "shop" });
  const stream = await listen(t, asApp(bridge, app), ["a"]);
  const clashing = { ...APP, id: "2", key: app.key };
  assert.match(await bridge.reload({ apps: [APP, clashing] }), /changed nothing.*app shop.*both have the key/);
  assert.match(
    await bridge.reload({ apps: [APP, app].map(({ id, key, secret, api_token }) => ({ id, key, secret, api_token })) }),
    /reloaded/,
  );
  await fence(asApp(bridge, app), "a", stream);
});

test("a damaged admin.json is left as it is, and the file's apps still run", async (t) => {
  const bridge = await startBridge(t, config);
  await bridge.stop();
  const file = path.join(bridge.dataDir, "admin.json");
  await writeFile(file, "{ damaged");
  await bridge.start();
  await bridge.stats();
  assert.match(await refused(admin(bridge, "POST", "apps", {}), 503, "unavailable"), /admin\.json.*damaged/);
  await refused(fetch(`${bridge.url}/readyz`), 503, "unavailable");
  assert.equal(await readFile(file, "utf8"), "{ damaged");
});

test("a cluster shares its apps, loses none in a race, and puts them back after Redis is emptied", async (t) => {
  const redis = await startRedis(t);
  const start = () => startBridge(t, { ...config, apps: [], redis_url: redis.url });
  const nodes = [await start(), await start()];
  const created = await Promise.all(range(10).map((n) => admin(nodes[n % 2], "POST", "apps", { id: `app-${n}` })));
  const expected = range(10).map((n) => `app-${n}`);
  const hasAll = (node) =>
    until(async () => {
      assert.deepEqual(await ids(node), expected);
      return (await fetch(`${node.url}/readyz`)).ok;
    });
  for (const node of nodes) await hasAll(node);
  const [here, there] = nodes.map((node) => asApp(node, created[0].body));
  await fence(here, "a", await listen(t, there, ["a"]));

  await redis.restart();
  await hasAll(await start());
  await hasAll(nodes[0]);
  const deleted = await admin(nodes[0], "DELETE", `apps/${expected.pop()}`);
  assert.equal(deleted.status, 204);
  await hasAll(nodes[1]);
});

test("the command line manages apps with the config's token", async (t) => {
  const bridge = await startBridge(t, config);
  async function apps(...words) {
    const { code, stdout, stderr } = await tabwire(["apps", "--config", bridge.configFile, ...words]);
    assert.equal(code, 0, stderr);
    return stdout;
  }
  const app = JSON.parse(await apps("create", "id=007", "client_events=true", "limits.channels=5"));
  assert.deepEqual([app.id, app.client_events, app.limits], ["007", true, { channels: 5 }]);
  assert.match(await apps("list"), /^007 +\w+ +api +true/m);
  assert.equal(JSON.parse(await apps("rotate", "007", "--api-token")).previous_api_token, app.api_token);
  await apps("rotate", "007", "--api-token", "--finish");
  await refused(asApp(bridge, app).api("GET", "stats"), 401, "unauthorized");
  assert.deepEqual(JSON.parse(await apps("edit", "007", "limits.channels=null")).limits, {});
  await apps("delete", "007");

  const missing = await tabwire(["apps", "--config", bridge.configFile, "show", "007"]);
  assert.deepEqual([missing.code, /404.*no app has the id/.test(missing.stderr)], [1, true]);
});
