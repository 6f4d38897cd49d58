// HTTP/2, and what balancers and other neighbours expect of HTTP/1.1.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import test from "node:test";
import tls from "node:tls";
import { promisify } from "node:util";
import { certificate, fence, flood, range, rawRequest, restartUnder } from "../bridge/helpers.js";
import { LinkClient } from "../proxy/link-client.js";
import { APP, startBridge, startTabwireProxy } from "../support/bridge.js";
import { launch } from "../support/browser.js";
import { listen as serve } from "../support/scope.js";
import { listen, Stream } from "../support/sse.js";
import { until } from "../support/wait.js";
import { register } from "../support/worker.js";
import { bearer, startApp } from "./helpers.js";

function session(t, node, options) {
  const client = http2.connect(node.url, options).on("error", () => {});
  t.after(() => client.destroy());
  return client;
}

/** One request of an HTTP/2 session, read as a stream whatever its answer is. */
async function ask(client, path, headers = {}, body) {
  const request = client.request({ ":path": path, ":method": body ? "POST" : "GET", ...headers }).end(body);
  const [head] = await once(request, "response", { signal: AbortSignal.timeout(30_000) });
  return new Stream(path, Object.assign(request, { statusCode: head[":status"], headers: head }));
}

for (const negotiation of ["prior knowledge", "ALPN"]) {
  test(`HTTP/2 by ${negotiation}: 200 streams and the API share a connection, and end well`, async (t) => {
    const { cert, key, ca } = negotiation === "ALPN" ? await certificate(t) : {};
    const bridge = await startBridge(t, ca ? { tls: { cert, key } } : {});
    const client = session(t, bridge, { ca });
    async function api(route, body) {
      const answer = await ask(client, `/apps/${APP.id}/${route}`, bearer(APP.api_token), JSON.stringify(body));
      await answer.end();
      return JSON.parse(answer.text);
    }
    const streams = await Promise.all(range(200).map(() => ask(client, bridge.ssePath("a"))));
    for (const stream of streams) await stream.next("pusher:subscription_succeeded");
    await api("events", { channel: "a", name: "e", data: "hello" });
    for (const stream of streams) assert.equal((await stream.next("e")).data, "hello");

    for (const stream of streams.splice(1)) stream.response.close(http2.constants.NGHTTP2_CANCEL);
    await until(async () => (await api("stats")).streams === 1);
    assert.equal((await bridge.stop()).code, 0);
    await streams[0].end();
    assert.match(streams[0].text, /retry: \d+\n\n$/);
  });
}

test("an HTTP/2 stream that is not read is closed, and its neighbour misses nothing", async (t) => {
  const bridge = await startBridge(t, { limits: { backlog_bytes: 500_000 } });
  const client = session(t, bridge);
  const [stalled, reader] = [await ask(client, bridge.ssePath("a")), await ask(client, bridge.ssePath("a"))];
  await reader.next("pusher:subscription_succeeded");
  stalled.response.pause();
  await flood(bridge, "a", 2, (count) => reader.until(() => reader.named("bulk").length === count));
  await until(async () => (await bridge.stats()).streams === 1);
});

test("what an HTTP/2 stream has not read counts toward backlog_bytes, but for a few kilobytes", async (t) => {
  const bridge = await startBridge(t, { limits: { event_bytes: 1000, backlog_bytes: 2000 } });
  const client = session(t, bridge, { settings: { initialWindowSize: 0 } });
  await once(client, "localSettings");
  await ask(client, bridge.ssePath("a"));
  for (const _ of range(14)) await bridge.publish("a", "e", "x".repeat(1000));
  await until(async () => (await bridge.stats()).streams === 0);
});

