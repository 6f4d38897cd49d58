// The proxy's end of a link, seen by a client that is not a browser.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { describe, test } from "node:test";
import zlib from "node:zlib";
import { APP } from "../support/bridge.js";
import { ask } from "../support/http.js";
import { startNginx } from "../support/nginx.js";
import { openStream } from "../support/sse.js";
import { until } from "../support/wait.js";
import { askMarked, call, CREDIT, LinkClient, openLink } from "./link-client.js";
import { metric, runProxy, serveProxy, startApp, STREAM } from "./setup.js";

const WWW = "http://www.test";
const FROM_WWW = { origin: WWW, "tabwire-cors": "include" };
const ADMITS_WWW = { "access-control-allow-origin": WWW, "access-control-allow-credentials": "true" };

/** An app whose `/late` and `/flood` keep their responses in `app.late` and `app.floods`. */
async function start(t, limits) {
  const app = Object.assign(await startApp(t), { late: [], floods: [] });
  app.routes["/late"] = (_, response) => app.late.push(response);
  app.routes["/flood"] = (_, response) => app.floods.push(flood(response));
  const proxy = await (limits ? serveProxy(t, { targets: [{ url: app.url }], limits }) : runProxy(t, app.url));
  return { app, proxy };
}

/** Writes for as long as it is read. */
function flood(response) {
  const state = { blocks: 0 };
  const write = () => {
    while (response.write(floodBlock(state.blocks++)));
    state.heldAt = performance.now();
  };
  response.writeHead(200, STREAM).on("drain", write);
  write();
  return state;
}

const floodBlock = (index) => Buffer.alloc(65536, `${index},`);
const isHeld = ({ heldAt }) => performance.now() - heldAt > 500;
const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");
const collect = (proxy, { id }, options) => call(proxy.url, { call: "collect", ticket: id, whole: false }, options);

