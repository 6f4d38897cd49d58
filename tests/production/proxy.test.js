// How a node shares its port between the proxied app and its own routes. tests/proxy has the proxy's own behaviour.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readdir } from "node:fs/promises";
import test from "node:test";
import WebSocket, { WebSocketServer } from "ws";
import { certificate, fence, METRICS_TOKEN, tabwire } from "../bridge/helpers.js";
import { APP, startBridge, startTabwireProxy } from "../support/bridge.js";
import { serverSdk } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { ADMIN_TOKEN, scrape, startApp } from "./helpers.js";

const text = async (url) => (await fetch(url)).text();

test("`tabwire proxy` stores nothing, and takes no path but /_tabwire/ from the app", async (t) => {
  const app = await startApp(t);
  const env = { TABWIRE_METRICS_TOKEN: METRICS_TOKEN, TABWIRE_APP_KEY: "the-apps-own-variable" };
  const proxy = await startTabwireProxy(t, new URL(app.url).host, { env });
  const paths = ["/healthz", "/metrics", "/sw.js", "/console/", "/admin/apps", "/app/x", "/apps/1", "/_tabwired"];
  for (const path of paths) assert.ok((await text(proxy.url + path)).endsWith(`app ${path}`), path);
  assert.equal(await text(`${proxy.url}/_tabwire/readyz`), "ready\n");
  assert.match(await scrape(`${proxy.url}/_tabwire`), /^tabwire_proxy_requests_total 8$/m);
  assert.match(await text(`${proxy.url}/_tabwire/tabwire.js`), /"report":"\/_tabwire\/fleet"/);
  assert.equal((await proxy.stop()).code, 0);
  assert.deepEqual(await readdir(proxy.folder), []);
});

test("beside a proxy, the bridge takes only the routes of its own apps", async (t) => {
  const app = await startApp(t);
  const node = await startBridge(t, { proxy: { targets: [{ url: app.url }], gateway: { report: false } } });
  const clients = [await listen(t, node, ["a"]), await connect(t, node, ["a"])];
  await serverSdk(node).trigger("a", "e", "");
  await fence(node, "a", ...clients);
  assert.deepEqual(app.requests, []);
  for (const path of ["/app/other/sse", "/apps/2/events", `/app/${APP.id}`]) {
    assert.ok((await text(node.url + path)).endsWith(`app ${path}`), path);
  }
  assert.match(await text(`${node.url}/_tabwire/console`), /<title>/);
  assert.match(await text(`${node.url}/_tabwire/tabwire.js`), /"report":null/);
});

test("the command line reaches a proxy's admin API, and its token never reaches the app", async (t) => {
  const app = await startApp(t);
  const env = { TABWIRE_ADMIN_TOKEN: ADMIN_TOKEN };
  const proxy = await startTabwireProxy(t, app.url, { env });
  const { stdout, stderr } = await tabwire(["gateways", "off", "--url", proxy.url], { env, cwd: proxy.folder });
  assert.deepEqual(app.requests, []);
  assert.equal(JSON.parse(stdout).enabled, false, stderr);
});

test("a WebSocket reaches the app through a proxy that ends TLS", async (t) => {
  const [app, { cert, key, ca }] = [await startApp(t), await certificate(t)];
  new WebSocketServer({ server: app.server }).on("connection", (socket, request) =>
    socket.on("message", (data) => socket.send(`${data} ${request.headers["x-forwarded-proto"]}`)),
  );
  const proxy = await startTabwireProxy(t, app.url, { env: { TABWIRE_TLS_CERT: cert, TABWIRE_TLS_KEY: key } });
  const socket = new WebSocket(`${proxy.url.replace("https", "wss")}/socket`, { ca });
  t.after(() => socket.terminate());
  await once(socket, "open");
  socket.send("hello");
  assert.equal(String(await once(socket, "message").then(([data]) => data)), "hello https");
});

test("after SIGTERM, a request that is under way is answered", async (t) => {
  const app = await startApp(t);
  const proxy = await startBridge(t, { apps: [], drain_seconds: 60, proxy: { targets: [{ url: app.url }] } });
  const response = await fetch(`${proxy.url}/events/a`);
  const stopped = proxy.stop();
  await until(() => /stopping/.test(proxy.logs));
  app.streams.a.end("data: last\n\n");
  assert.match(await response.text(), /data: last/);
  assert.equal((await stopped).code, 0);
});

test("a mistaken command names its cause", async () => {
  for (const [words, cause] of [
    [["http://localhost:6001"], /the proxy's own address/],
    [["http://127.0.0.1:3000/app"], /must be only http:\/\/127.0.0.1:3000/],
    [["ftp://127.0.0.1"], /must start with http/],
    [["--config", "tabwire.toml", "3000"], /tabwire serve/],
  ]) {
    const { code, stderr } = await tabwire(["proxy", ...words]);
    assert.equal(code, 2, stderr);
    assert.match(stderr, cause);
  }
});
