// Stopping, restarting and upgrading a node under traffic.
import assert from "node:assert/strict";
import { once } from "node:events";
import { appendFile } from "node:fs/promises";
import http from "node:http";
import test from "node:test";
import WebSocket, { WebSocketServer } from "ws";
import { program } from "../../scripts/programs.js";
import { payloads, range, rawRequest } from "../bridge/helpers.js";
import { call, openLink } from "../proxy/link-client.js";
import { startBridge, startTabwireProxy } from "../support/bridge.js";
import { Child } from "../support/process.js";
import { startRedis } from "../support/redis.js";
import { freePort, listen as listenOnLoopback } from "../support/scope.js";
import { listen } from "../support/sse.js";
import { sleep, until } from "../support/wait.js";
import { keepSending, OUTLIVED, startApp } from "./helpers.js";

/** Does what systemd does for a socket unit: holds the socket, and starts the service again whenever it has ended. */
const ACTIVATOR = `
import os, socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=1024)
os.dup2(listener.fileno(), 3)
os.set_inheritable(3, True)
while True:
    if os.fork() == 0:
        os.execve(sys.argv[2], sys.argv[2:], {**os.environ, "LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())})
    os.wait()
`;

const logged = (node, word) => node.lines.filter((line) => line.includes(`: ${word}`));
const latestPid = (node) => Number(/pid=(\d+)/.exec(logged(node, "started").at(-1))[1]);
const awaitLog = (node, word, count) =>
  until(
    () => logged(node, word).length >= count,
    () => `"${word}" ${count} times in:\n${node.logs}`,
  );

/** Opens a download that the app leaves unfinished. The function that it gives finishes it, and checks every byte. */
async function startDownload(node, app, name) {
  // A stopping node closes a connection that has gone idle. A browser that meets that asks again, and Node does not.
  const response = await fetch(`${node.url}/events/${name}`, { headers: { connection: "close" } });
  const half = name.padEnd(200_000, ".");
  app.streams[name].write(half);
  return async () => {
    app.streams[name].end(half);
    assert.ok((await response.text()) === `: open\n\n${half}${half}`, `${name} is whole`);
  };
}

/** Runs wrk. The function that it gives stops it, and checks that no request failed. */
async function startLoad(t, node, app) {
  const wrk = new Child(t, program("wrk"), ["-t1", "-c8", "-d1h", "--timeout", "60s", `${node.url}/load`]);
  await until(() => app.requests.length > 50);
  return async () => {
    await wrk.stop("SIGINT");
    const report = wrk.lines.join("\n");
    assert.match(report, /\d+ requests in/);
    assert.doesNotMatch(report, /Socket errors|Non-2xx/);
  };
}

async function moreRequests(app) {
  app.requests.length = 0;
  await until(() => app.requests.length > 50, "more requests");
}

test("ten upgrades under load fail no request, and new requests do not wait for the old downloads", async (t) => {
  const app = await startApp(t);
  const node = await startTabwireProxy(t, app.url, { prefix: OUTLIVED });
  await awaitLog(node, "started", 1);
  const stopLoad = await startLoad(t, node, app);
  for (const round of range(10, 1)) {
    const downloads = await Promise.all(range(3).map((n) => startDownload(node, app, `file${round}_${n}`)));
    process.kill(latestPid(node), "SIGUSR2");
    await awaitLog(node, "started", round + 1);
    await awaitLog(node, "stopping", round);
    await moreRequests(app);
    for (const finish of downloads) await finish();
  }
  await awaitLog(node, "stopped", 10);
  await stopLoad();
});

test("a late answer keeps its cookie and its redirect, through two upgrades in a row", async (t) => {
  const late = [];
  const app = http.createServer((_, response) => late.push(response));
  const node = await startTabwireProxy(t, await listenOnLoopback(t, app), { prefix: OUTLIVED });
  await awaitLog(node, "started", 1);
  const link = await openLink(t, node.url);
  const streams = [await link.open("/sign-in", { method: "POST" }), await link.open("/pay", { method: "POST" })];
  for (const round of [1, 2]) {
    process.kill(latestPid(node), "SIGUSR2");
    await awaitLog(node, "started", round + 1);
    await awaitLog(node, "stopping", round);
  }

  late[0].writeHead(200, { "set-cookie": "session=ann; Path=/" }).end("welcome");
  late[1].writeHead(303, { location: "/receipt" }).end();
  await until(() => streams.every(({ ending }) => ending === "ready"));
  const collect = ({ ticket }) =>
    call(node.url, { call: "collect", node: ticket.node, ticket: ticket.id, whole: true });
  const signedIn = await collect(streams[0]);
  assert.deepEqual([signedIn.headers["set-cookie"], String(signedIn.body)], [["session=ann; Path=/"], "welcome"]);
  assert.equal((await collect(streams[1])).headers.location, "/receipt");

  await awaitLog(node, "stopped", 2);
  assert.equal((await collect(streams[0])).headers["tabwire-answer"], "elsewhere");
});

