import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import test from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { startNginx } from "../support/nginx.js";
import { channelAuth, hmac, serverSdk, userAuth } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { fence, names, OTHER_APP, refused } from "../bridge/helpers.js";
import { ADA, BOB, member, sseJoined, sseSignedIn, subscribeRefused } from "./helpers.js";

const EVENT = { channel: "a", name: "e", data: "x" };
const ROUTES = [
  ["POST", "events", EVENT],
  ["POST", "batch_events", { batch: [EVENT] }],
  ["POST", "users/ada/terminate_connections", {}],
  ["POST", "authorize", { socket_id: "1.1", channel: "private-a" }],
  ["GET", "channels"],
  ["GET", "channels/a"],
  ["GET", "channels/presence-a/users"],
  ["GET", "stats"],
  ["GET", "webhooks"],
];

const md5 = (text) => createHash("md5").update(text).digest("hex");
const now = () => Math.floor(Date.now() / 1000);

/** A signed query's parameters, in order. A parameter given as undefined is left out. */
function signed(method, path, params, { key, secret } = APP) {
  const all = Object.entries({ auth_key: key, auth_timestamp: now(), auth_version: "1.0", ...params });
  const sorted = all.filter(([, value]) => value !== undefined).toSorted(([a], [b]) => (a < b ? -1 : 1));
  const text = `${method}\n${path}\n${sorted.map((pair) => pair.join("=")).join("&")}`;
  return { ...Object.fromEntries(sorted), auth_signature: hmac(secret, text) };
}

/** Wrong versions of a good `auth`. `sign` makes it for an app and a socket id. */
function forgeries(sign, socketId) {
  const { auth } = sign(APP, socketId);
  return [
    undefined,
    "",
    `${APP.key}:`,
    auth.slice(0, -2),
    `${auth}00`,
    auth.replace(APP.key, OTHER_APP.key),
    sign(APP, "1.1").auth,
    sign(OTHER_APP, socketId).auth,
  ];
}

test("every API route refuses a missing, stale, truncated or borrowed signature", async (t) => {
  const bridge = await startBridge(t, { apps: [APP, OTHER_APP] });
  const witness = await listen(t, bridge, ["a"]);
  for (const [method, route, json] of ROUTES) {
    const [path, body] = [`/apps/${APP.id}/${route}`, json && JSON.stringify(json)];
    const send = (query, headers) =>
      fetch(`${bridge.url}${path}?${new URLSearchParams(query)}`, { method, body, headers });
    const sign = (params, app) => signed(method, path, { body_md5: body && md5(body), ...params }, app);
    const good = sign();
    for (const query of [
      {},
      { ...good, auth_signature: "" },
      { ...good, auth_signature: good.auth_signature.slice(0, -2) },
      { ...good, added: "1" },
      sign({ auth_timestamp: now() - 700 }),
      sign({ auth_timestamp: now() + 700 }),
      sign({ auth_timestamp: undefined }),
      sign({ body_md5: md5("another body") }),
      sign({}, OTHER_APP),
      signed(method, `/apps/${APP.id}/elsewhere`, { body_md5: body && md5(body) }),
      ...(body ? [sign({ body_md5: undefined })] : []),
    ]) {
      await refused(send(query), 401, "unauthorized");
    }
    for (const token of ["", APP.api_token.slice(0, -1), APP.secret, OTHER_APP.api_token]) {
      await refused(send({}, { authorization: `Bearer ${token}` }), 401, "unauthorized");
    }
    assert.equal((await send(sign({ auth_timestamp: now() - 500 }))).status, 200, route);
  }
  await fence(bridge, "a", witness);
  assert.equal(witness.named("e").length, 2);
});

test("the holder of a signed URL cannot shed its filter by respelling the query", async (t) => {
  const bridge = await startBridge(t);
  await listen(t, bridge, ["mine", "theirs"]);
  const path = "/apps/1/channels";
  const query = String(new URLSearchParams(signed("GET", path, { filter_by_prefix: "mine" })));
  for (const respelt of [
    query.replace("filter", "Filter"),
    query.replace(/&(filter\w+)=/, "%26$1%3D"),
    query.replace("=1.0&", "%3D1.0%26"),
  ]) {
    assert.doesNotMatch(await (await fetch(`${bridge.url}${path}?${respelt}`)).text(), /theirs/, respelt);
  }
});

test("with no api_token there is no bearer access, and an unknown app is 404", async (t) => {
  const bridge = await startBridge(t, { app: { api_token: undefined } });
  for (const authorization of ["Bearer ", "Bearer undefined"]) {
    await refused(fetch(`${bridge.url}/apps/1/channels`, { headers: { authorization } }), 401, "unauthorized");
  }
  await assert.rejects(serverSdk(bridge, { app: OTHER_APP }).get({ path: "/channels" }), { status: 404 });
});