describe("tickets", { concurrency: true }, () => {
  test("only an answer that holds its connection gets one, and the app sees none of our headers", async (t) => {
    const { app, proxy } = await start(t);
    const answers = {
      "/quick": [false, (response) => response.end("quick")],
      "/download": [
        false,
        (response) => response.writeHead(200, { "content-length": 1 << 20 }).end(Buffer.alloc(1 << 20)),
      ],
      "/text": [true, (response) => response.writeHead(200, { "content-type": "text/plain" }).write("a log")],
      "/events": [true, (response) => response.writeHead(200, STREAM).flushHeaders()],
      "/silent": [true, () => {}],
    };
    for (const [path, [isCarried, answer]] of Object.entries(answers)) {
      app.routes[path] = (_, response) => answer(response);
      const { statusCode, ticket } = await askMarked(proxy.url + path);
      assert.deepEqual([statusCode, Boolean(ticket)], [isCarried ? 202 : 200, isCarried], path);
    }
    assert.doesNotMatch(JSON.stringify(app.requests), /tabwire/i);
  });

  test("one is good once, and is never logged", async (t) => {
    const { proxy } = await start(t);
    const [first, second] = [await openLink(t, proxy.url), await openLink(t, proxy.url)];
    const stream = await first.open("/stream/a");
    const stolen = await second.claim(stream.ticket);
    assert.equal(await until(() => stolen.ending), "declined");
    assert.equal((await collect(proxy, stream.ticket)).statusCode, 404);
    assert.equal(await until(() => stream.text()), "retry: 200\n\n");
    assert.ok(!proxy.logs.includes(stream.ticket.id) && !proxy.logs.includes(first.id));
  });

  test("a request that names one gets the first request's answer or none, and never reaches the app", async (t) => {
    const { app, proxy } = await start(t);
    const { ticket } = await askMarked(`${proxy.url}/stream/a`, { method: "POST" });
    app.streams.a.end("whole");
    const repeat = (path, headers) =>
      askMarked(proxy.url + path, { method: "POST", headers: { "tabwire-ticket": ticket.id, ...headers } });
    for (const other of [["/stream/b"], ["/stream/a", FROM_WWW], ["/stream/a", { "tabwire-ticket": "bad" }]]) {
      assert.deepEqual((await repeat(...other)).ticket, { refused: false });
    }
    assert.equal(String((await repeat("/stream/a")).body), "retry: 200\n\nwhole");
    assert.equal(app.requests.length, 1);
  });

  test("one that is not claimed expires, and its request is closed at the app", async (t) => {
    const { app, proxy } = await start(t, { resume_seconds: 1 });
    const { ticket } = await askMarked(`${proxy.url}/stream/a`);
    await until(() => !app.streams.a);
    assert.equal((await collect(proxy, ticket)).statusCode, 404);
    assert.deepEqual([await metric(proxy, "tickets"), await metric(proxy, "streams")], [0, 0]);
  });

  test("a late head's cookies are collected, with their path, and the body goes on the link", async (t) => {
    const { app, proxy } = await start(t);
    const link = await openLink(t, proxy.url);
    const pending = await link.open("/late/deep/answer", { method: "POST", body: "question" });
    app.late[0].writeHead(201, { ...STREAM, "set-cookie": "turn=1" }).write("data: at last\n\n");
    assert.equal(await until(() => pending.ending), "ready");

    const asAnotherSite = { headers: { origin: "http://other.test", "content-type": "text/plain" } };
    assert.equal((await collect(proxy, pending.ticket, asAnotherSite)).statusCode, 404);
    const { headers } = await collect(proxy, pending.ticket);
    assert.deepEqual(headers["set-cookie"], ["turn=1; Path=/late/deep"]);
    const stream = await link.claim(JSON.parse(headers["tabwire-ticket"]));
    assert.equal(await until(() => stream.text()), "data: at last\n\n");
    assert.equal(stream.head.status, 201);
    assert.doesNotMatch(JSON.stringify(stream.head), /turn/);
  });

  test("a request that the browser's cache has made conditional waits for its 304", async (t) => {
    const { app, proxy } = await start(t);
    const conditional = askMarked(`${proxy.url}/late`, { headers: { "if-none-match": '"1"' } });
    await until(() => app.late[0]);
    assert.ok((await askMarked(`${proxy.url}/late`)).ticket);
    app.late[0].writeHead(304).end();
    assert.equal((await conditional).statusCode, 304);
  });

  test("a cache that keeps every GET's 200 gives nobody another's answer", async (t) => {
    const { app, proxy } = await start(t);
    const caching = "proxy_cache all; proxy_cache_valid 200 10s; proxy_ignore_headers Cache-Control Set-Cookie Vary;";
    const http = "proxy_cache_path cache keys_zone=all:1m;";
    const nginx = await startNginx(t, `location / { proxy_pass ${proxy.url}; ${caching} }`, { http });
    for (const [index, name] of ["ann", "bob"].entries()) {
      const link = await openLink(t, nginx.url);
      const stream = await link.open("/late", { method: "POST" });
      app.late[index].writeHead(200, { "set-cookie": `name=${name}` }).end(name);
      await until(() => stream.ending === "ready");
      assert.equal(String((await collect(nginx, stream.ticket)).body), name);
      assert.equal(await until(((events) => events.text)(await link.open("/stream/same"))), "retry: 200\n\n");
    }
    assert.equal(app.requestsFor("/stream/same").length, 2);
    assert.equal((await ask(`${nginx.url}/_tabwire/link`)).statusCode, 503);
  });
});

