import assert from "node:assert/strict";
import test from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { connect, openSocket } from "../support/socket.js";
import { listen, openStream, streamUrl } from "../support/sse.js";
import { sleep, until } from "../support/wait.js";
import { askedToRetry, fence, OTHER_APP, range, rawRequest, refused, restartUnder } from "./helpers.js";

const channels = (count) => range(count).map((n) => `c${n}`);

/** Asserts that a WebSocket's subscribe is refused by name and that the socket stays open. */
async function subscribeRefused(socket, channel) {
  socket.send("pusher:subscribe", { channel });
  assert.equal((await socket.next("pusher:subscription_error")).channel, channel);
  await socket.ping();
}

for (const [limit, code] of [
  ["connections", 4100],
  ["app_connections", 4004],
]) {
  test(`past limits.${limit}, streams are asked to retry and sockets get ${code}, until one leaves`, async (t) => {
    const bridge = await startBridge(t, { limits: { [limit]: 4 }, apps: [APP, OTHER_APP] });
    const held = [await listen(t, bridge, ["a"]), await connect(t, bridge, ["a"])];
    held.push(await listen(t, bridge, ["a"]), await connect(t, bridge, ["a"]));
    await askedToRetry(await openStream(t, streamUrl(bridge, ["a"])));
    assert.equal(await (await openSocket(t, bridge)).closed(), code);
    if (limit === "app_connections") await listen(t, bridge, ["a"], { key: OTHER_APP.key });
    await fence(bridge, "a", ...held);
    for (const client of held.slice(0, 2)) client.close();
    await until(() => listen(t, bridge, ["a"]));
    await until(() => connect(t, bridge, ["a"]));
  });
}

test("an app cannot fill the node with links that carry nothing", async (t) => {
  const bridge = await startBridge(t, { limits: { app_connections: 1 } });
  const headers = { accept: "text/event-stream, application/vnd.tabwire.link;v=1" };
  assert.equal((await openStream(t, streamUrl(bridge), { headers })).headers["tabwire-link"], "1");
  await askedToRetry(await openStream(t, streamUrl(bridge), { headers }));
});

test("a stream or socket holds at most 100 channels", async (t) => {
  const bridge = await startBridge(t);
  assert.match(await refused(openStream(t, streamUrl(bridge, channels(101))), 400, "bad_request"), /100/);
  const stream = await listen(t, bridge, channels(100));
  assert.match(await refused(stream.post("subscribe", { channel: "extra" }), 400, "bad_request"), /100/);
  assert.equal((await stream.post("subscribe", { channel: "c0" })).status, 200);
  await stream.post("unsubscribe", { channel: "c0" });
  assert.equal((await stream.post("subscribe", { channel: "extra" })).status, 200);
  await subscribeRefused(await connect(t, bridge, channels(100)), "extra");
});

test("past limits.channels, an app's new channels are refused until one is vacated", async (t) => {
  const bridge = await startBridge(t, { limits: { channels: 3 } });
  const first = await listen(t, bridge, channels(3));
  const second = await listen(t, bridge, ["c0"]);
  await askedToRetry(await openStream(t, streamUrl(bridge, ["extra"])));
  assert.match(await refused(second.post("subscribe", { channel: "extra" }), 429, "rate_limited"), /channels/);
  await subscribeRefused(await connect(t, bridge, ["c0"]), "extra");
  first.close();
  await until(async () => (await second.post("subscribe", { channel: "extra" })).status === 200);
});

test("past limits.streams_per_link, an attach is refused and the others stand", async (t) => {
  const bridge = await startBridge(t, { limits: { streams_per_link: 2 } });
  const accept = "text/event-stream, application/vnd.tabwire.link;v=1";
  const link = await openStream(t, streamUrl(bridge), { headers: { accept } });
  const [, secret] = await link.until(() => /^link: 1 (\S+)\n/.exec(link.text));
  const attach = (streams) => streams.map((stream) => ({ stream, query: "channel=a" }));
  const { body } = await link.post("link", { token: undefined, secret, attach: attach([1, 2, 3]) });
  assert.equal(body.refused.length, 1);
  assert.equal((await bridge.stats()).streams, 2);
  const tooMany = await link.post("link", { token: undefined, secret, attach: attach(range(501, 4)) });
  assert.match(await refused(tooMany, 413, "too_large"), /500/);
});

test("an event's data is at most 10240 bytes, not characters", async (t) => {
  const bridge = await startBridge(t, { app: { client_events: true } });
  const socket = await connect(t, bridge, ["private-a"]);
  const large = { channel: "private-a", name: "large", data: `${"é".repeat(5120)}x` };
  assert.match(await refused(bridge.api("POST", "events", large), 413, "too_large"), /10240/);
  await refused(bridge.api("POST", "batch_events", { batch: [{ ...large, data: "" }, large] }), 413, "too_large");
  await bridge.publish("private-a", "fits", "é".repeat(5120));
  assert.equal((await socket.next()).event, "fits");
  socket.send("client-large", large.data, "private-a");
  assert.match((await socket.next("pusher:error")).json.message, /10240/);
});

