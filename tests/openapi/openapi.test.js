// Holds docs/openapi.json against the bridge. A router cannot list its paths, so those come from its source; methods,
// statuses and bodies come from the running binary.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { beams, notice, PushService, SUBJECT } from "../push/service.js";
import { startBridge } from "../support/bridge.js";
import { listen as serve } from "../support/scope.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { assertDocumented, assertFits, METHODS, operations, read, spec } from "./spec.js";

const METRICS_TOKEN = "test-metrics-token-0123456789abcdef";
const ADMIN_TOKEN = "test-admin-token-0123456789abcdef";
const config = {
  metrics_token: METRICS_TOKEN,
  admin_token: ADMIN_TOKEN,
  app: { client_events: true, push: { subject: SUBJECT } },
  webhooks: { allow_private_targets: true },
};
const bridge = await startBridge({ after }, config, { args: ["--demo"] });
const { id, key, api_token: apiToken } = bridge.app;
const SEGMENTS = { id, key, channel: "presence-desk", user: "7", file: "main.js", endpoint: "none", delivery: "none" };
Object.assign(SEGMENTS, { device: "none", interest: "news" });

function send({ route, method }, { segments, query, body, token, base = bridge.url } = {}) {
  const filled = route.replace(/{(\w+)}/g, (_, name) => ({ ...SEGMENTS, ...segments })[name]);
  return fetch(`${base}${filled}?${new URLSearchParams({ auth_key: key, ...query })}`, {
    method: method.toUpperCase(),
    headers: { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) },
    body: JSON.stringify(body),
    redirect: "manual",
  });
}