describe("other origins", { concurrency: true }, () => {
  test("a late answer is released only to an origin that the app admits, with the headers that it exposes", async (t) => {
    const { app, proxy } = await start(t);
    const link = await openLink(t, proxy.url);
    const headers = { ...STREAM, "x-shown": "1", "x-hidden": "1", "access-control-expose-headers": "x-shown" };

    const admitted = await link.open("/late", { headers: FROM_WWW });
    app.late[0].writeHead(200, { ...headers, ...ADMITS_WWW }).end("private");
    await until(() => admitted.ending);
    assert.deepEqual(
      [admitted.text(), admitted.head.headers.map(([name]) => name).toSorted()],
      ["private", ["cache-control", "content-type", "x-shown"]],
    );

    for (const cors of [{}, { "access-control-allow-origin": "*" }]) {
      const refused = await link.open("/late", { headers: FROM_WWW });
      app.late
        .at(-1)
        .writeHead(200, { ...headers, ...cors })
        .end("private");
      assert.deepEqual([await until(() => refused.ending), refused.head], ["ready", undefined]);
      const collected = await collect(proxy, refused.ticket, { headers: { origin: WWW } });
      assert.equal(collected.headers["tabwire-ticket"], '{"refused":true}');
      assert.doesNotMatch(JSON.stringify(collected.headers) + collected.body, /private|x-hidden/);
    }
  });

  test("a ticket is readable only by the kind of request that its mark declares", async (t) => {
    const { app, proxy } = await start(t);
    app.routes["/open"] = (_, response) => response.writeHead(200, { ...STREAM, ...ADMITS_WWW }).flushHeaders();
    for (const path of ["/late", "/open"]) {
      const corsOf = async (mark) => {
        const { headers } = await askMarked(proxy.url + path, { headers: { origin: WWW, ...mark } });
        return [headers["access-control-allow-origin"], headers["access-control-allow-credentials"]];
      };
      assert.deepEqual(await corsOf({}), [undefined, undefined]);
      assert.deepEqual(await corsOf({ "tabwire-cors": "omit" }), [WWW, undefined]);
      assert.deepEqual(await corsOf({ "tabwire-cors": "include" }), [WWW, "true"]);
    }
  });

  test("the app sees only the preflights that it would have seen with no mark", async (t) => {
    const { app, proxy } = await start(t);
    app.routes["/api"] = (_, response) => response.writeHead(204, { "access-control-allow-headers": "x-own" }).end();
    async function allowed(method, names) {
      const headers = { origin: WWW, "access-control-request-method": method, "access-control-request-headers": names };
      return (await ask(`${proxy.url}/api`, { method: "OPTIONS", headers })).headers["access-control-allow-headers"];
    }
    const ours = "tabwire-link, tabwire-cors, tabwire-opening, tabwire-ticket";
    assert.equal(await allowed("GET", "tabwire-cors,tabwire-link"), `last-event-id, ${ours}`);
    assert.equal(await allowed("POST", "tabwire-cors,tabwire-link,x-own"), `x-own, ${ours}`);
    await allowed("DELETE", "tabwire-cors,tabwire-link");
    assert.deepEqual(
      app.requests.map(({ headers }) => headers["access-control-request-headers"]),
      ["x-own", undefined],
    );
  });
});

describe("bodies", { concurrency: true }, () => {
  test("one is carried whole however the app frames it", async (t) => {
    const head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n";
    const chunked = `${head}transfer-encoding: chunked\r\n\r\n2\r\non`;
    const answers = {
      "/close": [`${head}\r\non`, "e", "complete"],
      "/hints": [`HTTP/1.1 103 Early Hints\r\n\r\n${chunked}`, "\r\n1;x=y\r\ne\r\n0\r\n\r\n", "complete"],
      "/broken": [chunked, "\r\n2\r\ne", "broken"],
    };
    const { app, proxy } = await start(t);
    const link = await openLink(t, proxy.url);
    for (const [path, [first, rest, ending]] of Object.entries(answers)) {
      let socket;
      app.routes[path] = (request) => (socket = request.socket).write(first);
      const stream = await link.open(path, { method: "POST", body: "question" });
      await until(() => stream.text() === "on");
      socket.end(rest);
      assert.deepEqual([await until(() => stream.ending), stream.text()], [ending, "one"], path);
    }
  });

  test("a compressed one stays compressed, and the app is offered only gzip", async (t) => {
    const { app, proxy } = await start(t);
    const link = await openLink(t, proxy.url);
    const stream = await link.open("/late", { headers: { "accept-encoding": "gzip, deflate, br, zstd" } });
    const compressed = zlib.gzipSync("data: the same again\n\n".repeat(10_000));
    app.late[0].writeHead(200, { ...STREAM, "content-encoding": "gzip" }).end(compressed);
    await until(() => stream.ending);
    assert.deepEqual([stream.head.gzip, Buffer.concat(stream.chunks)], [true, compressed]);
    assert.equal(app.requests[0].headers["accept-encoding"], "gzip");
  });

  test("a stalled stream holds its own app back, and neither it nor a fast one holds up a third", async (t) => {
    const { app, proxy } = await start(t);
    const link = await openLink(t, proxy.url);
    const stalled = await link.open("/flood", { isStalled: true });
    const fast = await link.open("/flood");
    const quiet = await link.open("/stream/quiet");

    await until(() => stalled.bytes === CREDIT && isHeld(app.floods[0]) && fast.bytes > 16 * CREDIT);
    app.streams.quiet.write("data: heard\n\n");
    await until(() => quiet.text().includes("heard"));
    assert.equal(stalled.bytes, CREDIT);

    stalled.isStalled = false;
    await link.acknowledge([{ close: fast.number }]);
    await until(() => stalled.bytes >= 40 * 65536);
    const expected = Buffer.concat(Array.from({ length: 40 }, (_, index) => floodBlock(index)));
    assert.equal(digest(Buffer.concat(stalled.chunks).subarray(0, expected.length)), digest(expected));
  });

  test("after a long cut the answer to a GET is given up, and that to a POST goes on at its next byte", async (t) => {
    const { app, proxy } = await start(t, { resume_seconds: 1 });
    const link = await openLink(t, proxy.url);
    const feed = await link.open("/stream/feed");
    const answer = await link.open("/stream/answer", { method: "POST" });
    for (const word of ["one", "two"]) {
      link.cut();
      app.streams.answer.write(word);
      await link.connect();
      await until(() => answer.text().endsWith(word));
    }
    link.cut();
    app.streams.answer.end("three");
    await until(() => !app.streams.feed, "the app's stream to close");
    await link.connect();
    await until(() => feed.ending && answer.ending);
    assert.deepEqual([feed.ending, answer.ending, answer.text()], ["broken", "complete", "retry: 200\n\nonetwothree"]);
    assert.deepEqual([await metric(proxy, "resumes_total"), await metric(proxy, "expiries_total")], [3, 1]);
  });

  test("in one process with the bridge, a link carries the app's streams and the bridge's", async (t) => {
    const app = await startApp(t);
    const node = await serveProxy(t, { targets: [{ url: app.url }] }, { apps: [APP] });
    const link = await openLink(t, node.url);
    const own = await link.open("/stream/a");
    const bridged = await link.open(node.ssePath("news"));
    await until(() => bridged.text().includes("subscription_succeeded"));
    await node.publish("news", "headline", "from the bridge");
    app.streams.a.write("from the app");
    await until(() => bridged.text().includes("from the bridge") && own.text().includes("from the app"));
  });
});

