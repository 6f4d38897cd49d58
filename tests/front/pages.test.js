// Which answers get the tag, and that nothing else of them changes.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { test } from "node:test";
import zlib from "node:zlib";
import { ask } from "../support/http.js";
import { startNginx } from "../support/nginx.js";
import { until } from "../support/wait.js";
import { HTML, NAVIGATION, PAGE, runProxy, serveProxy, startApp, TAG, textOf, zstdFrame } from "./setup.js";

const TAGGED = PAGE.replace("<title>", "@<title>");
const SCRIPT = { accept: "*/*", "sec-fetch-dest": "empty" };

async function start(t, handler) {
  const app = await startApp(t, handler);
  const proxy = await runProxy(t, app.url);
  return { app, proxy, visit: (headers) => ask(proxy.url, { headers: { ...NAVIGATION, ...headers } }) };
}

/** Gives a function that has the app send this body and head, and gives what the client then gets. */
async function startMirror(t) {
  let next;
  const { proxy } = await start(t, (_, response) => response.writeHead(200, next.head).end(Buffer.from(next.body)));
  return (body, head = {}, headers = NAVIGATION) => {
    next = { body, head: { ...HTML, "content-length": Buffer.byteLength(body), ...head } };
    return ask(proxy.url, { headers });
  };
}

test("a page gets the tag and nothing else, in every coding that browsers read", async (t) => {
  const through = await startMirror(t);
  const gzip = zlib.gzipSync(PAGE);
  const halves = [PAGE.slice(0, 70), PAGE.slice(70)];
  const bodies = [
    ["identity", PAGE],
    ["gzip", gzip],
    ["gzip", gzip.subarray(0, -8)],
    ["gzip", Buffer.concat([gzip, Buffer.from("\n<!-- served in 3 ms -->")])],
    ["gzip", Buffer.concat(halves.map((half) => zlib.gzipSync(half)))],
    ["deflate", zlib.deflateSync(PAGE)],
    ["deflate", zlib.deflateRawSync(PAGE)],
    ["br", zlib.brotliCompressSync(PAGE)],
    ["zstd", Buffer.concat(halves.map(zstdFrame))],
  ];
  for (const [coding, body] of bodies) {
    assert.equal(textOf(await through(body, { "content-encoding": coding })).replace(TAG, "@"), TAGGED, coding);
  }
  const plain = await through(gzip, { "content-encoding": "gzip" }, { ...NAVIGATION, "accept-encoding": "gzip;q=0" });
  assert.equal(String(plain.body).replace(TAG, "@"), TAGGED);
  const { headers, body } = await through(PAGE);
  assert.equal(Number(headers["content-length"]), body.length);
});

test("a compressed page that is at hand whole leaves with a length, and any other as it comes", async (t) => {
  const through = await startMirror(t);
  const piece = 64 << 10;
  for (const length of [PAGE.length, piece - 1, piece, piece + 1, 3 * piece]) {
    const page = PAGE.padEnd(length - Buffer.byteLength(PAGE) + PAGE.length);
    const answer = await through(zlib.gzipSync(page), { "content-encoding": "gzip" });
    assert.equal(textOf(answer).replace(TAG, ""), page);
    if (length !== piece) assert.equal("content-length" in answer.headers, length < piece, `${length} bytes`);
  }
});

test("a compressed page that is cut short is never passed on as whole", async (t) => {
  const through = await startMirror(t);
  await assert.rejects(through(zstdFrame(PAGE).subarray(0, -5), { "content-encoding": "zstd" }));
  const endless = zlib.gzipSync(PAGE, { finishFlush: zlib.constants.Z_SYNC_FLUSH });
  const { body } = await through(endless, { "content-encoding": "gzip" });
  assert.throws(() => zlib.gunzipSync(body), /unexpected end/);
  assert.equal(String(zlib.gunzipSync(body, { finishFlush: zlib.constants.Z_SYNC_FLUSH })).replace(TAG, "@"), TAGGED);
});

test("whatever is not a navigation's page, or cannot be rewritten safely, passes as it came", async (t) => {
  const through = await startMirror(t);
  const json = JSON.stringify({ html: PAGE });
  const cases = {
    "JSON, asked for": [json, {}, { accept: "application/json" }],
    "JSON, navigated to": [json],
    curl: [PAGE, {}, { accept: "*/*" }],
    "a script": [PAGE, {}, SCRIPT],
    "Turbo on plain HTTP": [PAGE, {}, { accept: "text/html, application/xhtml+xml" }],
    "UTF-16": [Buffer.from("\ufeff<p>格㹲 <b>", "utf16le")],
    "UTF-16, by its header": [Buffer.from("格㹲", "utf16le"), { "content-type": "text/html; charset=utf-16le" }],
    "no-transform": [PAGE, { "cache-control": "max-age=5, No-Transform" }],
    "a policy that is not ASCII": [PAGE, { "content-security-policy": "script-src 'none'; report-uri /\xc3\xa9" }],
    "a download": [PAGE, { "content-disposition": "attachment" }],
    "empty gzip": ["", { "content-encoding": "gzip" }],
    "false gzip": [PAGE, { "content-encoding": "gzip" }],
    "an unknown coding": [PAGE, { "content-encoding": "dcb" }],
  };
  for (const [name, [sent, head, request]] of Object.entries(cases)) {
    const { headers, body } = await through(sent, { etag: '"v1"', ...head }, request);
    assert.deepEqual(body, Buffer.from(sent), name);
    assert.deepEqual([headers.etag, headers["content-encoding"]], ['"v1"', head?.["content-encoding"]], name);
  }
});

