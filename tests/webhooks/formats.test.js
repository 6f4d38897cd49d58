// What receivers get, checked by the libraries that they would use.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { PYTHON } from "../../scripts/programs.js";
import { serverSdk } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { Receiver, startSender } from "./receiver.js";

function verifiedByPython({ app }, requests) {
  const script = fileURLToPath(new URL("verify.py", import.meta.url));
  return JSON.parse(execFileSync(PYTHON, [script], { input: JSON.stringify({ ...app, requests }) }));
}

const byName = (a, b) => `${a.name} ${a.channel}`.localeCompare(`${b.name} ${b.channel}`);

describe("webhook formats", { concurrency: true }, () => {
  test("Pusher's Node and Python SDKs accept all seven channel events", async (t) => {
    const bridge = await startSender(t, { app: { client_events: true, subscription_count: true } });
    const receiver = await Receiver.of(t, bridge, { format: "pusher" });
    const socket = await connect(t, bridge, ["cache-prices"]);
    await socket.subscribe("presence-room", { user_id: 7 });
    socket.send("client-typing", { text: "é😀" }, "presence-room");
    await receiver.heard(6);
    socket.send("pusher:unsubscribe", { channel: "presence-room" });

    const channel = "presence-room";
    const typing = { event: "client-typing", data: '{"text":"é😀"}', socket_id: socket.socketId, user_id: "7" };
    assert.deepEqual((await receiver.heard(8)).toSorted(byName), [
      { name: "cache_miss", channel: "cache-prices" },
      { name: "channel_occupied", channel: "cache-prices" },
      { name: "channel_occupied", channel },
      { name: "channel_vacated", channel },
      { name: "client_event", channel, ...typing },
      { name: "member_added", channel, user_id: "7" },
      { name: "member_removed", channel, user_id: "7" },
      { name: "subscription_count", channel: "cache-prices", subscription_count: 1 },
    ]);

    const { requests } = receiver;
    assert.ok(requests.length < 8, "events travel in batches");
    for (const request of requests) {
      const webhook = serverSdk(bridge).webhook({ headers: request.headers, rawBody: request.body });
      assert.ok(webhook.isValid());
      assert.deepEqual(webhook.getEvents(), request.json.events);
      assert.deepEqual(receiver.verify(request), request.json);
      assert.equal(request.json.sequences.length, request.json.events.length);
      assert.ok(request.rawHeaders.includes("X-Pusher-Key"), "the case that Pusher's PHP SDK looks up");
    }
    const forged = { ...requests[0], body: requests[0].body.replace("channel", "chAnnel") };
    assert.deepEqual(verifiedByPython(bridge, [...requests, forged]), [...requests.map(({ json }) => json), null]);
  });

  test("a retried batch keeps its id and is stamped and signed afresh", async (t) => {
    const bridge = await startSender(t, { webhooks: { retry_seconds: [0.1] } });
    const receiver = await Receiver.of(t, bridge, { format: "pusher", answer: 500 });
    await connect(t, bridge, ["orders"]);
    const [first, second] = await receiver.received(2);
    assert.equal(second.headers["webhook-id"], first.headers["webhook-id"]);
    assert.deepEqual(second.json.events, first.json.events);
    assert.ok(second.json.time_ms > first.json.time_ms);
    assert.deepEqual(verifiedByPython(bridge, [second]), [second.json]);
  });

  test("standardwebhooks accepts an envelope under its endpoint's secret and no other", async (t) => {
    const bridge = await startSender(t);
    const receiver = await Receiver.of(t, bridge, { events: ["user.banned"], channels: ["private-users-*"] });
    const other = await Receiver.of(t, bridge);
    await bridge.publish("private-users-7", "user.renamed", {});
    await bridge.publish("private-admins", "user.banned", {});
    await serverSdk(bridge).trigger("private-users-7", "user.banned", { id: 7, reason: "späm" });

    await receiver.drained(bridge);
    const [request, ...rest] = receiver.requests;
    const { created_at, ...payload } = receiver.verify(request);
    assert.deepEqual(payload, {
      id: request.headers["webhook-id"],
      type: "user.banned",
      channel: "private-users-7",
      data: { id: 7, reason: "späm" },
    });
    assert.match(created_at, /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$/);
    assert.ok(Math.abs(Date.parse(created_at) - request.time) < 60_000);
    assert.equal(request.headers["webhook-type"], "user.banned");
    assert.throws(() => receiver.verify(request, other.endpoint.secret));
    await other.drained(bridge);
    assert.deepEqual([...rest, ...other.requests], []);
  });

  test("created_at restores the order when a retry arrives late", async (t) => {
    const bridge = await startSender(t, { webhooks: { retry_seconds: [600] } });
    const receiver = await Receiver.of(t, bridge, { events: ["step"] });
    receiver.answer = ({ json }) => (json.data.n === 0 ? 500 : 200);
    const batch = [0, 1, 2].map((n) => ({ channel: "job", name: "step", data: { n } }));
    await serverSdk(bridge).triggerBatch(batch);
    const { id } = (await receiver.logged(bridge, 3)).find(({ outcome }) => outcome === "retrying");
    receiver.answer = 200;
    await bridge.call("POST", `${receiver.route}/deliveries/${id}/redeliver`);
    await receiver.drained(bridge);

    const accepted = receiver.requests.filter(({ status }) => status === 200).map(({ json }) => json);
    assert.equal(accepted.at(-1).data.n, 0);
    const [a, b, c] = [0, 1, 2].map((n) => accepted.find(({ data }) => data.n === n).created_at);
    assert.ok(a < b && b < c, `${a} ${b} ${c}`);
  });

  test("a return within three seconds is not reported, and a departure is after them", async (t) => {
    const bridge = await startSender(t);
    const receiver = await Receiver.of(t, bridge);
    const socket = await connect(t, bridge, ["stays", "leaves"]);
    await receiver.heard(2);
    const left = Date.now();
    socket.send("pusher:unsubscribe", { channel: "stays" });
    socket.send("pusher:unsubscribe", { channel: "leaves" });
    await socket.subscribe("stays");

    const [, , departure] = await receiver.received(3);
    assert.deepEqual([departure.json.type, departure.json.channel], ["channel_vacated", "leaves"]);
    assert.ok(departure.time - left >= 2990);
    await receiver.drained(bridge);
    assert.equal(receiver.requests.length, 3);
  });
});
