// The nginx blocks are read from the manual, so the manual is what is tested.
import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import path from "node:path";
import test from "node:test";
import { gzipSync } from "node:zlib";
import express from "express";
import { ROOT } from "../../scripts/programs.js";
import { askedToRetry, tabwire } from "../bridge/helpers.js";
import { startBridge } from "../support/bridge.js";
import { launch } from "../support/browser.js";
import { startNginx } from "../support/nginx.js";
import { listen, tempDir } from "../support/scope.js";
import { connect } from "../support/socket.js";
import { openStream } from "../support/sse.js";
import { until } from "../support/wait.js";

/** A site's own rule for scripts, which a regular expression of ours would lose to. */
const SCRIPTS = String.raw`location ~ \.js$ { return 410; }`;

async function block(page, word) {
  const manual = await readFile(path.join(ROOT, "docs", page), "utf8");
  return [...manual.matchAll(/```nginx\n(.*?)```/gs)].find(([, text]) => text.includes(word))[1];
}

test("behind deployment.md's block, a plain EventSource outlasts a stop of the bridge, and misses nothing", async (t) => {
  const bridge = await startBridge(t);
  const text = (await block("deployment.md", "/rt/")).replaceAll("http://127.0.0.1:6001", bridge.url);
  const [, http, server] = /^(.*)server {\s*listen 443 ssl;(.*)}\s*$/s.exec(text);
  const page = `location = /page.html { return 200 "<!doctype html>"; }`;
  const nginx = await startNginx(t, `${SCRIPTS} ${page} ${server}`, { http });
  for (const file of ["/sw.js", "/tabwire.js"]) assert.equal((await fetch(nginx.url + file)).status, 200);
  assert.equal((await fetch(`${nginx.url}/rt/fleet`, { method: "POST", body: "{}" })).status, 200);
  await connect(t, { url: `${nginx.url}/rt`, app: bridge.app }, ["a"]);

  const url = `${nginx.url}/rt${bridge.ssePath("a")}`;
  const tab = await (await launch(t)).open(`${nginx.url}/page.html`);
  await tab.evaluate((address) => {
    window.seen = [];
    const source = new EventSource(address);
    source.addEventListener("pusher:subscription_succeeded", () => (window.isSubscribed = true));
    source.addEventListener("message", ({ data }) => seen.push(data));
  }, url);
  await tab.until(() => window.isSubscribed);

  await bridge.stop();
  await until(() => /connect\(\) failed.*\/sse/.test(nginx.logs), "the tab to find the bridge away");
  await askedToRetry(await openStream(t, url));
  assert.equal((await fetch(`${nginx.url}/rt/app/${bridge.app.key}/subscribe`, { method: "POST" })).status, 502);
  await bridge.start();
  await bridge.publish("a", "message", "meanwhile");
  assert.deepEqual(await tab.until(() => seen.length > 0 && seen), ["meanwhile"]);
});

test("adoption.md's block tags cached and compressed pages, and changes nothing else", async (t) => {
  const app = express().use((request, response) => {
    const text = `<html><head></head>${request.get("host")} ${request.get("x-forwarded-proto")}`;
    const isCompressed = /gzip/.test(request.get("accept-encoding"));
    response.type(request.path === "/" ? "html" : "txt").set("etag", '"1"');
    response.set(isCompressed ? { "content-encoding": "gzip" } : {}).send(isCompressed ? gzipSync(text) : text);
  });
  const [url, files] = [await listen(t, createServer(app)), await tempDir(t)];
  await tabwire(["assets", files]);
  await writeFile(path.join(files, "worker.js"), 'importScripts("/sw.js");');
  const pasted = (await block("adoption.md", "sub_filter")) + (await block("adoption.md", "/worker.js"));
  const site = `proxy_set_header Host shop.test; proxy_set_header X-Forwarded-Proto https; ${SCRIPTS}`;
  const nginx = await startNginx(t, site + pasted.replaceAll("/srv/tabwire", files).replace("http://app", url));

  const cached = { "if-none-match": '"1"', "cache-control": "max-age=0" };
  const page = await fetch(nginx.url, { headers: { accept: "text/html", ...cached } });
  assert.equal(await page.text(), '<html><head><script src="/tabwire.js"></script></head>shop.test https');
  assert.equal((await fetch(`${nginx.url}/data`)).headers.get("content-encoding"), "gzip");
  assert.equal((await fetch(`${nginx.url}/data`, { headers: cached })).status, 304);
  for (const file of ["/sw.js", "/tabwire.js", "/worker.js"]) assert.equal((await fetch(nginx.url + file)).status, 200);
});
