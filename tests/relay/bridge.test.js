// The relay, with a second bridge as its upstream.
import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { startProxy } from "../support/proxy.js";
import { channelAuth, joined, pusherJs, serverSdk } from "../support/pusher.js";
import { startRedis } from "../support/redis.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { certificate, fence, names, payloads, publishEach, range, refused } from "../bridge/helpers.js";
import { readiness } from "../cluster/helpers.js";
import { ADA, BOB, member, sseJoined, sseSignedIn } from "../pusher/helpers.js";
import { startRelay, upstreamOf } from "./helpers.js";

const ROOM = "presence-room";
const CHATTY = { app: { client_events: true } };

async function startPair(t, config = {}) {
  const upstream = await startBridge(t, config);
  return { upstream, relay: await startRelay(t, upstream, config) };
}

const sockets = (upstream, count) =>
  until(async () => (await upstream.stats()).connections.websocket === count, `${count} upstream sockets`);

test("20 viewers share one socket, and hear of a gap after the upstream is killed and restarted", async (t) => {
  const { upstream, relay } = await startPair(t);
  const viewers = await Promise.all(range(20).map((n) => (n % 2 ? listen : connect)(t, relay, ["news"])));
  await upstream.publish("news", "e", "before");
  await Promise.all(viewers.map((viewer) => viewer.next("e")));
  await sockets(upstream, 1);

  await upstream.kill();
  assert.match((await readiness(relay, 503)).text, /upstream/);
  await upstream.start();
  await Promise.all(viewers.map((viewer) => viewer.next("tabwire:gap")));
  await upstream.publish("news", "e", "after");
  await fence(upstream, "news", ...viewers);
  for (const { events } of viewers) assert.deepEqual(names(events.slice(2)), ["e", "tabwire:gap", "e", "fence"]);
  await sockets(upstream, 1);
  await readiness(relay);
});

test("a subscription lingers, so its last viewer resumes with no gap", async (t) => {
  const { upstream, relay } = await startPair(t);
  const first = await listen(t, relay, ["news"]);
  first.close();
  await until(async () => (await relay.stats()).streams === 0);
  await publishEach(upstream, "news", range(3));
  const resumed = await listen(t, relay, ["news"], { cursor: first.cursor });
  await fence(upstream, "news", resumed);
  assert.deepEqual(payloads(resumed.events.slice(2)), ["0", "1", "2", ""]);
});

test("time spent unsubscribed is a gap for whoever resumes across it", async (t) => {
  const upstream = await startBridge(t);
  const relay = await startRelay(t, upstream, { history: { seconds: 1 } });
  const first = await listen(t, relay, ["news"]);
  first.close();
  await until(async () => !(await upstream.call("GET", "channels/news")).occupied, "the relay to unsubscribe");
  const resumed = await listen(t, relay, ["news"], { cursor: first.cursor });
  assert.deepEqual((await resumed.next("tabwire:gap")).json, { channels: ["news"] });
});

test("a private channel that is open upstream still needs each viewer's own signature", async (t) => {
  const { upstream, relay } = await startPair(t);
  const allowed = await sseJoined(t, relay, "private-a");
  const other = await listen(t, relay, ["news"]);
  await refused(other.post("subscribe", channelAuth(relay.app, allowed.socketId, "private-a")), 403, "forbidden");
  await fence(upstream, "private-a", allowed);
  await fence(upstream, "news", other);
  assert.equal(other.named("fence").length, 1);
});