describe("limits", { concurrency: true }, () => {
  const from = (address) => ({ headers: { "x-forwarded-for": address } });
  const isOrdinary = async (t, url, { headers }) =>
    (await openStream(t, `${url}/stream/x`, { headers: { ...headers, "tabwire-link": "00ff" } })).status === 200;

  test("an address that takes its share and leaves keeps nobody else out", async (t) => {
    const { proxy } = await start(t, { address_links: 2, address_streams: 3, address_tickets: 1 });
    const greedy = from("192.0.2.1");
    const links = [await openLink(t, proxy.url, greedy), await openLink(t, proxy.url, greedy)];
    assert.equal((await new LinkClient(t, proxy.url, greedy).connect()).statusCode, 429);
    for (const name of ["a", "b"]) await links[0].open(`/stream/${name}`);
    const { ticket } = await askMarked(`${proxy.url}/stream/c`, greedy);
    assert.ok(await isOrdinary(t, proxy.url, greedy));
    await links[1].claim(ticket);
    links.forEach((link) => link.cut());

    const other = from("192.0.2.2");
    assert.ok((await askMarked(`${proxy.url}/stream/d`, other)).ticket);
    assert.ok(await isOrdinary(t, proxy.url, other));
    assert.equal((await new LinkClient(t, proxy.url, other).connect()).statusCode, 200);
    for (const cause of ["address_links", "address_streams", "address_tickets"]) {
      assert.equal(await metric(proxy, `refusals_total{cause="${cause}"}`), 1, cause);
    }
  });

  test("with a limit of 1,024 open files, a client that takes all it can and leaves keeps nobody out", async (t) => {
    const app = await startApp(t);
    const prefix = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh"];
    const proxy = await serveProxy(t, { targets: [{ url: app.url }] }, {}, { prefix });
    const greedy = from("192.0.2.1");
    const link = await openLink(t, proxy.url, greedy);
    const take = async () => {
      const headers = { ...greedy.headers, "tabwire-link": "00ff" };
      const response = await fetch(`${proxy.url}/stream/x`, { headers });
      await response.body.cancel();
      if (response.status === 202) await link.claim(JSON.parse(response.headers.get("tabwire-ticket")));
      return response.status;
    };
    let statuses = [202];
    while (statuses.includes(202)) statuses = await Promise.all(Array.from({ length: 20 }, take));
    assert.deepEqual(new Set(statuses), new Set([200]));
    link.cut();

    const other = from("192.0.2.2");
    const pages = await Promise.all(Array.from({ length: 120 }, () => ask(proxy.url, other)));
    assert.deepEqual(new Set(pages.map(({ statusCode }) => statusCode)), new Set([200]));
    const stream = await (await openLink(t, proxy.url, other)).open("/stream/y", other);
    await until(() => stream.text());
  });

  test("beyond the node's limits a link is refused, and a stream is an ordinary response", async (t) => {
    const { app, proxy } = await start(t, { links: 1, streams: 2, link_streams: 1 });
    const link = await openLink(t, proxy.url);
    assert.equal((await new LinkClient(t, proxy.url).connect()).statusCode, 429);
    await link.open("/stream/a");
    const second = await link.open("/stream/b");
    assert.equal(await until(() => second.ending), "declined");
    assert.ok(await isOrdinary(t, proxy.url, {}));

    app.streams.b.end("whole");
    const collected = await call(proxy.url, { call: "collect", ticket: second.ticket.id, whole: true });
    assert.equal(String(collected.body), "retry: 200\n\nwhole");
    for (const cause of ["links", "streams", "link_streams"]) {
      assert.equal(await metric(proxy, `refusals_total{cause="${cause}"}`), 1, cause);
    }
  });

  test("a stream that is refused while it waits for its head is counted once", async (t) => {
    const { app, proxy } = await start(t, { streams: 1 });
    await askMarked(`${proxy.url}/stream/a`);
    const refusals = () => metric(proxy, 'refusals_total{cause="streams"}');
    const late = openStream(t, `${proxy.url}/late`, { headers: { "tabwire-link": "00ff" } });
    await until(async () => app.late[0] && (await refusals()));
    app.late[0].writeHead(200, STREAM).flushHeaders();
    assert.deepEqual([(await late).status, await refusals()], [200, 1]);
    assert.equal(await metric(proxy, 'uncarried{route="GET /late",cause="streams"}'), 1);
  });

  test("links that stop acknowledging stay within the node's budget, and a healthy one goes on", async (t) => {
    const { app, proxy } = await start(t, { buffered_bytes: 1 << 20 });
    for (let count = 0; count < 8; count++) {
      const link = await openLink(t, proxy.url);
      const streams = [await link.open("/flood"), await link.open("/flood")];
      await until(() => streams[0].bytes > 2 * CREDIT);
      link.acknowledges = false;
    }
    await until(() => app.floods.every(isHeld));
    assert.ok((await metric(proxy, "buffered_bytes")) < (1 << 20) + 9 * 48 * 1024);

    const healthy = await (await openLink(t, proxy.url)).open("/flood");
    await until(() => healthy.bytes > 2 * CREDIT);
  });

  test("a malformed call is refused, and leaves the link whole", async (t) => {
    const { app, proxy } = await start(t);
    const link = await openLink(t, proxy.url);
    const stream = await link.open("/stream/a");
    const acknowledge = { call: "acknowledge", link: link.id, received: 0, changes: [] };
    const tooLong = { ...acknowledge, changes: Array(2000).fill({ close: 77 }) };
    for (const message of ["", { call: "other" }, { ...acknowledge, received: 99 }, tooLong]) {
      assert.equal((await call(proxy.url, message)).statusCode, 400);
    }
    const misrouted = await call(proxy.url, { ...acknowledge, node: "0".repeat(32) });
    assert.equal(misrouted.headers["tabwire-answer"], "elsewhere");
    app.streams.a.write("still here");
    await until(() => stream.text().endsWith("still here"));
  });
});

test("a drain lets carried and pending answers finish, and then ends endless streams one by one", async (t) => {
  const app = await startApp(t);
  const late = [];
  app.routes["/late"] = (_, response) => late.push(response);
  const proxy = await serveProxy(t, { targets: [{ url: app.url }] }, { drain_seconds: 10 });
  const link = await openLink(t, proxy.url);
  const endless = [];
  for (const name of "abcdefgh") endless.push(await link.open(`/stream/${name}`));
  const carried = await link.open("/stream/answer", { method: "POST" });
  const pending = await link.open("/late", { method: "POST" });

  link.acknowledges = false;
  const stopped = proxy.stop();
  await until(() => endless.some(({ ending }) => ending));
  assert.ok(!endless.every(({ ending }) => ending));
  const long = "x".repeat(4 * CREDIT);
  app.streams.answer.end(long);
  late[0].end("late");
  assert.equal((await stopped).code, 0);
  await until(() => [carried, pending, ...endless].every(({ ending }) => ending));
  assert.deepEqual([carried.ending, pending.ending, pending.text()], ["complete", "complete", "late"]);
  assert.ok(carried.text().endsWith(long));
  assert.deepEqual(new Set(endless.map(({ ending }) => ending)), new Set(["broken"]));
});