test("a balancer's HTTP/2 connection has the bridge's budgets once for each client that it names", async (t) => {
  const bridge = await startBridge(t, { limits: { streams_per_link: 1 } });
  const client = session(t, bridge);
  async function open(forwardedFor) {
    const stream = await ask(client, bridge.ssePath(), { "x-forwarded-for": forwardedFor });
    return stream.until(() => /connection_established|streams_per_link/.exec(stream.text)?.[0]);
  }
  assert.equal(await open("made-up, 192.0.2.1"), "connection_established");
  assert.equal(await open("made-up, 192.0.2.2"), "connection_established");
  assert.equal(await open("made-up-anew, 192.0.2.1"), "streams_per_link");
});

test("the bridge's streams on one link of the proxy share one connection's budgets", async (t) => {
  const proxy = { targets: [{ url: (await startApp(t)).url }] };
  const node = await startBridge(t, { proxy, limits: { streams_per_link: 1 } });
  const link = new LinkClient(t, node.url);
  await link.connect();
  const open = (key) => link.open(node.ssePath(), { headers: { accept: "text/event-stream", "tabwire-link": key } });
  async function greeting(key) {
    const { text, response } = await open(key);
    return until(() => /connection_established|streams_per_link/.exec(text?.() ?? String(response.body))?.[0]);
  }
  assert.equal(await greeting("00aa"), "connection_established");
  assert.equal(await greeting("00aa"), "streams_per_link");
  assert.equal(await greeting("00bb"), "connection_established", "another browser has its own");
});

/** A proxy whose app answers `/small` with the body that it was sent, and neither reads nor answers anything else. */
async function startStuckApp(t) {
  const stuck = [];
  const answer = (request, response) => (request.url === "/small" ? request.pipe(response) : stuck.push(request));
  const url = await serve(t, http.createServer({ maxHeaderSize: 200_000 }, answer));
  return { stuck, proxy: await startTabwireProxy(t, url) };
}

async function assertSmallPostIsAnswered(client) {
  const answer = await ask(client, "/small", { "content-length": "5" }, "hello");
  await answer.end();
  assert.equal(answer.text, "hello");
}

test("on HTTP/2, uploads that the app does not read hold up no other request", async (t) => {
  const { proxy, stuck } = await startStuckApp(t);
  const client = session(t, proxy, { maxSessionMemory: 1000 });
  const body = Buffer.alloc(32 << 20);
  for (const _ of range(5))
    client
      .request({ ":path": "/upload", ":method": "POST" })
      .on("error", () => {})
      .end(body);
  await until(() => stuck.length === 5);
  let sent = 0;
  const hasStalled = () => sent === (sent = client.socket.bytesWritten);
  await until(hasStalled, "the uploads to stall", { interval: 300 });
  await assertSmallPostIsAnswered(client);
});

test("on HTTP/2, large heads and late bodies have a bound, and other connections keep their share", async (t) => {
  const { proxy, stuck } = await startStuckApp(t);
  const headers = { ":path": "/late", ":method": "POST", cookie: range(39).map(() => `a=${"x".repeat(3000)}`) };
  const statuses = [];
  for (const _ of range(3)) {
    const client = session(t, proxy, { maxSessionMemory: 1000, maxSendHeaderBlockLength: 200_000 });
    for (const _ of range(200)) {
      const request = client.request(headers).on("error", () => {});
      request.on("response", (head) => statuses.push(head[":status"]));
    }
  }
  await until(() => stuck.length + statuses.length === 600);
  assert.deepEqual(new Set(statuses), new Set([503]));
  const bytesEach = 39 * 3000 + (256 << 10);
  assert.ok(stuck.length * bytesEach <= (128 << 20) + 3 * (640 << 10), `${stuck.length} were admitted`);
  await assertSmallPostIsAnswered(session(t, proxy));
});

test("a request with two Host headers is refused, and one with hundreds of others is passed on", async (t) => {
  const app = await startApp(t);
  const proxy = await startTabwireProxy(t, app.url);
  const send = async (headers) => {
    const reply = rawRequest(t, proxy, `GET / HTTP/1.1\r\nHost: a\r\n${headers}Connection: close\r\n\r\n`);
    await reply.end();
    return reply.text;
  };
  assert.match(await send("Host: b\r\n"), /^HTTP\/1.1 400.*two Host headers/s);
  assert.equal(app.requests.length, 0);
  assert.match(
    await send(
      range(300)
        .map((n) => `X-${n}: ${n}\r\n`)
        .join(""),
    ),
    /^HTTP\/1.1 200/,
  );
  assert.equal(app.requests[0].headers["x-299"], "299");
});

