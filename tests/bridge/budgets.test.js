// No one connection can use up what an app's other clients need.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import { text } from "node:stream/consumers";
import test from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { openLink } from "../support/link.js";
import { channelAuth } from "../support/pusher.js";
import { defer, listen as serve } from "../support/scope.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { METRICS_TOKEN, fence, metric, publishEach, range, refused as isRefused } from "./helpers.js";

const ownChannels = (streams, each, prefix) => range(streams).map((s) => range(each).map((c) => `${prefix}${s}-${c}`));

/** A bridge whose auth endpoint answers nothing until `release`. */
async function withSlowEndpoint(t, limits) {
  const endpoint = { open: 0, most: 0 };
  const released = new Promise((resolve) => (endpoint.release = resolve));
  const server = http.createServer(async (request, response) => {
    endpoint.most = Math.max(endpoint.most, ++endpoint.open);
    const form = new URLSearchParams(await text(request));
    await released;
    endpoint.open -= 1;
    response.end(JSON.stringify(channelAuth(APP, form.get("socket_id"), form.get("channel_name"))));
  });
  const bridge = await startBridge(t, { app: { auth_endpoint: await serve(t, server) }, limits });
  return { bridge, endpoint };
}

test("a link carries 1,000 streams that have five channels of their own each", async (t) => {
  const bridge = await startBridge(t);
  const link = await openLink(t, bridge);
  for (const prefix of ["a", "b"]) assert.deepEqual((await link.attach(ownChannels(500, 5, prefix))).refused, []);
  await bridge.publish("b499-4", "e");
  assert.deepEqual((await link.next("e")).to, [1000]);
});

test("publishes go on while an app's many channels are being listed", async (t) => {
  const bridge = await startBridge(t, {}, { env: { TOKIO_WORKER_THREADS: "1" } });
  await (await openLink(t, bridge)).attach(ownChannels(100, 100, "c"));
  await until(async () => {
    let isListed = false;
    const list = bridge.api("GET", "channels?info=subscription_count").finally(() => (isListed = true));
    await publishEach(bridge, "news", range(5));
    const wentOn = !isListed;
    assert.equal(Object.keys((await (await list).json()).channels).length, 10_000);
    return wentOn;
  }, "five publishes in the time of one list");
});

test("a link gets a tenth of limits.channels, and others get the rest", async (t) => {
  const bridge = await startBridge(t, { limits: { channels: 5000 } });
  const link = await openLink(t, bridge);
  const { refused } = await link.attach(ownChannels(60, 100, "c"));
  assert.equal(refused.length, 55);
  assert.match(refused[0].body, /its share of limits\.channels, 500\nretry: /);
  assert.equal((await bridge.stats()).channels, 500);
  await fence(bridge, "other", await listen(t, bridge, ["other"]));
});

/** One HTTP/2 connection. `open` gives the first chunk of a stream of these channels, and leaves the stream open. */
function connectHttp2(t, bridge, options) {
  const session = http2.connect(bridge.url, options);
  defer(t, () => session.destroy());
  const request = (channels) => session.request({ ":path": bridge.ssePath(...channels) }).on("error", () => {});
  const open = async (channels) => {
    const stream = request(channels);
    return { stream, text: String((await once(stream, "data"))[0]) };
  };
  return { request, open };
}

test("the streams of one HTTP/2 connection share a tenth of limits.channels", async (t) => {
  const bridge = await startBridge(t, { limits: { channels: 5000 } });
  const { open } = connectHttp2(t, bridge);
  const answers = await Promise.all(ownChannels(60, 100, "c").map(open));
  const isRefusal = ({ text }) => /its share of limits\.channels, 500\nretry: /.test(text);
  assert.equal(answers.filter(isRefusal).length, 55);
  assert.equal((await bridge.stats()).channels, 500);
  await fence(bridge, "other", await listen(t, bridge, ["other"]));

  const admitted = answers.findIndex((answer) => !isRefusal(answer));
  const again = await open(ownChannels(60, 100, "c")[admitted]);
  assert.match(again.text, /connection_established/, "channels that it is on already cost nothing more");
  for (const { stream } of [...answers, again]) stream.close();
  await until(async () => (await bridge.stats()).streams === 1);
  assert.match((await open(["fresh"])).text, /connection_established/);
});

test("one HTTP/2 connection has as many streams and subscriptions as one link", async (t) => {
  const bridge = await startBridge(t, { limits: { streams_per_link: 3, subscriptions_per_connection: 4 } });
  const { open } = connectHttp2(t, bridge);
  for (const _ of range(2)) await open(["a", "b"]);
  assert.match((await open(["a"])).text, /limits\.subscriptions_per_connection, 4/);
  assert.match((await open([])).text, /connection_established/);
  assert.match((await open([])).text, /limits\.streams_per_link, 3/);
  assert.match((await connectHttp2(t, bridge).open(["a"])).text, /connection_established/);
});

