import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { appendFile, copyFile, readFile, writeFile } from "node:fs/promises";
import { Agent } from "node:https";
import path from "node:path";
import test from "node:test";
import tls from "node:tls";
import { certificate, fence, metric, METRICS_TOKEN, OTHER_APP, payloads, range, refused } from "../bridge/helpers.js";
import { APP, startBridge } from "../support/bridge.js";
import { channelAuth, serverSdk } from "../support/pusher.js";
import { tempDir } from "../support/scope.js";
import { connect } from "../support/socket.js";
import { listen, openStream, streamUrl } from "../support/sse.js";
import { until } from "../support/wait.js";
import { asApp, keepSending, startApp } from "./helpers.js";

const NEW_SECRET = "new-secret-0123456789abcdef";

async function servedSerial(bridge, ca) {
  const socket = tls.connect({ host: "127.0.0.1", port: bridge.port, ca });
  await once(socket, "secureConnect");
  const { serialNumber } = socket.getPeerX509Certificate();
  socket.destroy();
  return serialNumber;
}

test("under traffic, a reload adds an app, rotates a secret and replaces the certificate, and nothing is lost", async (t) => {
  const [first, second] = [await certificate(t), await certificate(t)];
  const ca = [first.ca, second.ca];
  const bridge = await startBridge(t, { tls: { cert: first.cert, key: first.key } });
  const sdkOf = (app) => serverSdk(bridge, { app, useTLS: true, agent: new Agent({ ca }) });
  const clients = await Promise.all(range(20).map((n) => (n % 2 ? listen : connect)(t, bridge, ["orders"], { ca })));
  let app = APP;
  const publishes = keepSending(t, (n) => sdkOf(app).trigger("orders", "e", String(n)));
  const joins = keepSending(t, async () => (await connect(t, bridge, ["private-a"], { app, ca })).close());
  const moreTraffic = () => Promise.all([publishes.more(10), joins.more(3)]);
  await moreTraffic();

  await copyFile(second.cert, first.cert);
  await copyFile(second.key, first.key);
  const rotated = { ...APP, secret: NEW_SECRET };
  assert.match(await bridge.reload({ apps: [{ ...rotated, previous_secret: APP.secret }, OTHER_APP] }), /reloaded/);
  await moreTraffic();
  app = rotated;
  await moreTraffic();
  assert.match(await bridge.reload({ apps: [rotated, OTHER_APP] }), /reloaded/);
  await moreTraffic();

  await joins.stop();
  const count = await publishes.stop();
  for (const client of clients) assert.deepEqual(payloads(await client.take(count, "e")).map(Number), range(count, 1));
  assert.doesNotMatch(bridge.logs, /refused/);
  assert.equal(await servedSerial(bridge, ca), new X509Certificate(await readFile(second.cert)).serialNumber);
  await assert.rejects(sdkOf(APP).trigger("orders", "e", "late"), { status: 401 });
  const added = await connect(t, bridge, ["news"], { app: OTHER_APP, ca });
  await sdkOf(OTHER_APP).trigger("news", "hello", "");
  await added.next("hello");
});

test("a bad file or certificate changes nothing, and the log and a metric say so", async (t) => {
  const bridge = await startBridge(t, { metrics_token: METRICS_TOKEN });
  const stream = await listen(t, bridge, ["a"]);
  await appendFile(bridge.configFile, `\n[[apps]]\nid = "2"\nkey = "other-key"\nsecert = "hunter2"\n`);
  assert.match(await bridge.hangUp(), /changed nothing.*line \d+: unknown field `secert`/);
  assert.equal(await metric(bridge, "tabwire_config_current"), 0);
  assert.doesNotMatch(bridge.logs, /hunter2/);
  await fence(bridge, "a", stream);
  assert.match(await bridge.reload(), /reloaded/);
  assert.equal(await metric(bridge, "tabwire_config_current"), 1);

  const [own, other] = [await certificate(t), await certificate(t)];
  await bridge.restart({ tls: { cert: own.cert, key: own.key } });
  const halfRenewed = { tls: { cert: other.cert, key: own.key }, apps: [APP, OTHER_APP] };
  assert.match(await bridge.reload(halfRenewed), /changed nothing.*not a certificate and its key/);
  await refused(openStream(t, streamUrl(bridge, [], { key: OTHER_APP.key }), { ca: own.ca }), 404, "not_found");
});