test("a client that sends its whole upload before it reads still gets the refusal", async (t) => {
  const bridge = await startBridge(t);
  const bytes = 16 << 20;
  const reply = rawRequest(t, bridge, `POST /apps/none/events HTTP/1.1\r\nHost: x\r\nContent-Length: ${bytes}\r\n\r\n`);
  reply.socket.pause();
  await promisify(reply.socket.write).call(reply.socket, Buffer.alloc(bytes));
  reply.socket.resume();
  await reply.until(() => reply.text.startsWith("HTTP/1.1 404"));
});

test("with http2 = false, only HTTP/1.1 is offered", async (t) => {
  const { cert, key, ca } = await certificate(t);
  const bridge = await startBridge(t, { tls: { cert, key }, http2: false });
  const socket = tls.connect({ host: "127.0.0.1", port: bridge.port, ca, ALPNProtocols: ["h2", "http/1.1"] });
  t.after(() => socket.destroy());
  await once(socket, "secureConnect");
  assert.notEqual(socket.alpnProtocol, "h2");
  await listen(t, bridge, [], { ca });
});

test("the app behind a proxy gets an HTTP/2 request's host, cookies and body as HTTP/1.1 has them", async (t) => {
  const app = await startApp(t);
  const proxy = await startBridge(t, { apps: [], proxy: { targets: [{ url: app.url }] } });
  const headers = { ":authority": "shop.test", cookie: ["a=1", "b=2"], "content-length": "4" };
  await (await ask(session(t, proxy), "/order?x=1", headers, "body")).end();
  const [{ url, headers: seen }] = app.requests;
  assert.deepEqual([url, seen.host, seen.cookie, seen["content-length"]], ["/order?x=1", "shop.test", "a=1; b=2", "4"]);
});

for (const role of ["the link", "the proxy"]) {
  test(`chromium: over HTTP/2, ${role} carries the streams of three tabs`, async (t) => {
    const [app, { cert, key, ca }] = [await startApp(t), await certificate(t)];
    const isProxy = role === "the proxy";
    const proxy = isProxy ? { proxy: { targets: [{ url: app.url }] } } : {};
    const node = await startBridge(t, { tls: { cert, key }, ...proxy });
    const browser = await launch(t, "chromium", { args: ["--ignore-certificate-errors"] });
    const tabs = await browser.openMany(3, isProxy ? node.url : `${node.url}/healthz`);
    for (const [n, tab] of tabs.entries()) {
      assert.equal(await tab.evaluate(() => performance.getEntriesByType("navigation")[0].nextHopProtocol), "h2");
      if (isProxy) await tab.until(() => tabwire.ready);
      else await register(tab);
      const watch = (urls) => {
        window.seen = [];
        window.sources = urls.map((url) => new EventSource(url));
        for (const source of sources) source.addEventListener("message", ({ data }) => seen.push(data));
      };
      await tab.evaluate(watch, [node.ssePath(`c${n}`), ...(isProxy ? [`/events/s${n}`] : [])]);
      await tab.until(() => sources.every((source) => source.readyState === EventSource.OPEN));
    }
    // Not sooner: a connection with no request is closed at request_seconds.
    const client = session(t, node, { ca });
    for (const [n, tab] of tabs.entries()) {
      app.streams[`s${n}`]?.write(`data: app ${n}\n\n`);
      const event = JSON.stringify({ channel: `c${n}`, name: "message", data: `bridge ${n}` });
      await ask(client, `/apps/${APP.id}/events`, bearer(APP.api_token), event);
      const expected = isProxy ? [`app ${n}`, `bridge ${n}`] : [`bridge ${n}`];
      assert.deepEqual(await tab.until((count) => seen.length >= count && seen.toSorted(), expected.length), expected);
    }
    await node.reload({ metrics_token: APP.api_token });
    const metrics = await ask(client, isProxy ? "/_tabwire/metrics" : "/metrics", bearer(APP.api_token));
    await metrics.end();
    assert.match(metrics.text, isProxy ? /^tabwire_proxy_links 1$/m : /^tabwire_connections.*"link"} 1$/m);
  });
}

