// "Why does this user get nothing?"
import assert from "node:assert/strict";
import { mkdir, readFile, rmdir } from "node:fs/promises";
import path from "node:path";
import test from "node:test";
import { ROOT } from "../../scripts/programs.js";
import {
  askedToRetry,
  metric,
  METRICS_TOKEN,
  OTHER_APP,
  range,
  rawRequest,
  refused,
  tabwire,
} from "../bridge/helpers.js";
import { call } from "../proxy/link-client.js";
import { APP, startBridge } from "../support/bridge.js";
import { channelAuth, serverSdk, userAuth } from "../support/pusher.js";
import { startRedis } from "../support/redis.js";
import { connect, openSocket } from "../support/socket.js";
import { listen, openStream, streamUrl } from "../support/sse.js";
import { until } from "../support/wait.js";
import { asApp, scrape, startApp } from "./helpers.js";

const config = { metrics_token: METRICS_TOKEN };
const WRONG = { ...APP, secret: "wrong-secret" };
const lookUp = (node, text = "") => node.call("GET", `lookup?q=${encodeURIComponent(text)}`);
const refusals = (node, cause, app = APP.id) => metric(node, `tabwire_refusals_total{app="${app}",cause="${cause}"}`);

test("each refusal is counted once by app and cause, and logged at a bounded rate", async (t) => {
  const bridge = await startBridge(t, { ...config, app: { allowed_origins: ["https://shop.test"] } });
  const publish = () => serverSdk(bridge, { app: WRONG }).trigger("orders", "e", "");
  await Promise.all(range(50).map(() => assert.rejects(publish(), { status: 401 })));
  assert.equal(await refusals(bridge, "unauthorized"), 50);
  const logged = bridge.lines.filter((line) => /refused.*unauthorized.*auth_signature is wrong.*orders/.test(line));
  assert.ok(logged.length >= 1 && logged.length < 5, bridge.logs);

  const [stream, socket] = [await listen(t, bridge), await connect(t, bridge)];
  await stream.post("subscribe", channelAuth(WRONG, stream.socketId, "private-a"));
  socket.send("pusher:subscribe", channelAuth(WRONG, socket.socketId, "private-a"));
  socket.send("pusher:signin", userAuth(WRONG, socket.socketId, { id: "ann" }));
  await socket.ping();
  const headers = { origin: "https://other.test" };
  await openStream(t, streamUrl(bridge), { headers });
  await (await openSocket(t, bridge, { headers })).closed();
  assert.equal(await refusals(bridge, "forbidden"), 5);

  await openStream(t, streamUrl(bridge, ["bad name"]));
  assert.equal(await refusals(bridge, "bad_request"), 1);
  await openStream(t, streamUrl(bridge, [], { key: "unknown" }));
  await (await openSocket(t, bridge, { app: { key: "unknown" } })).closed();
  assert.equal(await refusals(bridge, "not_found", ""), 2);
  await rawRequest(t, bridge, "not HTTP\r\n\r\n").end();
  await until(async () => (await refusals(bridge, "bad_request", "")) === 1);
  assert.deepEqual((await bridge.stats()).refusals, { bad_request: 1, unauthorized: 50, forbidden: 5 });
});

test("a user, a socket or a channel is found on any node, with its connections and refusals", async (t) => {
  const shared = { redis_url: (await startRedis(t)).url, apps: [APP, OTHER_APP] };
  const [asked, holder, idle] = await Promise.all(range(3).map(() => startBridge(t, shared)));
  for (const node of [asked, holder, idle]) await until(async () => (await fetch(`${node.url}/readyz`)).ok);
  const ann = await connect(t, holder, ["news"]);
  await ann.signin({ id: "ann" });
  ann.send("pusher:subscribe", channelAuth(WRONG, ann.socketId, "private-orders"));
  await ann.ping();
  const bob = await listen(t, asked, ["news"]);
  await bob.post("subscribe", channelAuth(WRONG, bob.socketId, "presence-desk", { user_id: "bob" }));
  await assert.rejects(serverSdk(idle, { app: WRONG }).trigger("invoices", "e", ""));

  for (const text of ["ann", ann.socketId]) {
    const { nodes, unanswered, connections, refusals: found } = await lookUp(asked, text);
    assert.deepEqual([nodes, unanswered, connections.length, found.length], [3, 0, 1, 1]);
    const [{ socket_id, transport, user, channels, node }] = connections;
    assert.deepEqual([socket_id, transport, user, channels], [ann.socketId, "websocket", "ann", ["news"]]);
    assert.deepEqual([found[0].node, found[0].channels], [node, ["private-orders"]]);
    assert.match(found[0].message, /wrong signature/);
  }
  assert.match((await lookUp(idle, "bob")).refusals[0].message, /wrong signature/);
  assert.match((await lookUp(asked, "invoices")).refusals[0].message, /auth_signature is wrong/);
  assert.equal((await lookUp(idle, "news")).connections.length, 2);
  const all = await lookUp(asked);
  assert.deepEqual([all.connections, all.refusal_counts], [[], { unauthorized: 1, forbidden: 2 }]);
  assert.deepEqual((await lookUp(asApp(asked, OTHER_APP))).refusals, []);
});

