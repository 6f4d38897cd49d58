// The proxy as a reverse proxy.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readdir, readFile } from "node:fs/promises";
import http from "node:http";
import https from "node:https";
import { test } from "node:test";
import WebSocket, { WebSocketServer } from "ws";
import { certificate } from "../bridge/helpers.js";
import { ask } from "../support/http.js";
import { freePort, listen } from "../support/scope.js";
import { until } from "../support/wait.js";
import { runProxy, serveProxy, startApp } from "./setup.js";

test("the app gets the visitor's request and Host, with X-Forwarded-* and no hop-by-hop header", async (t) => {
  const cookies = ["a=1", "b=2"];
  const answer = { "set-cookie": cookies, connection: "x-private", "x-private": "1" };
  const app = await startApp(t, { "/echo": (_, response) => response.writeHead(418, "Tea", answer).end("short") });
  const proxy = await runProxy(t, app.url);
  const headers = { host: "shop.test", connection: "x-hop", "x-hop": "1", "keep-alive": "5", "x-own": "é" };
  const response = await ask(`${proxy.url}/echo/a%2Fb//c?q=%20&q=|`, { method: "PATCH", headers, body: "text" });

  assert.deepEqual([response.statusCode, response.statusMessage, String(response.body)], [418, "Tea", "short"]);
  assert.deepEqual([response.headers["set-cookie"], response.headers["x-private"]], [cookies, undefined]);
  assert.deepEqual(app.requests, [
    {
      method: "PATCH",
      url: "/echo/a%2Fb//c?q=%20&q=|",
      body: "text",
      headers: {
        host: "shop.test",
        "x-own": app.requests[0].headers["x-own"],
        "content-length": "4",
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": "shop.test",
        "x-forwarded-proto": "http",
      },
    },
  ]);
  assert.deepEqual(await readdir(proxy.folder), []);
});

test("it takes no path from the app but /_tabwire/", async (t) => {
  const app = await startApp(t);
  const proxy = await runProxy(t, app.url);
  const paths = ["/sw.js", "/tabwire.js", "/metrics", "/healthz", "/console/", "/app/key/sse", "/apps/1/events"];
  for (const path of paths) await ask(proxy.url + path);
  assert.deepEqual(
    app.requests.map(({ url }) => url),
    paths,
  );
});

test("bodies stream both ways", async (t) => {
  const echo = Object.assign((request, response) => request.pipe(response), { readsBody: true });
  const proxy = await runProxy(t, (await startApp(t, { "/echo": echo })).url);
  const request = http.request(`${proxy.url}/echo`, { method: "POST", agent: false });
  request.write("one");
  const [response] = await once(request, "response");
  assert.equal(String(await once(response, "data")), "one");
  request.end("two");
  assert.equal(String(await response.toArray()), "two");
});

test("a WebSocket passes, with its protocol and close code", async (t) => {
  const app = await startApp(t);
  new WebSocketServer({ server: app.server }).on("connection", (socket) => {
    socket.on("message", (data) => socket.close(4321, `heard ${data}`));
  });
  const socket = new WebSocket(`${(await runProxy(t, app.url)).url}/socket`, ["chat"]);
  await once(socket, "open");
  socket.send("hello");
  assert.deepEqual([socket.protocol, String(await once(socket, "close"))], ["chat", "4321,heard hello"]);
});

test("the config alone chooses the target, by host and then by path", async (t) => {
  const named = (name) =>
    listen(
      t,
      http.createServer((_, response) => response.end(name)),
    );
  const [site, api, admin, other] = [await named("site"), await named("api"), await named("admin"), await named("x")];
  const targets = [{ url: site }, { url: api, path: "/api" }, { url: admin, host: "admin.test" }];
  const proxy = await serveProxy(t, { targets });
  const reached = async (path, host = "www.test") => String((await ask(proxy.url, { path, headers: { host } })).body);

  assert.equal(await reached("/api/users"), "api");
  assert.equal(await reached("/apiary"), "site");
  assert.equal(await reached("/api/users", "ADMIN.test:8443"), "admin");
  assert.equal(await reached(`${other}/`, new URL(other).host), "site");
  assert.equal(await reached(`//${new URL(other).host}/`), "site");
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

test("an app that is down gives a person a page, a program a 502, and an EventSource a broken connection", async (t) => {
  const proxy = await runProxy(t, `http://127.0.0.1:${await freePort()}`);
  const page = await ask(proxy.url, { headers: { accept: "text/html" } });
  assert.deepEqual([page.statusCode, page.headers["cache-control"]], [502, "no-store"]);
  assert.match(String(page.body), /not answering/);
  assert.equal(JSON.parse((await ask(proxy.url)).body).message, "the app is not answering");
  await assert.rejects(ask(proxy.url, { headers: { accept: "text/event-stream" } }), { code: "ECONNRESET" });
});
