// Two nodes beside nginx, with the manual's own configuration.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { startNginx } from "../support/nginx.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { inEachBrowser, metric, openTabs, runProxy, startApp } from "./setup.js";

const [, BLOCK] = /```nginx\n(.*?)```/s.exec(readFileSync(new URL("../../docs/proxy.md", import.meta.url), "utf8"));

function startSidecar(t, app, nodes) {
  const ports = { 3000: new URL(app.url).port, 6001: nodes[0].port, 6002: nodes[1].port };
  const config = BLOCK.replace(/:(3000|6001|6002)\b/g, (_, port) => `:${ports[port]}`);
  const [, http, server] = /^(.*)\nserver \{\n\s*listen \S+(.*)\}\s*$/s.exec(config);
  return startNginx(t, server, { http, main: "worker_shutdown_timeout 100ms;" });
}

inEachBrowser("beside nginx", (browser) => {
  test("streams go on through a reload, move when a node dies, and do without any", async (t) => {
    const app = await startApp(t);
    // As any app behind nginx must, or its events wait in nginx's buffer.
    app.server.prependListener("request", (_, response) => response.setHeader("x-accel-buffering", "no"));
    const nodes = [await runProxy(t, app.url), await runProxy(t, app.url)];
    const nginx = await startSidecar(t, app, nodes);
    const network = await startProxy(t, nginx.url);
    const [tab] = await openTabs(browser, network.url);
    const names = ["a", "b", "c", "d"];
    await tab.evaluate((all) => all.forEach((name) => watch(name, `/stream/${name}`)), names);
    async function send(word, requests) {
      const isOpen = () => names.every((name) => app.streams[name]) && app.requestsFor("/stream").length === requests;
      await until(isOpen, () => `${requests} requests, not ${app.requestsFor("/stream").length}`);
      for (const name of names) app.streams[name].write(`data: ${word}\n\n`);
      await tab.until((data) => Object.values(seen).every((log) => log.data.at(-1) === data), word);
    }
    await send("first", 4);
    const carried = await Promise.all(nodes.map((node) => metric(node, "streams")));
    assert.deepEqual([carried.toSorted(), network.streams], [[0, 4], 1]);
    const [used, spare] = carried[0] ? nodes : nodes.toReversed();
    assert.equal(await metric(used, "requests_total"), 4);

    await nginx.reload();
    await until(() => metric(used, "resumes_total"));
    await send("after the reload", 4);
    assert.deepEqual(await tab.evaluate(() => seen.a.states), ["open"]);

    await used.kill();
    await send("on the other node", 8);
    assert.equal(await metric(spare, "streams"), 4);

    await spare.kill();
    await send("with no proxy", 12);
    assert.doesNotMatch(JSON.stringify(app.requests), /tabwire/i);
  });
});