test("with a wrong secret, a user's id alone leads to the refusals, from the command line", async (t) => {
  const bridge = await startBridge(t);
  const [signing, plain, other] = await Promise.all(range(3).map(() => connect(t, bridge)));
  const subscribe = (socket, channel) => socket.send("pusher:subscribe", channelAuth(WRONG, socket.socketId, channel));
  signing.send("pusher:signin", userAuth(WRONG, signing.socketId, { id: "17" }));
  subscribe(signing, "private-orders");
  subscribe(plain, "private-App.Models.User.17");
  subscribe(other, "private-App.Models.User.117");
  for (const socket of [signing, plain, other]) await socket.ping();

  const { stdout } = await tabwire(["lookup", "17", "--config", bridge.configFile]);
  const { connections, refusals: found } = JSON.parse(stdout);
  assert.deepEqual(
    connections.map(({ socket_id }) => socket_id),
    [signing.socketId],
  );
  const named = found.map(({ channels }) => channels.join()).toSorted();
  assert.deepEqual(named, ["", "private-App.Models.User.17", "private-orders"]);
});

test("a lookup is bounded, and says when it left something out", async (t) => {
  const bridge = await startBridge(t);
  await Promise.all(range(120).map(() => listen(t, bridge, ["busy"])));
  const { connections, truncated } = await lookUp(bridge, "busy");
  assert.deepEqual([connections.length, truncated], [100, true]);
  assert.deepEqual((await lookUp(bridge, "x".repeat(300))).connections, [], "text that is no name finds nothing");
});

test("while Redis is away, /readyz and stats say why, and a lookup still shows this node", async (t) => {
  const redis = await startRedis(t);
  const bridge = await startBridge(t, { redis_url: redis.url });
  await until(async () => (await fetch(`${bridge.url}/readyz`)).ok);
  await listen(t, bridge, ["a"]);
  await redis.kill();
  await until(async () => (await fetch(`${bridge.url}/readyz`)).status === 503);
  assert.match((await bridge.stats()).warnings.join(), /Redis/);
  const { connections, unanswered } = await lookUp(bridge, "a");
  assert.deepEqual([connections.length, unanswered > 0], [1, true]);
});

test("an app that cannot serve is named, and does not take the node from its balancer", async (t) => {
  const relay = { ...OTHER_APP, upstream: { url: (await startApp(t)).url.replace("http", "ws") } };
  const broken = { ...APP, id: "3", key: "third-key" };
  const bridge = await startBridge(t, { ...config, apps: [APP, relay] });
  await mkdir(path.join(bridge.dataDir, "history-3.sqlite"));
  await bridge.reload({ apps: [APP, relay, broken] });
  const ready = await fetch(`${bridge.url}/readyz`);
  assert.equal(ready.status, 200);
  assert.match(await ready.text(), /^ready\napp 2.*upstream.*\napp 3 is not running/);
  for (const id of ["2", "3"]) await refused(fetch(`${bridge.url}/readyz?app=${id}`), 503, "unavailable");
  assert.equal(await metric(bridge, 'tabwire_app_running{app="3"}'), 0);
  await askedToRetry(await openStream(t, streamUrl(asApp(bridge, broken))));
  await (await openSocket(t, bridge, { app: broken })).closed();
  await refused(asApp(bridge, broken).api("GET", "stats"), 503, "unavailable");
  assert.equal(await refusals(bridge, "unavailable", "3"), 3);

  await rmdir(path.join(bridge.dataDir, "history-3.sqlite"));
  await bridge.reload();
  await asApp(bridge, broken).stats();
  await bridge.reload({ apps: [relay] });
  await refused(fetch(`${bridge.url}/readyz`), 503, "unavailable");
});

test("metrics come in the format that is asked for, and the dashboard and the manual name only real ones", async (t) => {
  const node = await startBridge(t, { ...config, proxy: { targets: [{ url: (await startApp(t)).url }] } });
  await node.publish("a", "e");
  await fetch(`${node.url}/_tabwire/none`);
  // A metric with labels appears once it has a value.
  await call(node.url, { call: "resume", link: "0".repeat(32), received: 0, changes: [] });
  const text = await scrape(`${node.url}/_tabwire`);
  assert.match(text, /^# TYPE tabwire_published_total counter$/m);
  assert.match(text, /^tabwire_publish_seconds_count{app="1"} 1$/m);
  assert.match(text, /^tabwire_build_info{version="\d+\.\d+\.\d+"} 1$/m);
  assert.match(await scrape(`${node.url}/_tabwire`, { accept: "application/openmetrics-text" }), /# EOF\n$/);

  const families = text.match(/(?<=^# TYPE )\w+/gm);
  assert.equal(new Set(families).size, families.length);
  for (const file of ["deploy/grafana.json", "docs/monitoring.md"]) {
    const named = (await readFile(path.join(ROOT, file), "utf8")).match(/\btabwire_\w+[a-z]\b/g);
    for (const name of named) assert.ok(families.includes(name.replace(/_bucket$/, "")), `${file}: ${name}`);
  }
});