test("a long URL gets 414", async (t) => {
  const bridge = await startBridge(t);
  const padded = (bytes) => openStream(t, streamUrl(bridge, ["a"], { query: { pad: "x".repeat(bytes) } }));
  assert.equal((await padded(16_000)).status, 200);
  assert.match(await refused(padded(16_400), 414, "uri_too_long"), /16384/);
});

test("a large body gets 413 before it is all sent, with or without a length", async (t) => {
  const bridge = await startBridge(t, { limits: { body_bytes: 20_000, request_seconds: 600 } });
  for (const path of [`/apps/${APP.id}/events`, `/app/${APP.key}/subscribe`, `/app/${APP.key}/link`]) {
    const head = `POST ${path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ${APP.api_token}\r\n`;
    for (const framing of ["Content-Length: 1000000000\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\nffffff\r\n"]) {
      const reply = rawRequest(t, bridge, head + framing + " ".repeat(20_001));
      await reply.until(() => reply.text.includes("}"));
      assert.match(reply.text, /^HTTP\/1.1 413 .*"too_large".*20000/s);
    }
  }
});

test("a large frame closes its socket alone", async (t) => {
  const bridge = await startBridge(t);
  const [socket, other] = [await connect(t, bridge), await connect(t, bridge, ["a"])];
  socket.send("pusher:ping", "x".repeat(65_000));
  await socket.next("pusher:pong");
  socket.send("pusher:ping", "x".repeat(66_000));
  assert.equal(await socket.closed(), 1009);
  await fence(bridge, "a", other);
});

test("JSON nested too deep is refused wherever it is parsed", async (t) => {
  const bridge = await startBridge(t, { app: { client_events: true } });
  const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);
  const publish = (depth) =>
    fetch(`${bridge.url}/apps/${APP.id}/events`, {
      method: "POST",
      headers: { authorization: `Bearer ${APP.api_token}` },
      body: `{"channel":"a","name":"e","data":${nested(depth)}}`,
    });
  assert.equal((await publish(100)).status, 200);
  await refused(publish(200), 400, "bad_request");
  await refused(publish(5000), 400, "bad_request");
  const socket = await connect(t, bridge, ["private-a"]);
  socket.ws.send(`{"event":"client-e","channel":"private-a","data":${nested(5000)}}`);
  await socket.next("pusher:error");
  await socket.ping();
});

test("POSTs are limited per token, and the allowance comes back", async (t) => {
  const bridge = await startBridge(t, { limits: { posts_per_second: 2 } });
  const [greedy, other] = [await listen(t, bridge), await listen(t, bridge)];
  const post = (stream) => stream.post("subscribe", { channel: "a" });
  const answers = await Promise.all(range(30).map(() => post(greedy)));
  assert.ok(answers.filter(({ status }) => status === 200).length >= 2);
  await refused(answers.find(({ status }) => status !== 200) ?? answers[0], 429, "rate_limited");
  assert.equal((await post(other)).status, 200);
  await until(async () => (await post(greedy)).status === 200, "a POST to be allowed", { interval: 500 });
});

test("a request that is sent too slowly is dropped, and streams outlive that limit", async (t) => {
  const bridge = await startBridge(t, { limits: { request_seconds: 1 } });
  const clients = [await listen(t, bridge, ["a"]), await connect(t, bridge, ["a"])];
  const silent = rawRequest(t, bridge, "");
  const head = rawRequest(t, bridge, "GET /healthz HTTP/1.1\r\nX-Slow: ");
  const body = rawRequest(
    t,
    bridge,
    `POST /app/${APP.key}/subscribe HTTP/1.1\r\nHost: x\r\nContent-Length: 999\r\n\r\n`,
  );
  const drip = setInterval(() => [head, body].forEach(({ socket, text }) => text || socket.write(" ")), 300);
  t.after(() => clearInterval(drip));
  await Promise.all([silent.end(), head.end(), body.end()]);
  assert.match(body.text, /^HTTP\/1.1 408 .*"timeout"/s);
  await fence(bridge, "a", ...clients);
});

test("running out of file descriptors stops neither open streams nor the bridge", async (t) => {
  const bridge = await startBridge(t);
  const child = await restartUnder(t, bridge, "-n 64");
  const socket = await connect(t, bridge, ["a"]);
  const crowd = range(100).map(() => rawRequest(t, bridge, `GET ${bridge.ssePath("a")} HTTP/1.1\r\nHost: x\r\n\r\n`));
  await until(() => child.lines.some((line) => /too many open files/i.test(line)), "the cause in the log");
  await socket.ping();
  await sleep(500);
  assert.ok(child.lines.length < 200, "the log is not flooded");
  for (const reply of crowd) reply.socket.destroy();
  const newcomer = await until(() => listen(t, bridge, ["a"]), "the bridge to see that the crowd has gone");
  await fence(bridge, "a", socket, newcomer);
});
