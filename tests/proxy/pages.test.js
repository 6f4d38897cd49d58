// What the proxy adds to pages and to an app's own worker.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { test } from "node:test";
import zlib from "node:zlib";
import { ask } from "../support/http.js";
import { until } from "../support/wait.js";
import { runProxy, serveProxy, startApp } from "./setup.js";

const HTML = { "content-type": "text/html" };
const NAVIGATION = { accept: "text/html", "sec-fetch-dest": "document" };
const PAGE = "<!doctype html><html><head><meta charset=utf-8><title>Café</title></head><body>text</body></html>";
const TAG = /<script src="\/_tabwire\/tabwire\.js\?v=\w+"[^>]*><\/script>/;

async function start(t, route) {
  const app = await startApp(t, { "/": route });
  const proxy = await runProxy(t, app.url);
  return { app, proxy, visit: (headers) => ask(proxy.url, { headers: { ...NAVIGATION, ...headers } }) };
}

test("a page gets the tag and nothing else, however it is compressed", async (t) => {
  const codings = {
    identity: Buffer.from,
    gzip: zlib.gzipSync,
    deflate: zlib.deflateSync,
    br: zlib.brotliCompressSync,
  };
  const { visit } = await start(t, ({ headers }, response) => {
    const [coding] = headers["accept-encoding"].split(",");
    response.writeHead(200, { ...HTML, "content-encoding": coding }).end(codings[coding](PAGE));
  });
  for (const coding of Object.keys(codings)) {
    const { headers, body } = await visit({ "accept-encoding": `${coding}, gzip` });
    const text = String(headers["content-encoding"] === "gzip" ? zlib.gunzipSync(body) : body);
    assert.equal(text.replace(TAG, "@"), PAGE.replace("<title>", "@<title>"), coding);
  }
});

test("a compressed page that is still being written reaches the browser as it comes", async (t) => {
  const { proxy } = await start(t, (_, response) => {
    const gzip = zlib.createGzip({ flush: zlib.constants.Z_SYNC_FLUSH });
    gzip.pipe(response.writeHead(200, { ...HTML, "content-encoding": "gzip" }));
    gzip.write("<!doctype html><p>so far");
  });
  const request = http.get(proxy.url, { agent: false, headers: { ...NAVIGATION, "accept-encoding": "gzip" } });
  const [response] = await once(request, "response");
  t.after(() => request.destroy());
  let text = "";
  response.on("error", () => {});
  response.pipe(zlib.createGunzip()).on("data", (chunk) => (text += chunk));
  await until(() => TAG.test(text) && text.endsWith("so far"));
});

test("the tag carries the page's nonce, and stays out where the policy would block it", async (t) => {
  const { visit } = await start(t, ({ headers }, response) => {
    response.writeHead(200, { ...HTML, "content-security-policy": headers["x-policy"] }).end(PAGE);
  });
  const policy = "script-src 'nonce-abc123==' 'strict-dynamic'";
  const admitted = await visit({ "x-policy": policy });
  assert.match(TAG.exec(admitted.body)[0], / nonce="abc123=="/);
  assert.equal(admitted.headers["content-security-policy"], policy);
  assert.equal(String((await visit({ "x-policy": "default-src 'none'" })).body), PAGE);
});

test("HTML that a script fetches is left alone", async (t) => {
  const { visit } = await start(t, (_, response) => response.writeHead(200, HTML).end(PAGE));
  assert.equal(String((await visit({ "sec-fetch-dest": "empty" })).body), PAGE);
});

test("a copy cached before the proxy came is replaced, and one with the tag is revalidated", async (t) => {
  const { visit } = await start(t, ({ headers }, response) => {
    const isFresh = headers["if-none-match"] === '"v1"';
    response.writeHead(isFresh ? 304 : 200, { ...HTML, etag: '"v1"' }).end(isFresh ? undefined : PAGE);
  });
  const replaced = await visit({ "if-none-match": '"v1"' });
  assert.match(String(replaced.body), TAG);
  const revalidated = await visit({ "if-none-match": replaced.headers.etag });
  assert.deepEqual([revalidated.statusCode, revalidated.headers.etag], [304, replaced.headers.etag]);
});

test("the app's own worker follows the gateway in one script, and only when it is fetched as a worker", async (t) => {
  const script = '"use strict";\nself.addEventListener("fetch", () => {});';
  const { visit } = await start(t, (_, response) => {
    response.writeHead(200, { "content-type": "text/javascript" }).end(script);
  });
  const composed = String((await visit({ "service-worker": "script", "sec-fetch-dest": "serviceworker" })).body);
  assert.ok(composed.startsWith('"use strict";') && composed.includes("Tabwire gateway") && composed.endsWith(script));
  assert.equal(String((await visit({ "sec-fetch-dest": "script" })).body), script);
});

test("the pusher option sets data-pusher on the tag", async (t) => {
  const proxy = await serveProxy(t, { targets: [{ url: (await startApp(t)).url }], pusher: true });
  assert.match(TAG.exec((await ask(proxy.url, { headers: NAVIGATION })).body)[0], / data-pusher/);
});