function tokenFor(route) {
  if (route.startsWith("/admin/")) return ADMIN_TOKEN;
  if (/^\/(publish|customer|user)_api\//.test(route)) return bridge.app.secret;
  return route === "/metrics" ? METRICS_TOKEN : apiToken;
}

function declaredIn(file) {
  const calls = [...read(file).matchAll(/\.route\(\s*("([^"]+)")?/g)];
  assert.ok(calls.length > 0 && calls.every((call) => call[2]), `${file} should declare its paths as literals`);
  // A route that hands an app's requests on to another router adds no path of its own.
  const isOwn = ({ index, input }) => !/^[^,]*,\s*any\(/.test(input.slice(index));
  return calls.filter(isOwn).map((call) => call[2].replace("{*", "{"));
}

test("it has exactly the paths that the routers declare, and the product's version", () => {
  const webhooks = declaredIn("crates/outbox/src/webhook/api/mod.rs");
  const declared = [
    ...declaredIn("bridge-server/src/http/routes.rs"),
    ...declaredIn("crates/tabwire/src/routes/mod.rs"),
    ...declaredIn("crates/tabwire/src/demo/routes.rs"),
    ...declaredIn("bridge-server/src/http/admin.rs"),
    ...declaredIn("bridge-server/src/http/beams/mod.rs"),
    ...declaredIn("crates/outbox/src/push/api.rs").map((route) => `/apps/{id}/push${route}`.replace(/\/$/, "")),
    ...webhooks.map((route) => `/apps/{id}/webhooks${route}`.replace(/\/$/, "")),
  ];
  assert.deepEqual(Object.keys(spec.paths).toSorted(), declared.toSorted());
  assert.equal(spec.info.version, JSON.parse(read("package.json")).version);
});

test("each path takes exactly the methods that it lists", async () => {
  for (const [route, item] of Object.entries(spec.paths)) {
    for (const method of METHODS) {
      const response = await send({ route, method }, { token: tokenFor(route) });
      await response.body?.cancel();
      assert.equal(response.status !== 405, method in item, `${method} ${route} answered ${response.status}`);
    }
  }
});

test("without credentials, exactly the operations that list some are refused", async () => {
  for (const operation of operations) {
    const response = await send(operation);
    await assertDocumented(operation, response);
    assert.equal([401, 403].includes(response.status), operation.security.length > 0, operation.operationId);
    if (operation.route.startsWith("/apps/")) assert.equal(response.status, 401, operation.operationId);
  }
});

test("every operation succeeds with a request and an answer that fit its schemas", async (t) => {
  const untried = new Map(operations.map((operation) => [operation.operationId, operation]));
  async function call(operationId, request = {}) {
    const operation = operations.find((candidate) => candidate.operationId === operationId);
    const schema = operation.requestBody?.content["application/json"].schema;
    if (request.body) assertFits(schema, request.body, `the request of ${operationId}`);
    for (const name of Object.keys(request.query ?? {})) assert.ok(operation.parameters.some((p) => p.name === name));
    const response = await send(operation, {
      token: operation.security.length > 0 && tokenFor(operation.route),
      ...request,
    });
    const answer = await assertDocumented(operation, response);
    assert.ok(response.status < 400, `${operationId}: ${JSON.stringify(answer)}`);
    untried.delete(operationId);
    return answer;
  }

  const { token, socket_id } = (await listen(t, bridge, [])).greeting.json;
  const { channel } = SEGMENTS;
  const [member, user] = [{ channel, channel_data: '{"user_id":"7"}' }, { user_data: '{"id":"7"}' }];
  const signed = async (body) => ({ token, ...body, ...(await call("authorize", { body: { socket_id, ...body } })) });
  await call("subscribe", { body: await signed(member) });
  await call("signIn", { body: await signed(user) });
  await call("publishClientEvent", { body: { token, channel, event: "client-typing", data: {} } });
  await call("publishDemoMessage", { body: { text: "Hello" } });
  await call("sendFrames", { body: { token, frames: ['{"event":"pusher:ping"}'] } });

  const info = "subscription_count,user_count";
  await call("publish", { body: { channels: [channel, "cache-rates"], name: "changed", data: "1", info } });
  await call("publishBatch", { body: { batch: [{ channel, name: "changed", data: "2", info }] } });
  await call("listChannels", { query: { filter_by_prefix: "presence-", info } });
  await call("getChannel", { query: { info } });
  await call("getChannel", { segments: { channel: "cache-rates" }, query: { info: "cache" } });
  await call("getCachedEvent", { segments: { channel: "cache-rates" } });
  await call("listBusiestChannels", { query: { prefix: "cache-", order: "events" } });
  await call("listMembers");
  await call("lookUp", { query: { q: "7" } });
  await call("unsubscribe", { body: { token, channel } });
  await call("reauthorize", { body: { channels: [channel] } });
  await call("getCursor", { query: { channel } });
  await call("openStream", { query: { channel: "orders", format: "envelope", last_event_id: "unknown" } });

  const link = await fetch(bridge.url + bridge.ssePath(), { headers: { accept: "application/vnd.tabwire.link;v=1" } });
  const reader = link.body.pipeThrough(new TextDecoderStream()).getReader();
  const [, secret] = /^link: 1 (\S+)/.exec((await reader.read()).value);
  const { refused } = await call("changeLink", {
    body: { secret, attach: [{ stream: 1, query: "channel=private-a" }] },
  });
  assert.equal(refused.length, 1);
  await reader.cancel();

  const url = await serve(
    t,
    createServer((_, response) => response.end("ok")),
  );
  const endpoint = await call("createEndpoint", { body: { url, format: "envelope", events: ["user.*"] } });
  const segments = { endpoint: endpoint.id };
  segments.delivery = (await call("pingEndpoint", { segments })).id;
  await call("listEndpoints");
  await call("rotateSecret", { segments, body: { overlap_seconds: 60 } });
  await call("editEndpoint", { segments, body: { enabled: false } });
  await call("listDeliveries", { segments, query: { limit: 1 } });
  for (const name of ["getEndpoint", "redeliver", "redeliverFailed", "deleteEndpoint"]) await call(name, { segments });

  const created = { segments: { id: (await call("createApp", { body: { client_events: true } })).id } };
  await call("editApp", { ...created, body: { client_events: null } });
  await call("rotateCredential", { ...created, body: { credential: "secret" } });
  for (const name of ["getApp", "deleteApp"]) await call(name, created);
  await call("reportToFleet", { body: { streams: 8, connections: 1 } });
  await call("switchFleet", { body: { enabled: true } });

  const subscription = (await PushService.start(t)).subscribe((await call("getVapidKey")).vapidPublicKey);
  segments.device = (await call("registerDevice", { body: { token: subscription.token, interests: ["a"] } })).id;
  await call("setDeviceUser", { segments, token: beams(bridge).generateToken("7").token });
  await call("setInterests", { segments, body: { interests: ["b"] } });
  await call("addInterest", { segments });
  await call("listInterests", { segments, query: { limit: 1 } });
  await call("testDevice", { segments, body: { title: "Test" } });
  await call("listDevices", { query: { user: "7" } });
  await call("listPushDeliveries", { query: { outcome: "delivered" } });
  const push = (name, body) => call(name, { token: bridge.app.secret, body });
  await push("pushToUsers", { users: ["7"], ...notice("a"), fcm: {}, live: { name: "note" } });
  const broadcast = { interests: ["b"], ...notice("a") };
  for (const name of ["pushToInterests", "pushToInterestsByOlderPath"]) await push(name, broadcast);
  for (const name of ["removeInterest", "signOutDevice", "unregisterDevice"]) await call(name, { segments });
  for (const name of ["deleteUser", "deleteUserByNodePath"]) await push(name);

  await connect(t, bridge);
  untried.delete("openWebSocket");
  const proxy = await startBridge(t, { admin_token: ADMIN_TOKEN, proxy: { targets: [{ url }] } });
  await call("getProxy", { base: `${proxy.url}/_tabwire` });
  // The rest need no input.
  for (const operationId of untried.keys()) await call(operationId);
});