test("a publish goes through the upstream, gets its answer, and still excludes its sender", async (t) => {
  const { upstream, relay } = await startPair(t);
  const [sender, viewer] = [await listen(t, relay, ["news"]), await listen(t, relay, ["news"])];
  const direct = await connect(t, upstream, ["news"]);
  const params = { socket_id: sender.socketId, info: "subscription_count" };
  const answer = await (await serverSdk(relay).trigger("news", "e", "x", params)).json();
  assert.deepEqual(answer, { channels: { news: { subscription_count: 2 } } });
  await fence(relay, "news", sender, viewer, direct);
  assert.deepEqual(
    [sender, viewer, direct].map((inbox) => inbox.named("e").length),
    [0, 1, 1],
  );
  assert.equal((await relay.call("GET", "channels/news?info=subscription_count")).subscription_count, 2);

  await upstream.stop();
  await refused(relay.api("POST", "events", { channel: "news", name: "e", data: "" }), 502, "bad_gateway");
});

test("presence takes a socket per user, and both sides see one roster", async (t) => {
  const { upstream, relay } = await startPair(t);
  const cy = await joined(await pusherJs(t, upstream, { user: { id: "cy", user_info: { name: "Cy" } } }), ROOM);
  const adas = [await sseJoined(t, relay, ROOM, ADA), await sseJoined(t, relay, ROOM, ADA)];
  assert.deepEqual(adas[0].roster.members, { cy: { name: "Cy" }, ada: ADA.user_info });
  assert.deepEqual((await cy.next("pusher:member_added")).data, { id: "ada", info: ADA.user_info });
  const bob = await sseJoined(t, relay, ROOM, BOB);
  await sockets(upstream, 4);

  adas.forEach((tab) => tab.close());
  assert.equal((await cy.next("pusher:member_removed")).data.id, "ada");
  assert.equal((await bob.next("pusher:member_removed")).json.id, "ada");
  await sockets(upstream, 3);
});

test("a presence channel's events come once each while the users whose sockets carry them leave", async (t) => {
  const { upstream, relay } = await startPair(t);
  const viewers = [];
  for (const n of range(4)) viewers.push(await sseJoined(t, relay, ROOM, { id: `user-${n}` }));
  await until(async () => (await upstream.call("GET", `channels/${ROOM}/users`)).users.length === 4);
  const last = viewers.pop();
  for (const n of range(90)) {
    await upstream.publish(ROOM, "e", String(n));
    if (n % 30 === 10) viewers.shift().close();
  }
  await fence(upstream, ROOM, last);
  assert.deepEqual(payloads(last.named("e")), range(90).map(String));
  assert.deepEqual(last.named("tabwire:gap"), []);
});

test("after an outage the new roster is compared with the old", async (t) => {
  const upstream = await startBridge(t);
  const proxy = await startProxy(t, upstream.url);
  const relay = await startRelay(t, proxy);
  const [stays, leaves, comes] = await Promise.all(range(3).map(() => connect(t, upstream)));
  await stays.subscribe(ROOM, { user_id: "stays" });
  await leaves.subscribe(ROOM, { user_id: "leaves" });
  const ada = await sseJoined(t, relay, ROOM, ADA);

  proxy.refusing = true;
  proxy.cut();
  leaves.close();
  await comes.subscribe(ROOM, { user_id: "comes" });
  proxy.refusing = false;
  await ada.next("tabwire:gap");
  await Promise.all([ada.next("pusher:member_removed"), ada.next("pusher:member_added")]);
  await fence(upstream, ROOM, ada);
  const changes = ada.events.filter(({ event }) => event.includes("member")).map(({ event, json }) => [event, json.id]);
  assert.deepEqual(changes.toSorted(), [
    ["pusher:member_added", "comes"],
    ["pusher:member_removed", "leaves"],
  ]);
});

