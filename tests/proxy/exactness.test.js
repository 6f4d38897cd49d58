// A page reads through the proxy what it reads natively, and the app is asked the same.
import assert from "node:assert/strict";
import { test } from "node:test";
import zlib from "node:zlib";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { seeded } from "../support/random.js";
import { until } from "../support/wait.js";
import { fromPackage, script } from "./apps.js";
import { eventSourceScript, play, xhrScript } from "./scripts.js";
import { ASKS, metric, openTabs, runProxy, startApp, STREAM } from "./setup.js";

const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
const GZIP = { ...STREAM, "content-encoding": "gzip" };
const ZONE = await fromPackage("zone.js/bundles/zone.umd.js");
const SEEDS = process.env.SEED ? [Number(process.env.SEED)] : [1, 2, 3, 4, 5, 6, 7, 8, 9, 10];

/** Longer than the proxy waits for a body's end, and then for a head. */
const slowly = (response, body) => (response.write(body), setTimeout(() => response.end(), 150));
const late = (answer) => (response) => setTimeout(answer, 700, response);

const answers = (elsewhere) => ({
  quick: (response) => response.writeHead(200, STREAM).end("data: quick\n\n"),
  plain: (response) =>
    slowly(response.writeHead(200, "Fine", { ...STREAM, "x-own": ["1", "2"] }), ": hi\r\ndata:a\r\n\r\nhalf"),
  bytes: (response) => slowly(response.writeHead(200, { "content-type": "application/octet-stream" }), EVERY_BYTE),
  large: (response) => slowly(response.writeHead(200, STREAM), "data: 0123456789\n\n".repeat(40_000)),
  gzip: (response) => slowly(response.writeHead(200, GZIP), zlib.gzipSync("data: z\n\n".repeat(30_000))),
  ndjson: (response) => slowly(response.writeHead(201, { "content-type": "application/x-ndjson" }), "{}\n{}\n"),
  cookie: (response) => slowly(response.writeHead(200, { ...STREAM, "set-cookie": "s=1; Path=/case; HttpOnly" }), "a"),
  json: (response) => response.writeHead(401, { "content-type": "application/json" }).end("{}"),
  empty: (response) => response.writeHead(204).end(),
  moved: (response) => response.writeHead(307, { location: "plain" }).end(),
  seeOther: (response) => response.writeHead(303, { location: "/case/plain" }).end(),
  away: (response) => response.writeHead(307, { location: `${elsewhere}/case/open` }).end(),
  open: (response) => response.writeHead(200, { "access-control-allow-origin": "*" }).end("elsewhere"),
  late: late((response) => response.writeHead(200, STREAM).end("data: late\n\n")),
  lateRefusal: late((response) => response.writeHead(429, { "cache-control": "private" }).end("no")),
  lateEmpty: late((response) => response.writeHead(204).end()),
  lateCookie: late((response) => response.writeHead(200, { "set-cookie": "late=1" }).end("whole")),
  lateMoved: late((response) => response.writeHead(302, { location: "plain" }).end()),
});

/** Headers that a connection or a clock decides, and the codings, of which the app is offered only gzip. */
const INCIDENTAL = /^(date|connection|keep-alive|transfer-encoding|priority|te|x-forwarded-.*|accept-encoding)$/;

function comparable(value, origin, elsewhere) {
  const text = JSON.stringify(value, (key, field) => (INCIDENTAL.test(key) ? undefined : field));
  return JSON.parse(text.replaceAll(new URL(origin).host, "site").replaceAll(new URL(elsewhere).host, "elsewhere"));
}

/** Gives a tab on an app with these routes, with the proxy or without. */
async function start(t, browser, isProxied, routes) {
  const app = await startApp(t, routes);
  const proxy = isProxied ? await runProxy(t, app.url) : undefined;
  const { url } = proxy ?? app;
  const [tab] = isProxied ? await openTabs(browser, url) : [await browser.open(url)];
  return { app, proxy, url, tab };
}

