// The gateway imported at the top of a worker that an app already has.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { register } from "../support/worker.js";
import { Feed } from "./feed.js";
import { bundle, page, startSite } from "./site.js";

const GATEWAY = `self.tabwireConfig = { rules: [{ path: "/alone", mode: "direct" }] };
importScripts("/sw.js");`;

const HOME = page();
const ASSET = "cached by the host";

const sha1 = (text) => createHash("sha1").update(text).digest("hex");

/** The ngsw.json that Angular's build would write for this site. */
const ANGULAR_MANIFEST = {
  configVersion: 1,
  timestamp: 1,
  index: "/",
  assetGroups: [
    { name: "app", installMode: "prefetch", updateMode: "prefetch", urls: ["/", "/asset.txt"], patterns: [] },
  ],
  dataGroups: [],
  hashTable: { "/": sha1(HOME), "/asset.txt": sha1(ASSET) },
  navigationUrls: [{ positive: true, regex: "^\\/.*$" }],
  navigationRequestStrategy: "performance",
};

const HOSTS = {
  Workbox: await bundle(new URL("workbox.worker.js", import.meta.url)),
  Angular: await readFile(
    new URL("../../node_modules/@angular/service-worker/ngsw-worker.js", import.meta.url),
    "utf8",
  ),
};

function watch(route) {
  const seen = (window[route] = []);
  const source = new EventSource(`/${route}`);
  source.onopen = () => (seen.open = true);
  source.onmessage = ({ data }) => seen.push(data);
}

async function shareAWorker(t, browser, host) {
  const site = await startSite(t);
  const feed = new Feed();
  let assetIsServed = true;
  site.serve("/", HOME);
  site.serve("/ngsw.json", JSON.stringify(ANGULAR_MANIFEST));
  site.serve("/host.js", host);
  site.serve("/worker.js", `${GATEWAY}\nimportScripts("/host.js");`);
  site.app.get("/asset.txt", (_, response) =>
    assetIsServed ? response.set("cache-control", "no-store").send(ASSET) : response.sendStatus(404),
  );
  site.app.get(["/shared", "/alone"], (request, response) => feed.stream(request, response));

  const first = await browser.open(site.url);
  await register(first, "/worker.js");
  const readAsset = () => first.evaluate(async () => (await fetch("/asset.txt")).text());
  assert.equal(await readAsset(), ASSET);
  await first.until(async () => (await caches.match("/asset.txt")) !== undefined);

  const tabs = [first, ...(await browser.openMany(2, site.url))];
  const streams = [...tabs.map((tab) => [tab, "shared"]), ...tabs.slice(0, 2).map((tab) => [tab, "alone"])];
  for (const [tab, route] of streams) {
    await tab.evaluate(watch, route);
    await tab.until((name) => window[name].open, route);
    if (tab === tabs.at(-1))
      await until(() => (site.tick(), site.streams === 1), "three tabs on one upstream", { interval: 75 });
  }
  await until(() => site.streams === 3, "one shared upstream and two direct ones");

  // Had the host fetched the direct stream itself, Chromium would lose its Last-Event-ID here.
  feed.publish("before");
  for (const [tab, route] of streams) await tab.until((name) => window[name].length > 0, route);
  site.cut();
  feed.publish("missed");
  for (const [tab, route] of streams) {
    assert.deepEqual(await tab.until((name) => window[name].length > 1 && window[name], route), ["before", "missed"]);
  }

  assetIsServed = false;
  assert.equal(await readAsset(), ASSET, "the host worker still answers from its cache");
}

inEachBrowser("ahead of another worker", (browser) => {
  for (const [title, host] of Object.entries(HOSTS)) {
    test(`streams are shared and resume, and ${title}'s cache still works`, (t) => shareAWorker(t, browser, host));
  }
});