test("a page reaches the browser as it is written, even if its head comes long before", async (t) => {
  const gzip = zlib.createGzip({ flush: zlib.constants.Z_SYNC_FLUSH });
  const { proxy } = await start(t, (_, response) => {
    response.writeHead(200, { ...HTML, "content-encoding": "gzip" }).flushHeaders();
    gzip.pipe(response);
  });
  const request = http.get(proxy.url, { agent: false, headers: NAVIGATION });
  const [response] = await once(request, "response");
  t.after(() => request.destroy());
  let text = "";
  response.on("error", () => {});
  response.pipe(zlib.createGunzip()).on("data", (chunk) => (text += chunk));
  gzip.write("<!doctype html><p>so far");
  await until(() => TAG.test(text) && text.endsWith("so far"));
  gzip.write(", and more");
  await until(() => text.endsWith("and more"));
});

test("each client revalidates its own variant, and a write still matches", async (t) => {
  const { proxy, visit } = await start(t, ({ method, headers }, response) => {
    if (method === "PUT") return response.writeHead(headers["if-match"] === '"v1"' ? 204 : 412).end();
    if (headers["if-none-match"] === '"v1"') return response.writeHead(304, { etag: '"v1"', vary: "Cookie" }).end();
    response.writeHead(200, { ...HTML, etag: '"v1"', vary: "Cookie" }).end(PAGE);
  });
  const replaced = await visit({ "if-none-match": '"v1"' });
  assert.match(textOf(replaced), TAG);
  const { etag, vary } = replaced.headers;
  const kept = await visit({ "if-none-match": etag });
  assert.deepEqual([kept.statusCode, kept.headers.etag, kept.headers.vary], [304, etag, vary]);

  assert.equal(textOf(await visit({ ...SCRIPT, "if-none-match": etag })), PAGE);
  const script = await visit({ ...SCRIPT, "if-none-match": '"v1"' });
  assert.deepEqual([script.statusCode, script.headers.etag, script.headers.vary], [304, '"v1"', vary]);
  assert.equal((await ask(proxy.url, { method: "PUT", headers: { "if-match": etag } })).statusCode, 204);
});

test("a PDF in a tab is revalidated", async (t) => {
  const { visit } = await start(t, ({ headers }, response) => {
    if (headers["if-none-match"]) response.writeHead(304, { etag: '"v1"' }).end();
    else response.writeHead(200, { "content-type": "application/pdf", etag: '"v1"' }).end("%PDF");
  });
  const { statusCode, headers } = await visit({ "if-none-match": '"v1"' });
  assert.deepEqual([statusCode, headers.etag], [304, '"v1"']);
});

test("a cache in front keeps a page for each person, and the tag for navigations alone", async (t) => {
  const { app, proxy } = await start(t, ({ headers }, response) => {
    response.writeHead(200, { ...HTML, vary: "Cookie", "cache-control": "max-age=600" }).end(`<p>${headers.cookie}`);
  });
  const cache = await startNginx(t, `location / { proxy_pass ${proxy.url}; proxy_cache pages; }`, {
    http: "proxy_cache_path cache keys_zone=pages:1m;",
  });
  const kinds = {
    "/secure": [SCRIPT, NAVIGATION],
    "/plain": [{ accept: "*/*" }, { accept: "text/html", "upgrade-insecure-requests": "1" }],
  };
  for (const [path, [script, navigation]] of Object.entries(kinds)) {
    const read = async (kind, cookie) => textOf(await ask(cache.url + path, { headers: { ...kind, cookie } }));
    for (const name of ["ann", "bob", "ann", "bob"]) {
      assert.equal(await read(script, name), `<p>${name}`);
      assert.equal((await read(navigation, name)).replace(TAG, "@"), `@<p>${name}`);
    }
  }
  assert.ok(app.requests.length < 16, "the cache was used");
});

test("a roll-out gives the tag to chosen paths, and to a share of browsers that only grows", async (t) => {
  const app = await startApp(t, (_, response) => response.writeHead(200, HTML).end(PAGE));
  const config = (percent) => ({ targets: [{ url: app.url }], rollout: { paths: ["/inbox"], percent } });
  const proxy = await serveProxy(t, config(30));
  async function visit(path, cookie = "") {
    const { headers, body } = await ask(proxy.url + path, { headers: { ...NAVIGATION, cookie: `theme=é; ${cookie}` } });
    return { hasTag: TAG.test(body), cookie: headers["set-cookie"]?.[0].split(";")[0], vary: headers.vary };
  }
  assert.deepEqual(await visit("/inboxes"), { hasTag: false, cookie: undefined, vary: "Sec-Fetch-Dest" });
  const browsers = [];
  while (browsers.length < 60) browsers.push(await visit("/inbox/1"));
  assert.equal(new Set(browsers.map(({ hasTag }) => hasTag)).size, 2);
  for (const { hasTag, cookie } of browsers) {
    assert.equal(hasTag, Number(cookie.split("=")[1]) < 30);
    assert.deepEqual(await visit("/inbox", cookie), { hasTag, cookie: undefined, vary: "Sec-Fetch-Dest, Cookie" });
  }

  await proxy.reload({ proxy: config(31) });
  assert.equal((await visit("/inbox", "tabwire-rollout=30")).hasTag, true);
  await proxy.reload({ proxy: config(0) });
  assert.equal((await visit("/inbox", "tabwire-rollout=0")).hasTag, false);
  assert.match(await proxy.reload({ proxy: config(101) }), /proxy\.rollout\.percent is 101/);
});