async function fetchEach(t, browser, isProxied) {
  const routes = { "/case": ({ url }, response) => cases[url.split(/[/?]/)[2]](response) };
  const other = await startApp(t, routes);
  const cases = answers(other.url);
  const forget = ["s=; Path=/case; Max-Age=0", "late=; Path=/case; Max-Age=0"];
  routes["/forget"] = (_, response) => response.setHeader("set-cookie", forget).end();
  const { app, proxy, url, tab } = await start(t, browser, isProxied, routes);
  await tab.evaluate(() => fetch("/forget"));
  const results = {};
  for (const name of Object.keys(cases)) {
    const inits = [{ headers: ASKS }, { method: "POST", headers: ASKS, body: "question" }];
    if (name === "away") inits.push({ headers: ASKS, redirect: "manual" }, { headers: ASKS, redirect: "error" });
    for (const init of name.startsWith("late") ? inits.slice(1) : inits) {
      const read = await tab.evaluate((path, options) => window.read("it", path, options), `/case/${name}?q=1`, init);
      const asked = [app, other]
        .flatMap(({ requests }) => requests.splice(0))
        .filter((one) => one.url.startsWith("/case"));
      // Natively WebKit keeps a POST's `Origin` on the GET that a redirect turns it into. No other engine does.
      if (asked.at(-1).method === "GET" && name !== "away") delete asked.at(-1).headers.origin;
      // Browsers do not agree on what to tell a redirect's target of where the request began.
      if (name === "away")
        for (const part of ["site", "mode", "dest"]) delete asked.at(-1).headers[`sec-fetch-${part}`];
      results[`${init.redirect ?? init.method ?? "GET"} ${name}`] = comparable({ read, asked }, url, other.url);
    }
  }
  if (proxy) assert.equal(await metric(proxy, "links"), 1);
  return results;
}

