import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { channelAuth } from "../support/pusher.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, names, payloads, rawRequest, refused } from "./helpers.js";

const STREAM_ROUTES = ["subscribe", "unsubscribe", "publish", "signin", "link"];
const API_ROUTES = ["events", "batch_events", "authorize", "users/1/terminate_connections"];

test("a stream with no channels subscribes and unsubscribes by POST", async (t) => {
  const bridge = await startBridge(t);
  const stream = await listen(t, bridge);
  for (const channel of ["a", "a", "b"]) {
    assert.equal((await stream.post("subscribe", { channel })).status, 200);
    assert.deepEqual((await stream.next("pusher:subscription_succeeded")).json, { channel });
  }
  await bridge.publish("a", "e", "subscribed");
  await stream.next("e");
  for (const channel of ["a", "never-joined"])
    assert.equal((await stream.post("unsubscribe", { channel })).status, 200);
  await bridge.publish("a", "e", "unsubscribed");
  await fence(bridge, "b", stream);
  assert.deepEqual(payloads(stream.named("e")), ["subscribed"]);
});

test("a POST subscription lasts one connection, and a cursor does not bring it back", async (t) => {
  const bridge = await startBridge(t);
  const first = await listen(t, bridge, ["a"]);
  await first.post("subscribe", channelAuth(bridge.app, first.socketId, "private-a"));
  await bridge.publish("private-a", "secret");
  await first.next("secret");
  const second = await listen(t, bridge, ["a"], { cursor: first.greeting.id });
  await bridge.publish("private-a", "secret");
  await fence(bridge, "a", second);
  assert.deepEqual(names(second.events.slice(2)), ["fence"]);
});

test("a token dies with its stream, and a socket id is no token", async (t) => {
  const bridge = await startBridge(t);
  const stream = await listen(t, bridge);
  await refused(stream.post("subscribe", { token: stream.socketId, channel: "a" }), 404, "not_found");
  const altered = stream.token.replace(/.$/, (last) => (last === "0" ? "1" : "0"));
  await refused(stream.post("subscribe", { token: altered, channel: "a" }), 404, "not_found");
  stream.close();
  await until(async () => (await bridge.stats()).streams === 0);
  await refused(stream.post("subscribe", { channel: "a" }), 404, "not_found");
  await refused(stream.post("unsubscribe", { channel: "a" }), 404, "not_found");
});

test("bad input is named, and leaves the stream as it was", async (t) => {
  const bridge = await startBridge(t);
  const stream = await listen(t, bridge, ["a"]);
  assert.match(await refused(stream.post("subscribe", {}), 400, "bad_request"), /channel/);
  assert.match(await refused(stream.post("subscribe", { channel: "a b" }), 400, "bad_request"), /channel/);
  await refused(stream.post("subscribe", { channel: 7 }), 400, "bad_request");
  await refused(stream.post("/app/unknown/subscribe", { channel: "a" }), 404, "not_found");
  await fence(bridge, "a", stream);
  assert.equal(stream.events.length, 3);
});

test("an empty, malformed or cut-off POST to any route gets 400, or 401 if unsigned, and the bridge lives", async (t) => {
  const bridge = await startBridge(t);
  const stream = await listen(t, bridge, ["a"]);
  const paths = [
    ...STREAM_ROUTES.map((route) => `/app/${bridge.app.key}/${route}`),
    ...API_ROUTES.map((route) => `/apps/${bridge.app.id}/${route}`),
  ];
  for (const path of paths) {
    const bearer = path.startsWith("/apps/") && !path.includes("terminate");
    for (const headers of [{}, ...(bearer ? [{ authorization: `Bearer ${bridge.app.api_token}` }] : [])]) {
      for (const body of ["", "{}", "[]", "null", '{"name":"e","cha', Buffer.from([0xff, 0xfe])]) {
        const response = await fetch(bridge.url + path, { method: "POST", headers, body });
        const unsigned = path.startsWith("/apps/") && !headers.authorization;
        assert.equal(response.status, unsigned ? 401 : 400, `${path} with ${body}`);
        assert.deepEqual(Object.keys(await response.json()), ["error", "message"]);
      }
    }
    const cutOff = rawRequest(t, bridge, `POST ${path} HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{"name"`);
    cutOff.socket.end();
    await cutOff.end();
    assert.match(cutOff.text, /^HTTP\/1.1 4/, path);
  }
  await fence(bridge, "a", stream);
  assert.doesNotMatch(bridge.logs, /panic/);
});

test("an unknown path or method is answered in JSON", async (t) => {
  const bridge = await startBridge(t);
  await refused(fetch(`${bridge.url}/nothing`), 404, "not_found");
  await refused(bridge.api("GET", "nothing"), 404, "not_found");
  const response = await bridge.api("GET", "events");
  assert.equal(response.status, 405);
  assert.ok((await response.json()).message);
});
