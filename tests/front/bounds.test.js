// Nothing that a visitor or an app does holds the other, or the proxy, without end.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { test } from "node:test";
import zlib from "node:zlib";
import { ask } from "../support/http.js";
import { until } from "../support/wait.js";
import { HTML, metric, NAVIGATION, PAGE, runProxy, sendRaw, serveProxy, startApp, startRawApp, TAG } from "./setup.js";

const post = (length) => `POST / HTTP/1.1\r\nHost: app.test\r\nContent-Length: ${length}\r\n\r\n`;
const echo = (request, response) =>
  request.toArray().then(
    (chunks) => response.end(Buffer.concat(chunks)),
    () => {},
  );

test("an upload that stalls gets 408, and the app is let go", async (t) => {
  const app = await startApp(t, echo);
  const proxy = await serveProxy(t, { targets: [{ url: app.url }], timeouts: { upload_seconds: 1 } });
  const visitor = sendRaw(t, proxy, `${post(100)}start`);
  await until(() => /^HTTP\/1.1 408.*upload_seconds/s.test(visitor.received));
  await until(() => app.requests[0].socket.destroyed);
  assert.equal(app.requests[0].complete, false);
  assert.equal(await metric(proxy, "unreachable_total"), 0);
});

test("the time to answer covers only the wait for the app's head", async (t) => {
  let stream;
  const app = await startApp(t, (request, response) => {
    if (request.url === "/stream") (stream = response).write("first");
    else if (request.method === "POST") echo(request, response);
  });
  const proxy = await serveProxy(t, { targets: [{ url: app.url }], timeouts: { answer_seconds: 2 } });
  const streamed = ask(`${proxy.url}/stream`);
  const slowVisitor = sendRaw(t, proxy, `${post(6)}one`);
  await until(() => app.requests.length === 2);

  assert.equal((await ask(`${proxy.url}/never`)).statusCode, 504);
  await until(() => app.requests[2].socket.destroyed && /not answer in time.*GET \/never/.test(proxy.logs));
  stream.end(" last");
  assert.equal(String((await streamed).body), "first last");
  slowVisitor.write("two");
  await until(() => slowVisitor.received.endsWith("onetwo"));
});

test("a tunnel ends soon after its visitor, even if the app never closes", async (t) => {
  const upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
  const app = await startRawApp(t, (_, socket) => socket.write(`HTTP/1.1 101 Switching Protocols\r\n${upgrade}`));
  const proxy = await runProxy(t, app.url);
  const visitor = sendRaw(t, proxy, `GET / HTTP/1.1\r\nHost: app.test\r\n${upgrade}`);
  await until(async () => (await metric(proxy, "tunnels")) === 1);
  visitor.destroy();
  await until(async () => (await metric(proxy, "tunnels")) === 0);
  assert.equal((await ask(proxy.url)).statusCode, 502, "a 101 that nobody asked for");
});

test("other requests go on while pages inflate without end", async (t) => {
  const member = zlib.gzipSync(Buffer.alloc(16 << 20, "x"));
  const bomb = Buffer.concat([zlib.gzipSync(PAGE), ...Array(1000).fill(member)]);
  const app = await startApp(t, ({ url }, response) => {
    if (url === "/bomb") response.writeHead(200, { ...HTML, "content-encoding": "gzip" }).end(bomb);
    else response.writeHead(200, { ...HTML, "content-encoding": "gzip" }).end(zlib.gzipSync(PAGE));
  });
  const proxy = await runProxy(t, app.url, { TOKIO_WORKER_THREADS: "1" });
  const bombs = Array.from({ length: 4 }, () =>
    sendRaw(
      t,
      proxy,
      "GET /bomb HTTP/1.1\r\nHost: app.test\r\nSec-Fetch-Dest: document\r\nAccept-Encoding: gzip\r\n\r\n",
    ),
  );
  await until(() => bombs.every(({ received }) => received));
  for (let count = 0; count < 5; count++) {
    assert.match(String(zlib.gunzipSync((await ask(proxy.url, { headers: NAVIGATION })).body)), TAG);
  }
  assert.ok(bombs.every(({ received, ended }) => !ended && !received.endsWith("\r\n0\r\n\r\n")));
});

test("past the memory for inflating, apps are offered only gzip, and then pages pass untouched", async (t) => {
  const start = zlib.brotliCompressSync(PAGE, { finishFlush: zlib.constants.BROTLI_OPERATION_FLUSH });
  const app = await startApp(t, (_, response) => {
    response.writeHead(200, { ...HTML, "content-encoding": "br" }).write(start);
  });
  const proxy = await runProxy(t, app.url);
  async function open() {
    const request = http.get(proxy.url, { agent: false, headers: { ...NAVIGATION, "accept-encoding": "br, gzip" } });
    const [response] = await once(request, "response");
    t.after(() => response.destroy());
    return response;
  }
  const pages = [];
  while (pages.length < 26) pages.push(await open());
  assert.deepEqual(
    pages.map(({ headers }) => headers["content-encoding"]),
    [...Array(25).fill("gzip"), "br"],
  );
  const offers = app.requests.map(({ headers }) => headers["accept-encoding"]);
  assert.deepEqual([offers[0], offers.at(-1)], ["br, gzip", "gzip"]);

  pages[0].destroy();
  await until(async () => (await open()).headers["content-encoding"] === "gzip");
});