test("the unread streams of one HTTP/2 connection hold limits.backlog_bytes together", async (t) => {
  const bridge = await startBridge(t, { metrics_token: METRICS_TOKEN, limits: { backlog_bytes: 1_000_000 } });
  const { request } = connectHttp2(t, bridge, { settings: { initialWindowSize: 1000 } });
  for (const _ of range(10)) request(["a"]).pause();
  await until(async () => (await bridge.stats()).streams === 10);
  for (const _ of range(40)) await bridge.publish("a", "e", "x".repeat(10_000));
  await until(async () => (await bridge.stats()).streams <= 3, "all but a megabyte's worth of them to be closed");
  assert.ok((await metric(bridge, "tabwire_slow_readers_total")) >= 7);
});

test("past limits.subscriptions_per_connection an attach is refused, until others have left", async (t) => {
  const bridge = await startBridge(t, { limits: { subscriptions_per_connection: 20 } });
  const link = await openLink(t, bridge);
  const { streams, refused } = await link.attach(range(11).map(() => ["a", "b"]));
  assert.equal(refused.length, 1);
  assert.match(refused[0].body, /limits\.subscriptions_per_connection, 20/);
  await link.post({ detach: streams });
  assert.deepEqual((await link.attach([["a", "b"]])).refused, []);
});

test("a link that joins and leaves new channels is slowed, since each causes two webhooks", async (t) => {
  const bridge = await startBridge(t, { limits: { channels: 1000, posts_per_second: 5 } });
  const link = await openLink(t, bridge);
  const { streams } = await link.attach(ownChannels(1, 100, "first"));
  await link.post({ detach: streams });
  const { refused } = await link.attach(ownChannels(1, 100, "second"));
  assert.match(refused[0].body, /5 joins of empty or presence channels/);
});

test("a link has 32 requests at the auth endpoint at most, and holds up neither its public streams nor others", async (t) => {
  const { bridge, endpoint } = await withSlowEndpoint(t);
  const link = await openLink(t, bridge);
  const posts = [
    link.attach([...ownChannels(20, 4, "private-a"), ["news"]]),
    link.attach(ownChannels(20, 4, "private-b")),
  ];
  assert.deepEqual((await link.next("pusher:connection_established")).to, [21]);
  await until(() => endpoint.open === 32);
  const other = listen(t, bridge, ["private-other"]);
  await until(() => endpoint.open === 33);
  endpoint.release();
  for (const { refused } of await Promise.all(posts)) assert.deepEqual(refused, []);
  await fence(bridge, "private-other", await other);
  assert.equal(endpoint.most, 33);
});

test("a stream that is detached while it is being authorised keeps its place until that is over", async (t) => {
  const { bridge, endpoint } = await withSlowEndpoint(t, { streams_per_link: 1 });
  const link = await openLink(t, bridge);
  const waiting = link.attach([["private-a"]]);
  await until(() => endpoint.open === 1);
  await link.post({ detach: [1] });
  assert.match((await link.attach([["news"]])).refused[0].body, /limits\.streams_per_link/);
  endpoint.release();
  await waiting;
  assert.deepEqual((await link.attach([["news"]])).refused, []);
  assert.deepEqual((await link.next("pusher:connection_established")).to, [3]);
});

test("the POSTs that wait for one connection hold limits.backlog_bytes at most", async (t) => {
  const { bridge, endpoint } = await withSlowEndpoint(t, { backlog_bytes: 100_000 });
  const stream = await listen(t, bridge);
  const subscribe = (channel) => stream.post("subscribe", { channel, padding: "x".repeat(60_000) });
  const waiting = [subscribe("private-a"), subscribe("private-b")];
  await until(() => endpoint.open === 2);
  assert.match(await isRefused(subscribe("private-c"), 429, "rate_limited"), /in POSTs under way/);
  endpoint.release();
  await Promise.all(waiting);
  assert.equal((await subscribe("private-c")).status, 200);
});

test("an app has limits.auth_requests at the auth endpoint at most", async (t) => {
  const { bridge, endpoint } = await withSlowEndpoint(t, { auth_requests: 3 });
  const streams = range(20).map((n) => listen(t, bridge, [`private-${n}`]));
  await until(() => endpoint.open === 3);
  await fence(bridge, "news", await listen(t, bridge, ["news"]));
  endpoint.release();
  await Promise.all(streams);
  assert.equal(endpoint.most, 3);
});