test("each SDK's way of writing a signed query is accepted", async (t) => {
  const bridge = await startBridge(t);
  const path = "/apps/1/channels/presence-a;b=c,d@e";
  const info = "user_count,subscription_count";
  const raw = (query) => Object.entries(query).map((pair) => pair.join("="));
  const lowerCased = signed("GET", path, { info, zone: "1" });
  for (const [sdk, query] of Object.entries({
    "Node and Go": raw(signed("GET", path, { info, other: "a;b=c" })).join("&"),
    Python: raw(signed("GET", path, { info, body_md5: md5("") })).join("&"),
    "PHP and Java": new URLSearchParams(signed("GET", path, { info })),
    ".NET": raw(signed("GET", path, { info }))
      .toReversed()
      .join("&"),
    "keys as sent": new URLSearchParams(signed("GET", path, { info, Zone: "1" })),
    Ruby: raw(lowerCased).join("&").replace("zone", "Zone"),
  })) {
    const body = await (await fetch(`${bridge.url}${path}?${query}`)).json();
    assert.deepEqual(body, { occupied: false, user_count: 0, subscription_count: 0 }, sdk);
  }
});

test("behind a path prefix the SDK's signature holds, and a mismatch shows the string that was signed", async (t) => {
  const bridge = await startBridge(t);
  const nginx = await startNginx(t, `location /rt/ { proxy_pass ${bridge.url}/; }`);
  const body = JSON.stringify(EVENT);
  const send = (path) => {
    const query = serverSdk(bridge).createSignedQueryString({ method: "POST", path, body });
    return fetch(`${nginx.url}/rt/apps/1/events?${query}`, { method: "POST", body });
  };
  assert.equal((await send("/apps/1/events")).status, 200);
  const message = await refused(send("/rt/apps/1/events"), 401, "unauthorized");
  assert.match(message, /POST(\n|\\n)\/apps\/1\/events(\n|\\n)auth_key=app-key&auth_timestamp=\d+/);
  assert.doesNotMatch(message, /[0-9a-f]{64}/, "the right signature is not given away");
});

test("a subscribe is refused with a missing, truncated, other-socket or other-app signature", async (t) => {
  const bridge = await startBridge(t, { apps: [APP, OTHER_APP] });
  const [socket, stream] = [await connect(t, bridge, ["a"]), await listen(t, bridge, ["a"])];
  for (const channel of ["private-a", "private-encrypted-a", "private-cache-a", "presence-a", "presence-large-a"]) {
    const sign = (app, socketId) => channelAuth(app, socketId, channel, member(ADA));
    const requests = ({ socketId }) => [
      ...forgeries(sign, socketId).map((auth) => ({ ...sign(APP, socketId), auth })),
      { ...sign(APP, socketId), channel_data: JSON.stringify(member(BOB)) },
      { ...channelAuth(APP, socketId, "private-other", member(ADA)), channel },
    ];
    for (const request of requests(socket)) await subscribeRefused(socket, request);
    for (const request of requests(stream)) await refused(stream.post("subscribe", request), 403, "forbidden");
    await bridge.publish(channel, "secret");
  }
  await fence(bridge, "a", socket, stream);
  assert.deepEqual([socket.named("secret"), stream.named("secret")], [[], []]);
});

test("so is a sign-in", async (t) => {
  const bridge = await startBridge(t, { apps: [APP, OTHER_APP] });
  const [socket, stream] = [await connect(t, bridge), await listen(t, bridge)];
  const sign = (app, socketId) => userAuth(app, socketId, ADA);
  const requests = ({ socketId }) => [
    ...forgeries(sign, socketId).map((auth) => ({ ...sign(APP, socketId), auth })),
    { ...sign(APP, socketId), user_data: JSON.stringify(BOB) },
  ];
  for (const request of requests(socket)) {
    socket.send("pusher:signin", request);
    assert.equal((await socket.next()).event, "pusher:error");
  }
  for (const request of requests(stream)) await refused(stream.post("signin", request), 403, "forbidden");
});

test("channel_data is verified exactly as it was sent", async (t) => {
  const socket = await connect(t, await startBridge(t));
  const channel_data = '{ "user_info": {"z": 1.0, "a": "\\u00e9"},\n"user_id": 10 }';
  const auth = `${APP.key}:${hmac(APP.secret, `${socket.socketId}:presence-a:${channel_data}`)}`;
  socket.send("pusher:subscribe", { channel: "presence-a", auth, channel_data });
  assert.deepEqual((await socket.next()).json.presence.hash, { 10: { z: 1, a: "é" } });
});

test("two apps in one bridge share no events, history, cache, members, users or tokens", async (t) => {
  const first = await startBridge(t, { apps: [APP, OTHER_APP] });
  const second = { url: first.url, app: OTHER_APP };
  const sdk = serverSdk(second);
  const { cursor, token } = await listen(t, first);
  const [own, user] = [await listen(t, second, ["a"]), await sseSignedIn(t, second, ADA)];
  await sseJoined(t, first, "presence-a", BOB);
  await first.publish(["a", "cache-a", "#server-to-user-ada"], "secret");
  await first.call("POST", "users/ada/terminate_connections", {});

  assert.deepEqual(await (await sdk.get({ path: "/channels/presence-a/users" })).json(), { users: [] });
  await refused(own.post("subscribe", { token, channel: "a" }), 404, "not_found");
  const resumed = await listen(t, second, ["a", "cache-a"], { cursor });
  await sdk.trigger("a", "fence", "");
  await sdk.sendToUser("ada", "fence", "");
  for (const stream of [own, user, resumed]) {
    await stream.next("fence");
    assert.deepEqual(stream.named("secret"), []);
  }
  assert.deepEqual(names(resumed.events.slice(3)), ["tabwire:gap", "pusher:cache_miss", "fence"]);
});
