// What reaches the app, and what comes back.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readdir, readFile } from "node:fs/promises";
import http from "node:http";
import https from "node:https";
import { test } from "node:test";
import WebSocket, { WebSocketServer } from "ws";
import { certificate } from "../bridge/helpers.js";
import { ask } from "../support/http.js";
import { listen } from "../support/scope.js";
import { until } from "../support/wait.js";
import { runProxy, sendRaw, serveProxy, startApp, startRawApp } from "./setup.js";

const OK = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

test("the app gets the visitor's request and Host, with X-Forwarded-* and no hop-by-hop header", async (t) => {
  const cookies = ["a=1", "b=2"];
  const answer = { "set-cookie": cookies, connection: "x-private", "x-private": "1" };
  const app = await startApp(t, (request, response) => request.pipe(response.writeHead(418, "Tea", answer)));
  const proxy = await runProxy(t, app.url);
  const headers = { host: "shop.test", connection: "x-hop", "x-hop": "1", "keep-alive": "5" };
  const response = await ask(`${proxy.url}/echo/a%2Fb//c?q=%20&q=|`, { method: "PATCH", headers, body: "text" });

  assert.deepEqual([response.statusCode, response.statusMessage, String(response.body)], [418, "Tea", "text"]);
  assert.deepEqual([response.headers["set-cookie"], response.headers["x-private"]], [cookies, undefined]);
  const [request] = app.requests;
  assert.deepEqual([request.method, request.url], ["PATCH", "/echo/a%2Fb//c?q=%20&q=|"]);
  assert.deepEqual(request.headers, {
    host: "shop.test",
    "content-length": "4",
    "x-forwarded-for": "127.0.0.1",
    "x-forwarded-host": "shop.test",
    "x-forwarded-proto": "http",
  });
  assert.deepEqual(await readdir(proxy.folder), []);
});

test("bodies stream both ways, and the app learns at once that a visitor has left", async (t) => {
  const app = await startApp(t, (request, response) => request.pipe(response, { end: false }));
  const request = http.request((await runProxy(t, app.url)).url, { method: "POST", agent: false });
  request.write("one");
  const [response] = await once(request, "response");
  assert.equal(String(await once(response, "data")), "one");
  request.end("two");
  assert.equal(String(await once(response, "data")), "two");
  response.destroy();
  await until(() => app.requests[0].socket.destroyed);
});

test("a WebSocket passes, with its protocol, its close code and the spelling of its headers", async (t) => {
  const app = await startApp(t);
  new WebSocketServer({ server: app.server }).on("connection", (socket, { rawHeaders }) => {
    socket.on("message", (data) => socket.close(4321, `${data} ${rawHeaders.find((name) => /-key$/i.test(name))}`));
  });
  const socket = new WebSocket(`${(await runProxy(t, app.url)).url}/socket`, ["chat"]);
  await once(socket, "open");
  socket.send("hello");
  assert.deepEqual([socket.protocol, String(await once(socket, "close"))], ["chat", "4321,hello Sec-WebSocket-Key"]);
});

test("the config alone chooses the target, and no spelling of a path leads outside the target's", async (t) => {
  const named = async (name) => (await startApp(t, (_, response) => response.end(name))).url;
  const [site, api, admin, other] = await Promise.all(["site", "api", "admin", "other"].map(named));
  const targets = [
    { url: site, host: "www.test" },
    { url: api, host: "www.test", path: "/api" },
    { url: admin, host: "admin.test" },
    { url: api, path: "/api" },
  ];
  const proxy = await serveProxy(t, { targets });
  async function reached(path, host = "www.test") {
    const { statusCode, body } = await ask(proxy.url, { path, headers: { host } });
    return statusCode === 200 ? String(body) : statusCode;
  }

  assert.equal(await reached("/api/users"), "api");
  assert.equal(await reached("/api/users/../orders"), "api");
  assert.equal(await reached("/apiary"), "site");
  assert.equal(await reached("/apiary", "api.test"), 404);
  assert.equal(await reached("/api/users", "ADMIN.test.:8443"), "admin");
  assert.equal(await reached(`${other}/`), "site");
  assert.equal(await reached(`//${new URL(other).host}/`), "site");
  for (const path of ["/api/../admin", "/api/%2e%2e/admin", "/api/..%2Fadmin", "/api/..;/admin"]) {
    assert.deepEqual([await reached(path), await reached(path, "api.test")], [400, 400], path);
  }
  for (const path of ["/admin/../api/users", "//api/admin"]) assert.equal(await reached(path), 400, path);
  assert.equal(await reached("/", "admin.test@www.test"), 400);
  const twice = sendRaw(t, proxy, "GET / HTTP/1.1\r\nHost: www.test\r\nHost: admin.test\r\n\r\n");
  assert.match(await until(() => twice.received), /^HTTP\/1.1 400/);
});