test("a removed app loses its clients and its metrics, and finds its history again when it returns", async (t) => {
  const bridge = await startBridge(t, { apps: [APP, OTHER_APP], metrics_token: METRICS_TOKEN });
  const other = asApp(bridge, OTHER_APP);
  const [kept, stream, socket] = [
    await listen(t, bridge, ["a"]),
    await listen(t, other, ["a"]),
    await connect(t, other, ["a"]),
  ];
  const { cursor } = stream;
  await other.publish("a", "stored");

  await bridge.reload({ apps: [APP] });
  await Promise.all([stream.end(), socket.end()]);
  await refused(other.api("GET", "stats"), 404, "not_found");
  await assert.rejects(metric(bridge, 'tabwire_streams{app="2"}'));
  await fence(bridge, "a", kept);

  await bridge.reload({ apps: [APP, OTHER_APP] });
  await (await listen(t, other, ["a"], { cursor })).next("stored");
});

test("limits and options change for open streams, and an app can have limits of its own", async (t) => {
  const bridge = await startBridge(t, { apps: [APP, OTHER_APP] });
  const other = asApp(bridge, OTHER_APP);
  const [sender, receiver] = [await connect(t, bridge, ["private-a"]), await connect(t, bridge, ["private-a"])];
  const apps = [
    { ...APP, client_events: true },
    { ...OTHER_APP, limits: { event_bytes: 200 } },
  ];
  await bridge.reload({ apps, limits: { event_bytes: 100, connections: 2 } });

  sender.send("client-hello", "", "private-a");
  await receiver.next("client-hello");
  const event = { channel: "a", name: "e", data: "x".repeat(150) };
  assert.match(await refused(bridge.api("POST", "events", event), 413, "too_large"), /100/);
  await other.call("POST", "events", event);
  const surplus = await openStream(t, streamUrl(other));
  await surplus.end();
  assert.match(surplus.text, /limits\.connections/);
});

test("a key that needs a restart is named, and the rest of the reload applies", async (t) => {
  const bridge = await startBridge(t);
  await bridge.reload({ history: { events: 5 }, apps: [APP, OTHER_APP] });
  assert.match(bridge.logs, /only with a restart.*\[history\]/);
  await asApp(bridge, OTHER_APP).stats();
});

test("secrets come from files, which a reload reads again; two API tokens work during a change-over", async (t) => {
  const file = path.join(await tempDir(t), "secret");
  await writeFile(file, `${APP.secret}\n`);
  const { id, key, api_token } = APP;
  const bridge = await startBridge(t, { apps: [{ id, key, api_token, secret_file: file }] });
  const stream = await listen(t, bridge);
  const subscribe = async (secret, channel) =>
    (await stream.post("subscribe", channelAuth({ key, secret }, stream.socketId, channel))).status;
  assert.equal(await subscribe(APP.secret, "private-a"), 200);

  await writeFile(file, NEW_SECRET);
  const tokens = { api_token: "new-token-0123456789abcdef", previous_api_token: api_token };
  await bridge.reload({ apps: [{ id, key, secret_file: file, ...tokens }] });
  assert.equal(await subscribe(APP.secret, "private-b"), 403);
  assert.equal(await subscribe(NEW_SECRET, "private-b"), 200);
  for (const token of Object.values(tokens)) await asApp(bridge, { id, api_token: token }).stats();
});

test("a proxy's targets change with a reload, and its open streams stay with the old app", async (t) => {
  const [blue, green] = [await startApp(t, "blue"), await startApp(t, "green")];
  const proxy = await startBridge(t, { apps: [], proxy: { targets: [{ url: blue.url }] } });
  const stream = await openStream(t, `${proxy.url}/events/a`);
  await proxy.reload({ proxy: { targets: [{ url: green.url }] } });
  assert.match(await (await fetch(proxy.url)).text(), /green/);
  blue.streams.a.write("data: still here\n\n");
  assert.equal((await stream.next()).data, "still here");

  assert.match(await proxy.reload({ apps: [APP] }), /changed nothing.*restart/);
  stream.close();
  await until(() => !blue.streams.a);
});
