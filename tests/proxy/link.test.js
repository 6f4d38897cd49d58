// The proxy's end of a link, seen by a client that is not a browser.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { APP } from "../support/bridge.js";
import { ask } from "../support/http.js";
import { until } from "../support/wait.js";
import { LinkClient, openLink, WINDOW } from "./link-client.js";
import { metric, runProxy, serveProxy, startApp, STREAM } from "./setup.js";

const short = (_, response) => response.writeHead(200, STREAM).end("data: private\n\n");

/** Writes for as long as it is read. `floods` gets each response's count of bytes and their hash. */
function flooding(floods) {
  return (_, response) => {
    const flood = { bytes: 0, isHeld: false };
    floods.push(flood);
    const write = () => {
      do flood.bytes += 65536;
      while (response.write(floodBlock(flood.bytes / 65536 - 1)));
      flood.heldAt = performance.now();
    };
    response.writeHead(200, STREAM).on("drain", write);
    write();
  };
}

const floodBlock = (index) => Buffer.alloc(65536, `${index},`);
const isHeld = (flood) => performance.now() - flood.heldAt > 500;
const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");

test("a request from another site is never carried, and the app sees none of our headers", async (t) => {
  const app = await startApp(t, { "/short": short });
  const proxy = await runProxy(t, app.url);
  const link = await openLink(t, proxy.url);

  for (const site of ["cross-site", "same-site", "none", ""]) {
    const stream = await link.open("/short", { headers: { "sec-fetch-site": site, "tabwire-expect": "stream" } });
    assert.deepEqual([stream.answer, String(stream.response.body)], [undefined, "data: private\n\n"]);
    assert.equal((await new LinkClient(t, proxy.url).connect({ "sec-fetch-site": site })).statusCode, 403);
  }
  const own = await link.open("/short");
  await until(() => own.ending === "complete");
  assert.deepEqual([own.answer, own.text(), link.received], ["carried", "data: private\n\n", 2]);
  assert.doesNotMatch(JSON.stringify(app.requests), /tabwire/i);
  assert.ok(!proxy.logs.includes(link.id));
  assert.equal(await metric(proxy, 'refusals_total{cause="other_site"}'), 8);
});

test("a node that lacks the link answers with an ordinary stream", async (t) => {
  const proxy = await runProxy(t, (await startApp(t, { "/short": short })).url);
  const stream = await new LinkClient(t, proxy.url).open("/short");
  assert.deepEqual([stream.answer, String(stream.response.body)], ["whole", "data: private\n\n"]);
});

test("a stream is carried whole however the app frames it", async (t) => {
  const head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n";
  const chunked = `${head}transfer-encoding: chunked\r\n\r\n2\r\non`;
  const answers = {
    "/close": [`${head}\r\non`, "e", "complete"],
    "/length": [`${head}content-length: 3\r\n\r\non`, "e", "complete"],
    "/hints": [`HTTP/1.1 103 Early Hints\r\n\r\n${chunked}`, "\r\n1;x=y\r\ne\r\n0\r\n\r\n", "complete"],
    "/broken": [chunked, "\r\n2\r\ne", "broken"],
  };
  const app = await startApp(t);
  const link = await openLink(t, (await runProxy(t, app.url)).url);
  for (const [path, [start, rest, ending]] of Object.entries(answers)) {
    let socket;
    app.routes[path] = (request) => (socket = request.socket).write(start);
    const stream = await link.open(path, { method: "POST", body: "question" });
    await until(() => stream.text() === "on");
    socket.end(rest);
    assert.deepEqual([await until(() => stream.ending), stream.text()], [ending, "one"], path);
  }
});

test("a late head frees the connection, and its cookies keep their path", async (t) => {
  let answer;
  const app = await startApp(t, { "/late": (_, response) => (answer = response) });
  const link = await openLink(t, (await runProxy(t, app.url)).url);
  const stream = await link.open("/late/deep/answer", { method: "POST", body: "question" });
  assert.equal(stream.answer, "pending");

  answer.writeHead(201, { ...STREAM, "set-cookie": "turn=1" }).end("data: at last\n\n");
  await until(() => stream.isReady);
  const { statusCode, headers } = await link.collect(stream);
  assert.deepEqual([statusCode, headers["set-cookie"]], [201, ["turn=1; Path=/late/deep"]]);
  await until(() => stream.ending === "complete");
  assert.equal(stream.text(), "data: at last\n\n");
  assert.equal(app.requestsFor("/late").length, 1);
});