test("client events cross in both directions, once, with their sender", async (t) => {
  const { upstream, relay } = await startPair(t, CHATTY);
  const cy = await connect(t, upstream);
  await cy.subscribe(ROOM, member({ id: "cy" }));
  const [ada, bob] = [await sseJoined(t, relay, ROOM, ADA), await sseJoined(t, relay, ROOM, BOB)];
  await cy.take(2, "pusher_internal:member_added");
  await fence(upstream, ROOM, bob);

  await bob.post("publish", { channel: ROOM, event: "client-up", data: { n: 1 } });
  const up = await cy.next("client-up");
  assert.deepEqual([up.user_id, up.json], ["bob", { n: 1 }]);
  cy.send("client-down", { n: 2 }, ROOM);
  await Promise.all([ada.next("client-down"), bob.next("client-down")]);
  await fence(upstream, ROOM, ada, bob);
  const heard = (viewer) => names(viewer.events).filter((name) => name.startsWith("client-"));
  assert.deepEqual([heard(ada), heard(bob)], [["client-up", "client-down"], ["client-down"]]);
});

test("a cached event reaches the first viewer and a late one", async (t) => {
  const { upstream, relay } = await startPair(t);
  await upstream.publish("cache-price", "e", "42");
  for (const _ of range(2)) assert.equal((await (await listen(t, relay, ["cache-price"])).next()).data, "42");
  assert.equal((await (await listen(t, relay, ["cache-empty"])).next()).event, "pusher:cache_miss");
});

test("a signed-in viewer gets the events that the upstream has for that user", async (t) => {
  const { upstream, relay } = await startPair(t);
  const ada = await sseSignedIn(t, relay, ADA);
  await serverSdk(upstream).sendToUser("ada", "e", "yours");
  assert.equal((await ada.next("e")).data, "yours");
  assert.deepEqual(ada.named("tabwire:gap"), []);
});

test("a wrong key shows in the log and in /readyz", async (t) => {
  const upstream = await startBridge(t);
  const relay = await startBridge(t, { app: { key: "wrong-key", upstream: upstreamOf(upstream) } });
  await until(async () => /wrong-key.*4001/.test((await readiness(relay, 503)).text), "/readyz to name the key");
  await until(() => /upstream is failing.*4001/.test(relay.logs));
});

test("a secret that is rotated by a reload signs the next subscription and the next publish", async (t) => {
  const { upstream, relay } = await startPair(t);
  const viewer = await sseJoined(t, relay, "private-before");
  const secret = "a-new-secret-0123456789abcdef";
  await upstream.reload({ app: { secret } });
  await relay.reload({ app: { secret, upstream: upstreamOf(upstream) } });
  await fence(relay, "private-after", await sseJoined(t, relay, "private-after"));
  await fence(relay, "private-before", viewer);
  assert.deepEqual(viewer.named("tabwire:gap"), []);
});

test("an app that stops being a relay closes its upstream sockets", async (t) => {
  const { upstream, relay } = await startPair(t);
  await listen(t, relay, ["news"]);
  await sockets(upstream, 1);
  await relay.reload({ app: {} });
  await sockets(upstream, 0);
});

test("wss and https work, and an untrusted certificate is refused", async (t) => {
  const { cert, key, caFile } = await certificate(t);
  const upstream = await startBridge(t, { tls: { cert, key } });
  const relay = await startRelay(t, upstream, {}, { env: { SSL_CERT_FILE: caFile } });
  await fence(relay, "news", await listen(t, relay, ["news"]));

  const wary = await startBridge(t, { app: { upstream: upstreamOf(upstream) } });
  await until(async () => /certificate/.test((await readiness(wary, 503)).text), "/readyz to name the certificate");
});

test("in a cluster one node holds the socket, and another takes over when it dies", async (t) => {
  const [upstream, { url: redis_url }] = [await startBridge(t), await startRedis(t)];
  const owner = await startRelay(t, upstream, { redis_url });
  await sockets(upstream, 1);
  const other = await startRelay(t, upstream, { redis_url });
  const viewer = await listen(t, other, ["news"]);
  await fence(other, "news", viewer);
  assert.equal((await upstream.stats()).connections.websocket, 1);

  await owner.kill();
  await viewer.next("tabwire:gap");
  await fence(other, "news", viewer);
  assert.deepEqual(names(viewer.events.slice(2)), ["fence", "tabwire:gap", "fence"]);
  await sockets(upstream, 1);
});