test("ten restarts under load fail no request, where something else holds the socket", async (t) => {
  const [app, port] = [await startApp(t), await freePort()];
  const node = await startTabwireProxy(t, app.url, { prefix: [program("python3"), "-c", ACTIVATOR, String(port)] });
  assert.equal(node.port, port, "the socket that it is given takes the place of --listen");
  await awaitLog(node, "started", 1);
  const stopLoad = await startLoad(t, node, app);
  for (const round of range(10, 1)) {
    const downloads = await Promise.all(range(3).map((n) => startDownload(node, app, `file${round}_${n}`)));
    process.kill(latestPid(node), "SIGTERM");
    await awaitLog(node, "stopping", round);
    for (const finish of downloads) await finish();
    await awaitLog(node, "started", round + 1);
    await moreRequests(app);
  }
  await stopLoad();
});

test("an upgrade hands over the data folder while a download goes on, and fails no publish", async (t) => {
  const app = await startApp(t);
  const node = await startBridge(t, { proxy: { targets: [{ url: app.url }] } }, { prefix: OUTLIVED });
  await awaitLog(node, "started", 1);
  const before = await listen(t, node, ["a"]);
  const finish = await startDownload(node, app, "file");
  const publishes = keepSending(t, (n) => node.publish("a", "e", String(n)));
  await publishes.more(10);
  process.kill(latestPid(node), "SIGUSR2");
  await awaitLog(node, "started", 2);
  await publishes.more(10);
  const count = await publishes.stop();
  await finish();

  await before.end();
  const after = await listen(t, node, ["a"], { cursor: before.cursor });
  const events = [...before.named("e"), ...(await after.take(count - before.named("e").length, "e"))];
  assert.deepEqual(payloads(events).map(Number), range(count, 1));
});

test("an upgrade of a cluster's node fails no publish", async (t) => {
  const node = await startBridge(t, { redis_url: (await startRedis(t)).url }, { prefix: OUTLIVED });
  await awaitLog(node, "started", 1);
  const publishes = keepSending(t, (n) => node.publish("a", "e", String(n)));
  await publishes.more(10);
  process.kill(latestPid(node), "SIGUSR2");
  await awaitLog(node, "stopped", 1);
  await publishes.more(10);
  const count = await publishes.stop();
  assert.equal((await node.stats()).events, count);
});

test("an upgrade that cannot start leaves the node as it was", async (t) => {
  const node = await startBridge(t);
  const stream = await listen(t, node, ["a"]);
  await appendFile(node.configFile, "typo = 1\n");
  for (const attempt of [1, 2]) {
    node.signal("SIGUSR2");
    await awaitLog(node, "the upgrade failed", attempt);
  }
  assert.match(node.logs, /unknown field `typo`/);
  await node.publish("a", "e");
  await stream.next("e");
});

test("by default an answer and a WebSocket outlast SIGTERM by seconds, and the node stops when they end", async (t) => {
  const app = await startApp(t);
  new WebSocketServer({ server: app.server }).on("connection", (peer) => peer.on("message", (data) => peer.send(data)));
  const node = await startTabwireProxy(t, app.url);
  const finish = await startDownload(node, app, "file");
  const socket = new WebSocket(node.url.replace("http", "ws"));
  t.after(() => socket.terminate());
  await once(socket, "open");

  const stopped = node.stop();
  await sleep(3000);
  await finish();
  await sleep(1000);
  assert.equal(socket.readyState, WebSocket.OPEN);
  socket.send("still here");
  assert.equal(String((await once(socket, "message"))[0]), "still here");
  socket.close();
  assert.equal((await stopped).code, 0);
  assert.doesNotMatch(node.logs, /the drain is over/);
});

test("idle connections do not hold up a stop", async (t) => {
  const node = await startBridge(t, { drain_seconds: 3600, limits: { request_seconds: 3600 } });
  rawRequest(t, node, "");
  rawRequest(t, node, "GET /hea");
  const used = rawRequest(t, node, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n");
  await used.until(() => used.text.endsWith("ok\n"));
  assert.equal((await node.stop()).code, 0);
});

test("an answer that never ends is cut by drain_seconds, or sooner by Ctrl-C", async (t) => {
  const app = await startApp(t);
  for (const [signal, seconds] of Object.entries({ SIGTERM: "1", SIGINT: "3600" })) {
    const node = await startTabwireProxy(t, app.url, { env: { TABWIRE_DRAIN_SECONDS: seconds } });
    const response = await fetch(`${node.url}/events/${signal}`);
    node.signal(signal);
    await assert.rejects(response.text());
    await awaitLog(node, "the drain is over", 1);
  }
});
