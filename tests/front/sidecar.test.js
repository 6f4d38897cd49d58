// Two sidecars beside nginx, from the manual's own two files.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { parse } from "smol-toml";
import WebSocket, { WebSocketServer } from "ws";
import { inEachBrowser } from "../support/browser.js";
import { ask } from "../support/http.js";
import { startNginx } from "../support/nginx.js";
import { until } from "../support/wait.js";
import { HTML, metric, NAVIGATION, PAGE, serveProxy, startApp, TAG } from "./setup.js";

const MANUAL = readFileSync(new URL("../../docs/front-server.md", import.meta.url), "utf8");
const [, TOML, NGINX] = /## Beside nginx.*?```toml\n(.*?)```.*?```nginx\n(.*?)```/s.exec(MANUAL);
const MARK = { "tabwire-link": "00ff" };

/** Its open streams are in `app.streams`, by path. */
async function startNamedApp(t, name) {
  const streams = new Map();
  const app = await startApp(t, async (request, response) => {
    if (request.method === "POST") return response.end(`${name} ${await request.toArray()}`);
    if (!request.url.includes("/stream/"))
      return response.writeHead(200, HTML).end(PAGE.replace(">text<", `>${name}<`));
    response.writeHead(200, { "content-type": "text/event-stream", "x-accel-buffering": "no" }).write("retry: 200\n\n");
    streams.set(request.url, response);
    response.on("close", () => streams.get(request.url) === response && streams.delete(request.url));
  });
  new WebSocketServer({ server: app.server }).on("connection", (socket) => socket.close(4000, name));
  return { ...app, streams };
}

async function startSite(t, edit = (config) => config) {
  const [shop, chat] = [await startNamedApp(t, "shop"), await startNamedApp(t, "chat")];
  const ports = { 3000: new URL(shop.url).port, 3001: new URL(chat.url).port };
  const withPorts = (text) => text.replace(/:(\d{4})\b/g, (all, port) => (ports[port] ? `:${ports[port]}` : all));
  const { proxy } = parse(withPorts(TOML));
  const sidecars = [await serveProxy(t, proxy), await serveProxy(t, proxy)];
  Object.assign(ports, { 6001: sidecars[0].port, 6002: sidecars[1].port });
  const config = edit(withPorts(NGINX).replace("/var/cache/", ""));
  const [, http, server] = /^(.*)\nserver \{\n\s*listen \S+(.*)\}\s*$/s.exec(config);
  const nginx = await startNginx(t, server, { http, main: "worker_shutdown_timeout 100ms;" });
  return { shop, chat, sidecars, nginx };
}

const total = async (sidecars, name) => (await metric(sidecars[0], name)) + (await metric(sidecars[1], name));
const post = async (url) => String((await ask(url, { method: "POST", headers: MARK, body: "once" })).body);

test("each app gets its pages, WebSockets and marked requests, and only pages get the tag", async (t) => {
  const { nginx, sidecars } = await startSite(t);
  for (const [path, name] of Object.entries({ "/": "shop", "/chat/": "chat" })) {
    const page = String((await ask(nginx.url + path, { headers: NAVIGATION })).body);
    assert.ok(TAG.test(page) && page.includes(`>${name}<`), page);
    assert.doesNotMatch(String((await ask(nginx.url + path)).body), TAG);
    assert.equal(String(await once(new WebSocket(nginx.url + path), "close")), `4000,${name}`);
    await until(async () => (await post(nginx.url + path)) === `${name} once`);
  }
  await until(async () => (await post(nginx.url)) && (await total(sidecars, "requests_total")));
});

test("the preflight of a marked request goes to a sidecar, and any other to the app", async (t) => {
  const { nginx, shop } = await startSite(t);
  async function allowed(names) {
    const request = { "access-control-request-method": "GET", "access-control-request-headers": names };
    const { headers } = await ask(nginx.url, {
      method: "OPTIONS",
      headers: { origin: "https://www.test", ...request },
    });
    return headers["access-control-allow-headers"];
  }
  assert.deepEqual([await allowed("x-own"), shop.requests.length], [undefined, 1]);
  await until(async () => /tabwire-link/.test(await allowed("tabwire-cors,tabwire-link")));
});

test("a mark is no way around an app's access rules", async (t) => {
  const { nginx, chat } = await startSite(t, (config) => config.replace("set $app chat;", "$& deny all;"));
  for (const path of ["/chat/", "//chat/", "/x/../chat/", "/%63hat/"]) {
    assert.equal((await ask(nginx.url, { path, headers: MARK })).statusCode, 403, path);
  }
  assert.deepEqual(chat.requests, []);
});

test("with hung sidecars the script comes from the cache, and a marked POST reaches the app once", async (t) => {
  const { nginx, shop, sidecars } = await startSite(t);
  const script = async (name) => (await ask(`${nginx.url}/_tabwire/${name}`)).statusCode;
  await until(async () => (await script("tabwire.js")) === 200);
  for (const sidecar of sidecars) sidecar.signal("SIGSTOP");

  assert.equal(await script("tabwire.js"), 200);
  assert.deepEqual([await script("extras.js"), await script("extras.js")], [504, 504]);
  assert.equal(await post(nginx.url), "shop once");
  assert.equal(nginx.logs.match(/timed out.*extras\.js/g).length, 1, "only the first request waits");
  for (const sidecar of sidecars) sidecar.signal("SIGCONT");
  assert.equal(await total(sidecars, "requests_total"), 0);
  assert.equal(shop.requests.length, 1);
});

inEachBrowser(
  "beside nginx",
  (browser) => {
    test("streams go on through a reload, move when a sidecar dies, and do without any", async (t) => {
      const { nginx, shop, chat, sidecars } = await startSite(t);
      const tab = await browser.open(nginx.url);
      await tab.evaluate(() => {
        window.seen = ["/stream/a", "/stream/b", "/chat/stream/c", "/chat/stream/d"].map((path) => {
          const source = new EventSource(path);
          const log = { opens: 0 };
          source.addEventListener("open", () => log.opens++);
          source.addEventListener("message", ({ data }) => (log.last = data));
          return log;
        });
      });
      async function send(word, opens) {
        await tab.until((count) => seen.every((log) => log.opens === count), opens);
        for (const stream of [...shop.streams.values(), ...chat.streams.values()]) stream.write(`data: ${word}\n\n`);
        await tab.until((data) => seen.every((log) => log.last === data), word);
      }
      await send("first", 1);
      const carried = await Promise.all(sidecars.map((sidecar) => metric(sidecar, "streams")));
      assert.deepEqual(carried.toSorted(), [0, 4]);
      const [used, spare] = carried[0] ? sidecars : sidecars.toReversed();

      await nginx.reload();
      await until(() => metric(used, "resumes_total"));
      await send("after the reload", 1);

      await used.kill();
      await send("on the other sidecar", 2);
      assert.equal(await metric(spare, "streams"), 4);

      await spare.kill();
      await send("with no sidecar", 3);
      await tab.reload();
    });
  },
  ["chromium"],
);