test("a stalled stream holds its own app back, and neither it nor a fast one holds up a third", async (t) => {
  const floods = [];
  const app = await startApp(t, { "/flood": flooding(floods) });
  const link = await openLink(t, (await runProxy(t, app.url)).url);
  const opening = link.open("/flood");
  link.streams.get(1).isStalled = true;
  const [stalled, fast, quiet] = [await opening, await link.open("/flood"), await link.open("/stream/quiet")];

  await until(() => isHeld(floods[0]) && fast.bytes > 16 * WINDOW);
  app.streams.quiet.write("data: heard\n\n");
  await until(() => quiet.text().includes("heard"));
  assert.equal(stalled.bytes, WINDOW);

  link.streams.delete(fast.number);
  stalled.isStalled = false;
  await link.acknowledge();
  await until(() => stalled.bytes >= 40 * 65536);
  const expected = Buffer.concat(Array.from({ length: 40 }, (_, index) => floodBlock(index)));
  assert.equal(digest(Buffer.concat(stalled.chunks).subarray(0, expected.length)), digest(expected));
});

test("links that never acknowledge stay within the node's budget, and a healthy one goes on", async (t) => {
  const floods = [];
  const app = await startApp(t, { "/flood": flooding(floods) });
  const proxy = await serveProxy(t, { targets: [{ url: app.url }], limits: { buffered_bytes: 1 << 20 } });
  for (let count = 0; count < 10; count++) {
    const link = Object.assign(await openLink(t, proxy.url), { acknowledges: false });
    for (let streams = 0; streams < 2; streams++) await link.open("/flood");
  }
  await until(() => floods.every(isHeld));
  assert.ok((await metric(proxy, "buffered_bytes")) < (1 << 20) + 11 * 48 * 1024);

  const healthy = await (await openLink(t, proxy.url)).open("/flood");
  await until(() => healthy.bytes > 2 * WINDOW);
});

test("beyond a limit, links are refused and streams come back as ordinary ones", async (t) => {
  const app = await startApp(t, { "/short": short });
  const proxy = await serveProxy(t, { targets: [{ url: app.url }], limits: { links: 2, streams: 3, link_streams: 2 } });
  const [first, second] = [await openLink(t, proxy.url), await openLink(t, proxy.url)];
  assert.equal((await new LinkClient(t, proxy.url).connect()).statusCode, 503);

  const answers = [];
  for (const [link, path] of [
    [first, "/stream/a"],
    [first, "/stream/b"],
    [first, "/short"],
    [second, "/stream/c"],
    [second, "/short"],
  ]) {
    answers.push((await link.open(path)).answer);
  }
  assert.deepEqual(answers, ["carried", "carried", "whole", "carried", "whole"]);
  for (const cause of ["links", "streams", "link_streams"]) {
    assert.equal(await metric(proxy, `refusals_total{cause="${cause}"}`), 1, cause);
  }
});

test("a link resumes at its offset, and one that stays away is given up with its streams", async (t) => {
  const app = await startApp(t);
  const proxy = await serveProxy(t, { targets: [{ url: app.url }], limits: { resume_seconds: 1 } });
  const link = await openLink(t, proxy.url);
  const stream = await link.open("/stream/a");
  for (const word of ["one", "two", "three"]) {
    link.cut();
    app.streams.a.write(word);
    await link.connect();
    await until(() => stream.text().endsWith(word));
  }
  assert.equal(stream.text(), "retry: 200\n\nonetwothree");
  assert.equal(await metric(proxy, "resumes_total"), 3);

  link.cut();
  await until(() => !app.streams.a, "the app's stream to close");
  assert.equal((await link.connect()).statusCode, 404);
  const left = await Promise.all(["links", "streams", "buffered_bytes"].map((name) => metric(proxy, name)));
  assert.deepEqual([left, await metric(proxy, "expiries_total")], [[0, 0, 0], 1]);
});

test("a malformed request is refused, and leaves the link whole", async (t) => {
  const app = await startApp(t);
  const proxy = await runProxy(t, app.url);
  const link = await openLink(t, proxy.url);
  const stream = await link.open("/stream/a");
  const route = `${proxy.url}/_tabwire/link`;
  for (const body of ["", "{", '{"received":99,"last_stream":1,"streams":[]}']) {
    assert.equal((await ask(route, { method: "POST", headers: link.headers, body })).statusCode, 400, body);
  }
  const newer = await ask(route, { headers: { ...link.headers, accept: "application/vnd.tabwire.proxy-link;v=2" } });
  assert.match(String(newer.body), /no known version/);
  app.streams.a.write("still here");
  await until(() => stream.text().endsWith("still here"));
});

test("in one process with the bridge, a link carries the app's streams and the bridge's", async (t) => {
  const app = await startApp(t);
  const node = await serveProxy(t, { targets: [{ url: app.url }] }, { apps: [APP] });
  const link = await openLink(t, node.url);
  const [own, bridged] = [await link.open("/stream/a"), await link.open(node.ssePath("news"))];
  await until(() => bridged.text().includes("subscription_succeeded"));
  await node.publish("news", "headline", "from the bridge");
  app.streams.a.write("from the app");
  await until(() => bridged.text().includes("from the bridge") && own.text().includes("from the app"));
});
