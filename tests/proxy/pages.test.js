// What the proxy adds to pages and to an app's own worker.
import assert from "node:assert/strict";
import { test } from "node:test";
import { ask } from "../support/http.js";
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