inEachBrowser("exactness", (browser) => {
  test("status, headers, cookies, redirects and bytes are those of a native run", async (t) => {
    const native = await fetchEach(t, browser, false);
    const carried = await fetchEach(t, browser, true);
    for (const name of Object.keys(native)) assert.deepEqual({ [name]: carried[name] }, { [name]: native[name] });
  });

  test("a carried Response, and the patched globals, look like the browser's own", async (t) => {
    async function inspect(headers) {
      const abort = new AbortController();
      const response = await fetch("/stream/a", { headers, signal: abort.signal });
      const copy = response.clone();
      const attempt = (act) =>
        Promise.resolve()
          .then(act)
          .then(
            () => "done",
            (error) => error.name,
          );
      const source = new (class extends EventSource {})("/stream/b");
      const facts = {
        responses: [response, copy].map((it) => [
          it instanceof Response,
          new URL(it.url).pathname,
          it.type,
          Object.keys(it),
        ]),
        change: await attempt(() => response.headers.set("a", "b")),
        source: [
          source instanceof EventSource,
          source.constructor === EventSource,
          String(source),
          Object.keys(source),
        ],
        globals: [fetch, EventSource, XMLHttpRequest].map((it) => [it.name, it.length, /native code/.test(it)]),
      };
      const text = attempt(() => response.text());
      abort.abort();
      source.close();
      return { ...facts, aborted: await text };
    }
    const native = await (await start(t, browser, false)).tab.evaluate(inspect, ASKS);
    assert.deepEqual(await (await start(t, browser, true)).tab.evaluate(inspect, ASKS), native);
  });

  for (const [name, write] of Object.entries({ EventSource: eventSourceScript, XMLHttpRequest: xhrScript })) {
    test(`${name} gives the browser's own events, in the same order and states`, async (t) => {
      const sides = [await start(t, browser, false), await start(t, browser, true)];
      for (const seed of SEEDS) {
        const [native, carried] = await Promise.all(
          sides.map((side) => play(side, write(seeded(seed), browser.name), seed)),
        );
        assert.deepEqual(carried, native, `seed ${seed}`);
      }
      assert.equal(await metric(sides[1].proxy, 'refusals_total{cause="unmarked"}'), 0);
      assert.equal(await metric(sides[1].proxy, "links"), 1);
    });
  }

  test("under zone.js, listeners run in their zone, and an XMLHttpRequest is a task until its answer ends", async (t) => {
    const { app, proxy, tab } = await start(t, browser, true, { "/zone.js": script(ZONE) });
    await tab.evaluate(async (headers) => {
      await import("/zone.js");
      window.log = [];
      const onHasTask = (_, __, ___, { change, macroTask }) => change === "macroTask" && log.push(`task ${macroTask}`);
      Zone.current.fork({ name: "app", onHasTask }).run(() => {
        new EventSource("/stream/a").addEventListener("message", () => log.push(`message in ${Zone.current.name}`));
        const xhr = new XMLHttpRequest();
        xhr.addEventListener("load", () => log.push(`load in ${Zone.current.name}`));
        xhr.open("GET", "/stream/b");
        xhr.setRequestHeader("accept", headers.accept);
        xhr.send();
      });
    }, ASKS);
    await until(async () => (await metric(proxy, "streams")) === 2 && (await metric(proxy, "tickets")) === 0);
    app.streams.a.write("data: one\n\n");
    await tab.until(() => log.includes("message in app"));
    app.streams.b.end();
    assert.deepEqual(await tab.until(() => log.includes("task false") && log), [
      "task true",
      "message in app",
      "load in app",
      "task false",
    ]);
  });

  test("a body that breaks off gives its bytes and then an error, compressed or not", async (t) => {
    const { app, tab } = await start(t, browser, true);
    const flushed = zlib.gzipSync("so far", { finishFlush: zlib.constants.Z_SYNC_FLUSH });
    for (const [head, bytes, ending] of [
      [STREAM, "so far", "destroy"],
      [GZIP, flushed, "destroy"],
      [GZIP, flushed, "end"],
    ]) {
      let held;
      app.routes["/held"] = (_, response) => (held = response).writeHead(200, head).write(bytes);
      await tab.evaluate((headers) => void read("it", "/held", { method: "POST", headers }), ASKS);
      await tab.until(() => seen.it.text === "so far");
      held[ending]();
      assert.equal(await tab.until(() => seen.it.end), ending === "end" ? "clean" : "TypeError");
    }
  });

  test("a request that is stopped while it waits for its head is closed at the app at once", async (t) => {
    const waiting = [];
    const { proxy, tab } = await start(t, browser, true, { "/think": (_, response) => waiting.push(response) });
    await tab.evaluate((headers) => {
      void read("it", "/think", { method: "POST", headers });
      window.xhr = new XMLHttpRequest();
      xhr.open("POST", "/think");
      xhr.setRequestHeader("accept", headers.accept);
      xhr.send();
    }, ASKS);
    await tab.until(async () => (await tabwire.status()).streams === 2);
    await tab.evaluate(() => [seen.it.close(), xhr.abort()]);
    assert.equal(await tab.until(() => seen.it.end), "AbortError");
    await until(() => waiting.filter(({ destroyed }) => destroyed).length === 2, "the app to see both close");
    await until(async () => (await metric(proxy, "streams")) === 0);
  });

  test("an upload whose answer streams has its progress each time, and is carried from the second", async (t) => {
    const { app, proxy, tab } = await start(t, browser, true);
    await tab.evaluate(() => fetch("/ping", { method: "POST" }).then(() => fetch("/ping", { method: "POST" })));
    assert.equal(await metric(proxy, "links"), 0);
    for (const name of ["1", "2"]) {
      await tab.evaluate((path) => {
        window.xhr = new XMLHttpRequest();
        xhr.upload.onprogress = ({ loaded }) => (xhr.sent = loaded);
        xhr.open("POST", path);
        xhr.send("x".repeat(1_000_000));
      }, `/stream/${name}`);
      (await until(() => app.streams[name])).write("data: token\n\n");
      await tab.until(() => xhr.responseText.endsWith("token\n\n") && xhr.sent === 1_000_000);
    }
    assert.equal(await metric(proxy, "streams"), 1);
    assert.doesNotMatch(JSON.stringify(app.requests), /tabwire/i);
  });

  test("a request that the browser repeats, its ticket lost in a cut, gives one answer", async (t) => {
    let count = 0;
    const app = await startApp(t, {
      "/once": (_, response) => slowly(response.writeHead(200, STREAM), `answer ${++count};`),
    });
    const network = await startProxy(t, (await runProxy(t, app.url)).url);
    let isCut = false;
    network.rewrite = (chunk) => {
      if (isCut || !chunk.includes("202 Accepted")) return chunk;
      isCut = true;
      network.cut({ idleOnly: true });
      return Buffer.alloc(0);
    };
    const [tab] = await openTabs(browser, network.url);
    const ask = () => tab.evaluate((headers) => read("it", "/once", { headers }), ASKS);
    // A browser repeats a request only on a connection that it has used before.
    const first = await ask();
    const { text, end } = first.end === "clean" ? first : await ask();
    assert.deepEqual([isCut, text, end], [true, "answer 2;", "clean"]);
  });
});
