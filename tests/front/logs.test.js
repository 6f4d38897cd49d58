// What an operator and a visitor are told.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { test } from "node:test";
import { ask } from "../support/http.js";
import { freePort, listen } from "../support/scope.js";
import { until } from "../support/wait.js";
import { metric, runProxy, sendRaw, serveProxy, startApp, startRawApp } from "./setup.js";

const lines = (proxy, pattern) => proxy.lines.filter((line) => pattern.test(line));

test("an app that is down gives a person a page, a program a 502, and an EventSource a broken connection", async (t) => {
  const proxy = await runProxy(t, `http://127.0.0.1:${await freePort()}`);
  const page = await ask(proxy.url, { headers: { accept: "text/html" } });
  assert.deepEqual([page.statusCode, page.headers["cache-control"]], [502, "no-store"]);
  assert.match(String(page.body), /<body data-reloads>.*not answering/s);
  assert.match(String((await ask(proxy.url, { method: "POST", headers: { accept: "text/html" } })).body), /<body>/);
  assert.equal(JSON.parse((await ask(proxy.url)).body).message, "the app is not answering");
  await assert.rejects(ask(proxy.url, { headers: { accept: "text/event-stream" } }), { code: "ECONNRESET" });
});

test("each failure is logged with its cause, at a bounded rate, and is kept for the console", async (t) => {
  const answers = {
    "/closes": "",
    "/garbles": "SSH-2.0\r\n\r\n",
    "/cuts": "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
  };
  const app = await startRawApp(t, (head, socket) => socket.end(answers[/\/\w+/.exec(head)[0]]));
  const targets = [{ url: app.url }, { url: `http://127.0.0.1:${await freePort()}`, path: "/down" }];
  const token = "test-admin-token-0123456789abcdef";
  const proxy = await serveProxy(t, { targets }, { admin_token: token });
  for (let count = 0; count < 100; count++) assert.equal((await ask(`${proxy.url}/down?token=hush`)).statusCode, 502);
  for (const path of ["/closes", "/garbles"]) assert.equal((await ask(proxy.url + path)).statusCode, 502);
  await assert.rejects(ask(`${proxy.url}/cuts`));

  await until(() => /WARN.*broke off its answer.*GET \/cuts/.test(proxy.logs));
  assert.match(proxy.logs, /WARN.*closed the connection without an answer.*GET \/closes/);
  assert.match(proxy.logs, /WARN.*cannot be read as HTTP.*GET \/garbles.*invalid HTTP version/);
  const refused = lines(proxy, /WARN.*cannot connect to the app.*GET \/down.*refused/).length;
  assert.ok(refused >= 10 && refused < 100, `${refused} lines`);
  assert.doesNotMatch(proxy.logs, /hush/);
  assert.equal(await metric(proxy, "unreachable_total"), 102);

  const { body } = await ask(`${proxy.url}/_tabwire/admin/proxy`, { headers: { authorization: `Bearer ${token}` } });
  assert.deepEqual(
    JSON.parse(body).failures.map(({ route, count }) => `${count} ${route}`),
    ["1 GET /cuts", "1 GET /garbles", "1 GET /closes", "100 GET /down"],
  );
});

test("the access log is off until it is asked for, and holds no secret", async (t) => {
  const app = await startApp(t, ({ url }, response) => url === "/never" || response.writeHead(201).end("made"));
  const targets = [{ url: app.url }];
  const proxy = await serveProxy(t, { targets }, { log_format: "json" });
  await ask(`${proxy.url}/unlogged`);
  await proxy.reload({ proxy: { targets, access_log: true } });
  const secrets = { cookie: "id=hush", authorization: "Bearer hush", referer: "https://app.test/?key=hush" };
  const headers = { ...secrets, host: "app.test", "x-forwarded-for": "192.0.2.7" };
  await ask(`${proxy.url}/orders;jsessionid=hush?card=hush`, { method: "POST", headers, body: "hush" });
  const leaver = sendRaw(t, proxy, "GET /never HTTP/1.1\r\nHost: app.test\r\n\r\n");
  await until(() => app.requests.length === 3);
  leaver.destroy();

  await until(() => lines(proxy, /"access"/).length === 2);
  const entries = lines(proxy, /"access"/).map((line) => JSON.parse(line));
  assert.deepEqual(
    entries.map(({ client, method, host, path, status, bytes }) => [client, method, host, path, status, bytes]),
    [
      ["192.0.2.7", "POST", "app.test", "/orders", 201, 4],
      ["127.0.0.1", "GET", "app.test", "/never", 499, 0],
    ],
  );
  assert.doesNotMatch(proxy.logs, /hush|unlogged/);
});

test("a balancer that is not trusted is not believed, and the log names the key to set", async (t) => {
  const app = await startApp(t, ({ headers }, response) => response.end(headers["x-forwarded-proto"]));
  const proxy = await serveProxy(t, { targets: [{ url: app.url }], trusted_proxies: ["192.0.2.0/24"] });
  for (let count = 0; count < 3; count++) {
    assert.equal(String((await ask(proxy.url, { headers: { "x-forwarded-proto": "https" } })).body), "http");
  }
  await proxy.stop();
  assert.equal(lines(proxy, /WARN.*proxy\.trusted_proxies.*127\.0\.0\.1/).length, 1);
});

test("the metrics name a route that holds a connection and is not carried, with its cause", async (t) => {
  const stream = (_, response) => response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  const proxy = await runProxy(t, await listen(t, http.createServer(stream)));
  const request = http.get(proxy.url, { path: '/rooms/17/"news"?token=secret' });
  await once(request, "response");
  const sample = String.raw`uncarried{route="GET /rooms/*/\"news\"",cause="unmarked"}`;
  assert.equal(await metric(proxy, sample), 1);
  request.destroy();
  await until(async () => (await metric(proxy, sample)) === 0);
});