test("an idle connection outlasts request_seconds, and closes at keep_alive_seconds", async (t) => {
  const bridge = await startBridge(t, { keep_alive_seconds: 4, limits: { request_seconds: 1 } });
  const request = "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n";
  const reply = rawRequest(t, bridge, request);
  await reply.until(() => reply.text.endsWith("ok\n"));
  // A connection that sends nothing is closed at request_seconds, so it shows when that time has passed.
  await rawRequest(t, bridge, "").end();
  reply.socket.write(request);
  await reply.until(() => reply.text.split("200 OK").length === 3);
  await reply.end();
});

test("a client that closes its sending half after a publish still gets its answer", async (t) => {
  const bridge = await startBridge(t);
  const body = JSON.stringify({ channel: "a", name: "e", data: "" });
  const head = `POST /apps/${APP.id}/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ${APP.api_token}`;
  for (const _ of range(20)) {
    const reply = rawRequest(t, bridge, `${head}\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
    reply.socket.end();
    await reply.end();
    assert.match(reply.text, /^HTTP\/1.1 200/);
  }
});

test("a body that is cut short by a half-close is refused at once", async (t) => {
  const bridge = await startBridge(t, { limits: { request_seconds: 3600 } });
  const reply = rawRequest(t, bridge, `POST /apps/${APP.id}/events HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{`);
  reply.socket.end();
  await reply.end();
  assert.match(reply.text, /^HTTP\/1.1 400.*cut off/s);
});

test("sw.js is compressed, and a weak ETag revalidates it", async (t) => {
  const bridge = await startBridge(t);
  const response = await fetch(`${bridge.url}/sw.js`);
  assert.equal(response.headers.get("content-encoding"), "gzip");
  assert.ok(response.headers.get("content-length") < (await response.text()).length / 2);
  const etag = response.headers.get("etag").replace(/^(W\/)?/, "W/");
  assert.equal((await fetch(`${bridge.url}/sw.js`, { headers: { "if-none-match": etag } })).status, 304);
});

test("listen takes a host name", async (t) => {
  const bridge = await startBridge(t, { listen: "localhost:0" });
  assert.ok((await fetch(`http://localhost:${bridge.port}/healthz`)).ok);
});

test("with many apps and few files, surplus streams are told to retry, and the rest is served", async (t) => {
  const apps = range(40).map((n) => ({ ...APP, id: `app-${n}`, key: `key-${n}` }));
  const bridge = await startBridge(t, { apps });
  const child = await restartUnder(t, bridge, "-n 512");
  const first = await listen(t, bridge, ["a"]);
  // A full node gives a caller only 1 s to send its request. Here every request is there before the node looks.
  child.signal("SIGSTOP");
  const callers = range(600).map((n) =>
    rawRequest(t, bridge, `GET /app/key-${n % 40}/sse HTTP/1.1\r\nHost: x\r\nAccept: text/event-stream\r\n\r\n`),
  );
  await until(() => callers.every(({ socket }) => !socket.connecting && socket.writableLength === 0));
  child.signal("SIGCONT");
  for (const caller of callers) {
    await caller.until(() => /connection_established|retry: \d+/.test(caller.text), "a stream, or a retry");
    assert.match(caller.text, /^HTTP\/1.1 200/);
  }
  assert.ok(callers.some(({ text }) => /limits\.connections/.test(text)));
  assert.ok((await fetch(`${bridge.url}/healthz`)).ok);
  await until(async () => (await bridge.api("GET", "stats")).ok);
  await fence(bridge, "a", first);
});