test("HTTPS works on either side, and an app's unknown certificate is refused", async (t) => {
  const { cert, key, ca, caFile } = await certificate(t);
  const pair = { cert: await readFile(cert), key: await readFile(key) };
  const app = https.createServer(pair, ({ headers }, response) => response.end(headers["x-forwarded-proto"]));
  const url = (await listen(t, app)).replace("http:", "https:");
  const proxy = await serveProxy(t, { targets: [{ url }] }, { tls: { cert, key } }, { env: { SSL_CERT_FILE: caFile } });
  const [response] = await once(https.get(proxy.url, { ca, agent: false }), "response");
  assert.equal(String(await response.toArray()), "https");

  const stranger = await runProxy(t, url, { SSL_CERT_FILE: (await certificate(t)).caFile });
  assert.equal((await ask(stranger.url)).statusCode, 502);
  await until(() => /cannot connect to the app.*certificate/.test(stranger.logs));
});

test("a head that browsers accept passes", async (t) => {
  const many = Array.from({ length: 300 }, (_, index) => `X-MANY-${index}: ${index}\r\n`).join("");
  const odd =
    "X-Folded: one\r\n\ttwo\r\nX-Spaced : three\r\nnot a header\r\nContent-Length: 2\r\nContent-Length: 2\r\n";
  const app = await startRawApp(t, (_, socket) => socket.write(`HTTP/1.1 200\r\n${many}${odd}\r\nok`));
  const { headers, rawHeaders, body } = await ask((await runProxy(t, app.url)).url);
  assert.deepEqual([headers["x-folded"], headers["x-spaced"], String(body)], ["one two", "three", "ok"]);
  assert.equal(rawHeaders.filter((name) => name.startsWith("X-MANY-")).length, 300);
});

test("an app that closes each connection without saying so fails no request, and gets no POST twice", async (t) => {
  let posts = 0;
  const app = await startRawApp(t, (head, socket) => {
    if (socket.hasAnswered) return socket.destroy();
    socket.hasAnswered = true;
    if (head.startsWith("POST")) posts++;
    socket.write(OK, () => setImmediate(() => socket.destroy()));
  });
  const proxy = await runProxy(t, app.url);
  const agent = new http.Agent({ keepAlive: true });
  t.after(() => agent.destroy());
  async function visit() {
    for (let count = 0; count < 100; count++) {
      assert.equal((await ask(proxy.url, { agent, method: count % 4 ? "GET" : "POST" })).statusCode, 200);
    }
  }
  await Promise.all([visit(), visit(), visit(), visit()]);
  assert.equal(posts, 100);
});

test("a GET that meets a dying connection is sent again, and a POST that the app may have read is not", async (t) => {
  const seen = [];
  const app = await startRawApp(t, (head, socket) => {
    const [method, path] = head.split(" ");
    const dies = path === "/dies" && socket.isUsed;
    seen.push(`${method} ${dies ? "lost" : "answered"}`);
    socket.isUsed = true;
    if (dies) socket.destroy();
    else socket.write(OK);
  });
  const proxy = await runProxy(t, app.url);
  /** On a busy machine, the pool's connection may expire before the request comes. */
  function meetDyingConnection(method) {
    return until(async () => {
      for (let count = 0; count < 3; count++) await ask(proxy.url);
      seen.length = 0;
      const { statusCode } = await ask(`${proxy.url}/dies`, { method });
      return seen[0].endsWith("lost") && [statusCode, ...seen];
    });
  }
  assert.deepEqual(await meetDyingConnection("GET"), [200, "GET lost", "GET answered"]);
  assert.deepEqual(await meetDyingConnection("POST"), [502, "POST lost"]);
});

test("an answer that comes before the upload has ended reaches the visitor", async (t) => {
  const app = await startRawApp(t, (_, socket) => {
    socket.write("HTTP/1.1 413 Too Large\r\nContent-Length: 7\r\n\r\ntoo big", () => socket.destroy());
  });
  const proxy = await runProxy(t, app.url);
  const body = Buffer.alloc(8 << 20);
  for (let count = 0; count < 20; count++) {
    const visitor = sendRaw(t, proxy, `POST / HTTP/1.1\r\nHost: app.test\r\nContent-Length: ${body.length}\r\n\r\n`);
    visitor.write(body);
    await until(() => visitor.ended || visitor.received.endsWith("too big"));
    assert.match(visitor.received, /^HTTP\/1.1 413 .*too big$/s);
  }
});
