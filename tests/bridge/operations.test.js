import assert from "node:assert/strict";
import { Agent } from "node:https";
import test from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { channelAuth, serverSdk } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen, openStream, streamUrl, unwrap } from "../support/sse.js";
import { until } from "../support/wait.js";
import { certificate, fence, metric, METRICS_TOKEN, payloads, range, rawRequest, refused, tabwire } from "./helpers.js";

const bearer = (token) => ({ headers: { authorization: `Bearer ${token}` } });

test("health, readiness and the browser files need no credentials", async (t) => {
  const bridge = await startBridge(t);
  for (const path of ["/healthz", "/readyz", "/console/"]) assert.equal((await fetch(bridge.url + path)).status, 200);
  for (const path of ["/sw.js", "/tabwire.js"]) {
    const response = await fetch(bridge.url + path);
    assert.match(response.headers.get("content-type"), /javascript/);
    assert.ok((await response.text()).length > 0);
  }
  await refused(fetch(`${bridge.url}/demo/app.json`), 404, "not_found");
});

test("metrics are closed until a token is set, and then need it", async (t) => {
  const bridge = await startBridge(t);
  const url = `${bridge.url}/metrics`;
  assert.match(await refused(fetch(url, bearer("")), 403, "forbidden"), /metrics_token/);
  await bridge.restart({ metrics_token: METRICS_TOKEN });
  for (const options of [{}, bearer(APP.api_token), bearer(METRICS_TOKEN.slice(0, -1))]) {
    await refused(fetch(url, options), 403, "forbidden");
  }
  assert.equal((await fetch(url, bearer(METRICS_TOKEN))).status, 200);
});

test("metrics count connections, publishes, deliveries and gaps, with no label that users choose", async (t) => {
  const bridge = await startBridge(t, { metrics_token: METRICS_TOKEN });
  const clients = [
    await listen(t, bridge, ["orders"]),
    await listen(t, bridge, ["orders"], { cursor: "nonsense" }),
    await connect(t, bridge, ["orders"]),
  ];
  await fence(bridge, "orders", ...clients);
  for (const [sample, value] of Object.entries({
    'tabwire_connections{transport="sse"}': 2,
    'tabwire_connections{transport="websocket"}': 1,
    tabwire_streams: 3,
    tabwire_published_total: 1,
    tabwire_deliveries_total: 3,
    tabwire_gaps_total: 1,
    tabwire_slow_readers_total: 0,
  })) {
    assert.equal(await metric(bridge, sample), value, sample);
  }
  const text = await (await fetch(`${bridge.url}/metrics`, bearer(METRICS_TOKEN))).text();
  assert.match(text, /tabwire_webhook_/);
  assert.doesNotMatch(text, /orders|fence/);
  for (const client of clients) client.close();
  await until(async () => (await metric(bridge, "tabwire_streams")) === 0);
});

test("stats and the tail show an app's traffic to the holder of its token", async (t) => {
  const bridge = await startBridge(t, { app: { client_events: true } });
  const socket = await connect(t, bridge, ["private-a", "b"]);
  assert.deepEqual(await bridge.stats(), {
    key: APP.key,
    connections: { sse: 0, link: 0, websocket: 1 },
    streams: 1,
    channels: 2,
    events: 0,
    refusals: {},
    warnings: [],
  });
  const url = `${bridge.url}/apps/${APP.id}/tail?prefix=private-`;
  await refused(openStream(t, url), 401, "unauthorized");
  const tail = await openStream(t, url, bearer(APP.api_token));
  await bridge.publish("b", "filtered");
  await bridge.publish("private-empty", "e", "1");
  socket.send("client-e", "2", "private-a");
  const seen = () => tail.events.map(unwrap).filter(({ channel }) => channel);
  await tail.until(() => seen().length >= 2);
  assert.deepEqual(
    seen().map(({ channel, event, data }) => [channel, event, data]),
    [
      ["private-empty", "e", "1"],
      ["private-a", "client-e", "2"],
    ],
  );
});

test("JSON logs are one object a line and hold no secret, even at the most detailed level", async (t) => {
  const config = { log_format: "json", metrics_token: METRICS_TOKEN, app: { auth_endpoint: "http://127.0.0.1:1/" } };
  const bridge = await startBridge(t, config, { env: { RUST_LOG: "trace", TABWIRE_LOG: "trace" } });
  const stream = await listen(t, bridge, ["a"]);
  const grant = channelAuth(APP, stream.socketId, "private-a");
  await stream.post("subscribe", grant);
  await stream.post("subscribe", { ...grant, channel: "private-b" });
  await stream.post("subscribe", { channel: "a\nforged line" });
  await (await connect(t, bridge)).subscribe("private-a");
  await (await openStream(t, streamUrl(bridge, ["private-a"]), { headers: { cookie: "session=cookie-value" } })).end();
  await serverSdk(bridge).trigger("private-a", "e", "account-balance");
  await metric(bridge, "tabwire_streams");
  await bridge.stats();
  await bridge.stop();

  const logs = bridge.lines.filter((line) => !line.startsWith("tabwire listening on"));
  assert.ok(logs.length > 0);
  for (const line of logs) assert.ok(JSON.parse(line).level, line);
  const signature = grant.auth.split(":")[1];
  const secrets = [
    APP.secret,
    APP.api_token,
    METRICS_TOKEN,
    stream.token,
    signature,
    "cookie-value",
    "account-balance",
  ];
  for (const secret of secrets) assert.ok(!bridge.logs.includes(secret), `the log holds ${secret}`);
});

test("with a certificate, streams, sockets and the API speak TLS, and a bad handshake harms nobody", async (t) => {
  const { cert, key, ca, caFile } = await certificate(t);
  const bridge = await startBridge(t, { tls: { cert, key } });
  assert.match(bridge.url, /^https:/);
  rawRequest(t, bridge, "");
  await rawRequest(t, bridge, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n").end();
  const clients = [await listen(t, bridge, ["a"], { ca }), await connect(t, bridge, ["a"], { ca })];
  const sdk = serverSdk(bridge, { useTLS: true, agent: new Agent({ ca }) });
  await sdk.triggerBatch(range(10).map((n) => ({ channel: "a", name: "e", data: String(n).padEnd(10_000) })));
  for (const client of clients) assert.deepEqual(payloads(await client.take(10)).map(Number), range(10));

  const publish = ["publish", "--url", bridge.url, "--app", APP.id, "--token", APP.api_token, "a", "e"];
  assert.equal((await tabwire(publish)).code, 1, "an unknown authority is not trusted");
  assert.equal((await tabwire(publish, { env: { SSL_CERT_FILE: caFile } })).code, 0);
  assert.equal((await bridge.stop()).code, 0);
  assert.equal(await clients[1].closed(), 1012);
});

test("a certificate that cannot be read is named at start-up", async (t) => {
  await assert.rejects(
    startBridge(t, { tls: { cert: "missing-cert.pem", key: "missing-key.pem" } }),
    /missing-\w+.pem/,
  );
});
