// A page reads through the proxy what it reads natively, and the app is asked the same.
import assert from "node:assert/strict";
import { test } from "node:test";
import zlib from "node:zlib";
import { until } from "../support/wait.js";
import { inEachBrowser, metric, openTabs, runProxy, startApp, STREAM } from "./setup.js";

const ASKS = { accept: "text/event-stream" };
const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));

const ANSWERS = {
  plain: (response) => response.writeHead(200, "Fine", { ...STREAM, "x-own": "1" }).end(": hi\r\ndata:a\r\n\r\nhalf"),
  bytes: (response) => response.writeHead(200, { "content-type": "text/event-stream" }).end(EVERY_BYTE),
  large: (response) => response.writeHead(200, STREAM).end("data: 0123456789\n\n".repeat(40_000)),
  gzip: (response) =>
    response.writeHead(200, { ...STREAM, "content-encoding": "gzip" }).end(zlib.gzipSync("data: z\n\n")),
  ndjson: (response) => response.writeHead(201, { "content-type": "application/x-ndjson" }).end("{}\n{}\n"),
  late: (response) => setTimeout(() => response.writeHead(200, STREAM).end("data: late\n\n"), 700),
  lateRefusal: (response) => setTimeout(() => response.writeHead(429, { "cache-control": "private" }).end("no"), 700),
  cookie: (response) => response.writeHead(200, { ...STREAM, "set-cookie": "s=1; Path=/case; HttpOnly" }).end(),
  json: (response) => response.writeHead(401, { "content-type": "application/json" }).end("{}"),
  empty: (response) => response.writeHead(204).end(),
  moved: (response) => response.writeHead(307, { location: "plain" }).end(),
  seeOther: (response) => response.writeHead(303, { location: "/case/plain" }).end(),
  none: (response) => response.destroy(),
};

/** Headers that a connection or a clock decides. */
const INCIDENTAL = /^(date|connection|keep-alive|transfer-encoding|priority|te|x-forwarded-.*)$/;

function comparable(value, origin) {
  const text = JSON.stringify(value, (key, field) => (INCIDENTAL.test(key) ? undefined : field));
  return JSON.parse(text.replaceAll(new URL(origin).host, "site"));
}

async function run(browser, t, isProxied) {
  const app = await startApp(t, { "/case": ({ url }, response) => ANSWERS[url.split(/[/?]/)[2]](response) });
  app.routes["/forget"] = (_, response) => response.setHeader("set-cookie", "s=; Path=/case; Max-Age=0").end();
  const proxy = isProxied && (await runProxy(t, app.url));
  const { url } = proxy || app;
  const [tab] = isProxied ? await openTabs(browser, url) : [await browser.open(url)];
  await tab.evaluate(() => fetch("/forget"));
  const results = {};
  for (const name of Object.keys(ANSWERS)) {
    for (const init of [{ headers: ASKS }, { method: "POST", headers: { ...ASKS, "x-own": "1" }, body: "question" }]) {
      const read = await tab.evaluate((path, options) => window.read("it", path, options), `/case/${name}?q=1`, init);
      // A browser repeats a request whose connection closes unanswered, a number of times of its own choosing.
      const asked = app.requests.splice(0).filter((request) => name !== "none" && request.url.startsWith("/case"));
      // Natively WebKit keeps a POST's `Origin` on the GET that a 303 turns it into. No other engine sends it there.
      if (name === "seeOther" && browser.name === "webkit") delete asked.at(-1).headers.origin;
      results[`${init.method ?? "GET"} ${name}`] = comparable({ read, asked }, url);
    }
  }
  if (proxy) assert.equal(await metric(proxy, "links"), 1);
  return results;
}

inEachBrowser("exactness", (browser) => {
  test("status, headers, cookies and bytes are those of a native run", async (t) => {
    const native = await run(browser, t, false);
    const carried = await run(browser, t, true);
    for (const name of Object.keys(native)) assert.deepEqual({ [name]: carried[name] }, { [name]: native[name] });
  });

  test("a body that breaks off gives its bytes and then an error", async (t) => {
    const app = await startApp(t);
    const [tab] = await openTabs(browser, (await runProxy(t, app.url)).url);
    await tab.evaluate((headers) => void read("it", "/stream/a", { method: "POST", headers }), ASKS);
    await tab.until(() => seen.it.text === "retry: 200\n\n");
    app.streams.a.destroy();
    assert.notEqual(await tab.until(() => seen.it.end), "clean");
  });

  test("a POST that is aborted before its late head fails at once, and is closed at the app", async (t) => {
    const responses = [];
    const app = await startApp(t, { "/think": (_, response) => responses.push(response) });
    const [tab] = await openTabs(browser, (await runProxy(t, app.url)).url);
    await tab.evaluate((headers) => void read("it", "/think", { method: "POST", headers }), ASKS);
    const response = await until(() => responses[0]);
    await tab.evaluate(() => seen.it.close());
    assert.equal(await tab.until(() => seen.it.end), "AbortError");
    response.writeHead(200, STREAM).write("data: too late\n\n");
    await until(() => response.destroyed, "the app to see the close");
  });

  test("an XMLHttpRequest that streams is carried from its second request, and no other request is touched", async (t) => {
    const app = await startApp(t);
    const proxy = await runProxy(t, app.url);
    const [tab] = await openTabs(browser, proxy.url);
    await tab.evaluate(() => fetch("/ping", { method: "POST" }).then(() => fetch("/ping", { method: "POST" })));
    assert.equal(await metric(proxy, "links"), 0);
    for (const name of ["1", "2"]) {
      await tab.evaluate((path) => {
        window.xhr = new XMLHttpRequest();
        xhr.open("POST", path);
        xhr.send("question");
      }, `/stream/${name}`);
      await until(() => app.streams[name]);
      app.streams[name].write("data: token\n\n");
      await tab.until(() => xhr.responseText.endsWith("token\n\n"));
    }
    assert.equal(await metric(proxy, "streams"), 1);
    assert.doesNotMatch(JSON.stringify(app.requests), /tabwire/i);
  });
});
