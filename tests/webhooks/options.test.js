// Retry-After, custom headers and the events about users.
import assert from "node:assert/strict";
import http from "node:http";
import { describe, test } from "node:test";
import { startRedis } from "../support/redis.js";
import { listen } from "../support/scope.js";
import { connect } from "../support/socket.js";
import { until } from "../support/wait.js";
import { Receiver, startSender } from "./receiver.js";

describe("an endpoint's options", { concurrency: true }, () => {
  test("the next attempt waits for as long as Retry-After says", async (t) => {
    const bridge = await startSender(t, { webhooks: { retry_seconds: [0.05, 0.05] } });
    const times = [];
    const server = http.createServer((request, response) => {
      response.writeHead(times.push(Date.now()) === 1 ? 429 : 200, { "retry-after": "2" }).end();
    });
    await bridge.call("POST", "webhooks", { url: await listen(t, server), format: "envelope", events: ["order"] });
    await bridge.publish("orders", "order");
    await until(() => times.length === 2);
    assert.ok(times[1] - times[0] >= 1990, `${times[1] - times[0]} ms`);
  });

  test("custom headers are sent and never shown, and cannot replace the bridge's own", async (t) => {
    const bridge = await startSender(t);
    const headers = { Authorization: "Bearer hidden-value", "X-Tenant": "7" };
    const receiver = await Receiver.of(t, bridge, { events: ["order"], headers });
    await bridge.restart();
    await bridge.publish("orders", "order");
    const [request] = await receiver.received(1);
    assert.deepEqual([request.headers.authorization, request.headers["x-tenant"]], Object.values(headers));
    receiver.verify(request);

    const edited = await bridge.call("PATCH", receiver.route, { description: "kept" });
    assert.deepEqual(edited.header_names, ["authorization", "x-tenant"]);
    assert.doesNotMatch(JSON.stringify([receiver.endpoint, edited]) + bridge.logs, /hidden-value/);
    for (const [refused, pattern] of [
      [{ "Webhook-Signature": "x" }, /set by the bridge/],
      [{ Host: "x" }, /set by the bridge/],
      [{ "a b": "x" }, /not a header name/],
      [{ a: "x\r\nb: y" }, /printable ASCII/],
      [{ a: "1", A: "2" }, /given twice/],
      [{ a: "x".repeat(7000) }, /the limit is 6144/],
    ]) {
      await assert.rejects(bridge.call("PATCH", receiver.route, { headers: refused }), pattern);
    }
    assert.deepEqual((await bridge.call("PATCH", receiver.route, { headers: null })).header_names, []);
  });

  test("a user's first connection and last disconnection are reported once for a cluster", async (t) => {
    const { url } = await startRedis(t);
    const nodes = await Promise.all([0, 1].map(() => startSender(t, { redis_url: url })));
    for (const node of nodes) await until(async () => (await fetch(`${node.url}/readyz`)).ok);
    const events = ["tabwire:user_connected", "tabwire:user_disconnected"];
    const receiver = await Receiver.of(t, nodes[0], { events });
    const sockets = await Promise.all(nodes.map((node) => connect(t, node)));
    for (const socket of sockets) await socket.signin({ id: "ada" });
    await receiver.heard(1);
    for (const socket of sockets) socket.close();
    await receiver.heard(2);
    await receiver.drained(nodes[0]);
    assert.deepEqual(
      receiver.events.map(({ type, channel, data }) => [type, channel, data]),
      events.map((type) => [type, null, { user_id: "ada" }]),
    );
  });
});
