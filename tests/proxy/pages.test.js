// The page script's tag. The proxy adds it to pages, and its prefix in an app's own worker to the pages that come from
// that worker's cache. The two must agree.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { injector, tagFor } from "../../www/src/proxy/service-worker/tag.js";
import { ask } from "../support/http.js";
import { runProxy, startApp } from "./setup.js";

const NAVIGATION = { accept: "text/html", "sec-fetch-dest": "document", host: "app.example.com" };
const TAG = /<script src="\/_tabwire\/tabwire\.js(?:\?v=\w+)?"([^>]*)><\/script>/;
const WORKER = '"use strict";\nself.addEventListener("fetch", () => {});';

globalThis.location = new URL("https://app.example.com/");

const app = await startApp(
  { after },
  {
    "/": ({ headers }, response) => {
      const { head, page } = JSON.parse(decodeURIComponent(headers["x-case"]));
      response.writeHead(200, { "content-type": "text/html", ...head }).end(page, "latin1");
    },
    "/sw.js": (_, response) => response.writeHead(200, { "content-type": "text/javascript" }).end(WORKER),
  },
);
const proxy = await runProxy({ after }, app.url);

async function throughProxy(page, head = {}) {
  const headers = { ...NAVIGATION, "x-case": encodeURIComponent(JSON.stringify({ head, page })) };
  return (await ask(proxy.url, { headers })).body.toString("latin1");
}

async function throughWorker(page, chunkBytes) {
  const bytes = Buffer.from(page, "latin1");
  const chunks = Array.from({ length: Math.ceil(bytes.length / chunkBytes) }, (_, n) =>
    bytes.subarray(n * chunkBytes, (n + 1) * chunkBytes),
  );
  const tagged = ReadableStream.from(chunks).pipeThrough(injector(tagFor(new Headers())));
  return Buffer.from(await new Response(tagged).arrayBuffer()).toString("latin1");
}

test("the tag has the same place in a page, whoever adds it", async () => {
  const pages = [
    "<!doctype html><html><head><meta charset=utf-8>@<base href=//cdn><script>a<b</script>",
    "\xEF\xBB\xBF<!DOCTYPE html>\r\n<!-- <head> --><HTML lang='e>n'>\r\n<HEAD>\r\n@<TITLE>x</TITLE>",
    `<html><head>@<meta http-equiv='Content-Security-Policy' content="script-src 'none'">`,
    "<meta http-equiv=Content-Type content='text/html; charset=latin1'>@<p title=\xE9>caf\xE9 <b",
    "<html><head></head>@<body onload=go()><header>",
    "@<header>",
    "plain text",
    ' {"html": "<html><p>"}',
    "\xFF\xFE<\0p\0>\0<h>\0",
  ];
  for (const expected of pages) {
    const page = expected.replace("@", "");
    const tagged = await throughProxy(page);
    assert.equal(tagged.replace(TAG, "@"), expected);
    for (const chunkBytes of [1, 7, 1000]) {
      assert.equal((await throughWorker(page, chunkBytes)).replace(TAG, "@"), expected);
      assert.equal(await throughWorker(tagged, chunkBytes), tagged, "a page gets no second tag");
    }
  }
});

test("the tag goes only where its policy lets it run, whoever adds it", async () => {
  const cases = [
    ["img-src 'none'", ""],
    ["default-src 'self'; img-src *", ` data-policy="default-src 'self'"`],
    ["script-src https://*.example.com:443", ` data-policy="script-src https://*.example.com:443"`],
    ["script-src-elem app.example.com/_tabwire/", ""],
    ["script-src-elem app.example.com:*", ""],
    ["script-src 'nonce-a+b=' 'sha256-x' 'strict-dynamic'", ` nonce="a+b=" data-policy="script-src 'strict-dynamic'"`],
    ["script-src 'nonce-old'; script-src-elem 'nonce-new'", ` nonce="new" data-policy="script-src"`],
    ["script-src-elem 'self', script-src-elem 'nonce-two'", ` nonce="two"`],
    [`worker-src "><b>&`, ` data-policy="worker-src &quot;>&lt;b>&amp;"`],
    ["sandbox allow-scripts", ""],
    ["sandbox"],
    ["script-src 'nonce-one', script-src 'nonce-two'"],
    ["script-src 'self' 'strict-dynamic' 'sha256-abc'"],
    ["script-src app.example.com/static/ app.example.com:8443 data:"],
    [`script-src 'nonce-"><b>'`],
    ["default-src 'none'"],
  ];
  const attributesOf = (html) => /^<script src="[^"]*"(.*)><\/script>/.exec(html ?? "")?.[1];
  for (const [policy, expected] of cases) {
    for (const name of ["content-security-policy", "content-security-policy-report-only"]) {
      const head = { [name]: policy };
      assert.equal(attributesOf(await throughProxy("<p>", head)), expected, policy);
      assert.equal(attributesOf(tagFor(new Headers(head))), expected, policy);
    }
  }
});

test("the app's own worker gets the prefix and no gateway, and only when it is fetched as a worker", async () => {
  const fetchAs = async (headers) => String((await ask(`${proxy.url}/sw.js`, { headers })).body);
  const composed = await fetchAs({ "service-worker": "script", "sec-fetch-dest": "serviceworker" });
  assert.ok(composed.startsWith('"use strict";') && composed.includes("respondWith") && composed.endsWith(WORKER));
  assert.doesNotMatch(composed, /WebAssembly/);
  assert.equal(await fetchAs({ "sec-fetch-dest": "script" }), WORKER);
});
