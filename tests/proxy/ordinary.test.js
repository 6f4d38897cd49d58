// A request that is only slow, or a page that is unusual, fares as it does natively.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { script } from "./apps.js";
import { askMarked, call } from "./link-client.js";
import { ASKS, metric, openTabs, runProxy, serveProxy, startApp, STREAM } from "./setup.js";

const OPEN_TO_ALL = { "access-control-allow-origin": "*" };

/** Longer than a page waits before it takes a route to hold its connection. */
const slow =
  (body, headers = {}, status = 200) =>
  (_, response) =>
    setTimeout(() => response.writeHead(status, headers).end(body), 1300);

function helpers() {
  window.xhr = (url, method = "GET", accept = "*/*") =>
    new Promise((resolve) => {
      const request = new XMLHttpRequest();
      request.open(method, url);
      request.setRequestHeader("accept", accept);
      request.onload = () => resolve([request.status, request.responseText, request.getResponseHeader("x-own")]);
      request.onerror = request.onabort = ({ type }) => resolve(type);
      request.send();
    });
}

test("a late answer's cookies go only to the browser that asked, and never with a refusal", async (t) => {
  const origin = "http://www.test";
  const admits = { "access-control-allow-origin": origin, "access-control-allow-credentials": "true" };
  const cookie = { "set-cookie": "session=new; Path=/; HttpOnly" };
  const app = await startApp(t, { "/open": slow("", { ...cookie, ...admits }), "/closed": slow("", cookie) });
  const proxy = await runProxy(t, app.url);
  const ann = { origin, cookie: "theme=dark; session=old", "x-forwarded-for": "192.0.2.1" };
  async function cookiesFor([path, collector]) {
    const { ticket } = await askMarked(proxy.url + path, { headers: { ...ann, "tabwire-cors": "include" } });
    const message = { call: "collect", ticket: ticket.id, whole: true };
    return (await call(proxy.url, message, { headers: { ...ann, ...collector } })).headers["set-cookie"]?.length ?? 0;
  }
  const cases = [
    ["/open", { cookie: "theme=dark" }],
    ["/open", { "x-forwarded-for": "192.0.2.2" }],
    ["/open", { "x-forwarded-for": "192.0.2.2", cookie: "theme=dark" }],
    ["/closed", {}],
  ];
  assert.deepEqual(await Promise.all(cases.map(cookiesFor)), [1, 1, 0, 0]);
});

inEachBrowser("ordinary requests", (browser) => {
  /** Runs `act` with the proxy and without, and gives what both runs gave. */
  async function compare(t, routes, act) {
    const results = [];
    for (const isProxied of [false, true]) {
      const app = await startApp(t, routes);
      const { url } = isProxied ? await runProxy(t, app.url) : app;
      const tab = await browser.open(url);
      await tab.evaluate(helpers);
      results.push(await act(tab, app, isProxied));
    }
    assert.deepEqual(results[1], results[0]);
    return results[0];
  }

  test("an XMLHttpRequest decodes as natively, whatever names the app has taken", async (t) => {
    const xml = Buffer.from('<?xml version="1.0" encoding="ISO-8859-1"?><a>é</a>', "latin1");
    const routes = {
      "/xml": slow(xml, { "content-type": "text/xml" }),
      "/bom": slow(Buffer.from("\ufeffé", "utf16le"), { "content-type": "text/plain" }),
      "/odd": slow("odd", { "x-own": "1" }, 600),
    };
    const read = () => {
      for (const name of ["Request", "Event", "Headers", "Blob"]) window[name] = function () {};
      return Promise.all(["/xml", "/bom", "/odd"].map((url) => xhr(url, "POST", "text/event-stream")));
    };
    const answers = await compare(t, routes, (tab) => tab.evaluate(read));
    assert.deepEqual(answers[2], [600, "odd", "1"]);
  });

  test("a POST that one redirect has made a GET is not sent again by the next", async (t) => {
    const routes = {
      "/pay": (_, response) => response.writeHead(303, { location: "/next" }).end(),
      "/next": ({ headers }, response) => {
        const location = Buffer.from(`http://${headers.host}/done/é`).toString("latin1");
        response.writeHead(307, { location }).end();
      },
      "/done": (_, response) => response.end(),
    };
    const asked = await compare(t, routes, async (tab, app, isProxied) => {
      await tab.evaluate((headers) => read("it", "/pay", { method: "POST", body: "card", headers }), ASKS);
      const done = app.requestsFor("/done");
      // WebKit by itself takes each byte of a `Location` for a letter.
      if (isProxied) assert.equal(done[0].url, "/done/%C3%A9");
      return done.map(({ method, body }) => [method, body]);
    });
    assert.deepEqual(asked, [["GET", ""]]);
  });

  test("a slow answer that the browser may keep is kept", async (t) => {
    const routes = { "/slow": slow("kept", { expires: "Fri, 01 Jan 2100 00:00:00 GMT" }) };
    const count = await compare(t, routes, async (tab, app) => {
      for (const id of [1, 2, 2]) await tab.evaluate((url) => xhr(url), `/slow/${id}`);
      return app.requestsFor("/slow").length;
    });
    assert.equal(count, 2);
  });

  test("the app's worker gets a slow route's own answers", async (t) => {
    const worker = `onactivate = (event) => event.waitUntil(clients.claim());
      onfetch = (event) => event.request.url.endsWith("/slow") &&
        event.respondWith(fetch(event.request).then((it) => it.json()).then((data) => Response.json(data)));`;
    const answers = await compare(t, { "/slow": slow("[1]"), "/own.js": script(worker) }, async (tab) => {
      await tab.evaluate(() => void navigator.serviceWorker.register("/own.js"));
      await tab.until(() => Boolean(navigator.serviceWorker.controller));
      return tab.evaluate(async () => [await xhr("/slow"), await xhr("/slow")]);
    });
    assert.equal(answers[1][1], "[1]");
  });

  test("window.stop() ends a carried fetch and XMLHttpRequest", async (t) => {
    await compare(t, {}, async (tab, app) => {
      await tab.evaluate((headers) => {
        void read("it", "/stream/a", { headers });
        const request = Object.assign(new XMLHttpRequest(), { onabort: () => (seen.isAborted = true) });
        request.onerror = request.onabort;
        request.onprogress = () => (seen.hasProgress = true);
        request.open("GET", "/stream/b");
        request.setRequestHeader("accept", headers.accept);
        request.send();
      }, ASKS);
      await tab.until(() => Boolean(seen.it.text && seen.hasProgress));
      await tab.evaluate(() => window.stop());
      await until(() => !app.streams.a && !app.streams.b);
      return tab.until(() => Boolean(seen.it.end) && seen.isAborted);
    });
  });

  test("a sandboxed frame reads a stream that is open to all", async (t) => {
    const page = `<!doctype html><script>const source = new EventSource("/open");
      source.onmessage = source.onerror = ({ type }) => parent.postMessage(type, "*");</script>`;
    const routes = {
      "/frame": (_, response) => response.setHeader("content-type", "text/html").end(page),
      "/open": (_, response) => response.writeHead(200, { ...STREAM, ...OPEN_TO_ALL }).write("data: a\n\n"),
    };
    const embed = () =>
      new Promise((resolve) => {
        window.onmessage = ({ data }) => resolve(data);
        document.body.innerHTML = `<iframe sandbox="allow-scripts" src="/frame"></iframe>`;
      });
    assert.equal(await compare(t, routes, (tab) => tab.evaluate(embed)), "message");
  });

  /** Each answer names the id that its request had, and ends. It allows no preflight. */
  const feed = ({ method, headers }, response) => {
    if (method !== "GET") return response.writeHead(405).end();
    const text = `retry: 100\nid: 7\nevent: own\ndata: ${headers["last-event-id"] ?? "none"}\n\n`;
    response.writeHead(200, { ...STREAM, ...OPEN_TO_ALL }).end(text);
  };
  function follow(url) {
    window.heard = [];
    window.source = new EventSource(url);
    source.addEventListener("own", ({ data }) => heard.push(data));
  }

  test("an EventSource that is redirected to an origin with no proxy reconnects from its id", async (t) => {
    const other = await startApp(t, { "/feed": feed });
    const away = (_, response) => response.writeHead(307, { location: `${other.url}/feed` }).end();
    const [tab] = await openTabs(browser, (await runProxy(t, (await startApp(t, { "/away": away })).url)).url);
    await tab.evaluate(follow, "/away");
    assert.deepEqual(await tab.until(() => heard.length > 1 && heard.slice(0, 2)), ["none", "7"]);
    assert.equal(await tab.evaluate(() => (source.close(), source.readyState)), 2);
  });

  test("an EventSource on another origin reconnects from its id while carrying is off", async (t) => {
    const api = await runProxy(t, (await startApp(t, { "/feed": feed })).url);
    const site = await serveProxy(t, { targets: [{ url: (await startApp(t)).url }], streams: { origins: [api.url] } });
    const [tab] = await openTabs(browser, site.url);
    await tab.evaluate(follow, `${api.url}/feed`);
    await tab.until(() => heard.length > 0);
    await tab.evaluate(() => tabwire.disable().then(() => (heard.length = 0)));
    assert.equal(await tab.until(() => heard[2]), "7");
    await tab.evaluate(() => source.close());
  });

  test("a long poll stays carried, however many tickets it has had, and switching off spares it", async (t) => {
    const polls = [];
    const proxy = await runProxy(t, (await startApp(t, { "/poll": (_, response) => polls.push(response) })).url);
    const [tab] = await openTabs(browser, proxy.url);
    await tab.evaluate(helpers);
    await tab.evaluate(() => void xhr("/poll?first"));
    await tab.until(() => Boolean(localStorage.getItem("tabwire:streams:1")));
    for (let count = 4; count <= 24; count += 4) {
      await tab.evaluate((last) => [0, 1, 2, 3].forEach((index) => (seen[last] = xhr(`/poll?${last - index}`))), count);
      await until(async () => (await metric(proxy, "streams")) === count && (await metric(proxy, "tickets")) === 0);
    }
    await tab.evaluate(() => tabwire.disable());
    polls.forEach((response) => response.end("news"));
    assert.equal((await tab.evaluate(() => seen[24]))[1], "news");
  });
});

test("the answer to a POST waits for a page that is too busy to claim it", async (t) => {
  const app = await startApp(t);
  const proxy = await serveProxy(t, { targets: [{ url: app.url }], limits: { resume_seconds: 1 } });
  const { ticket } = await askMarked(`${proxy.url}/stream/post`, { method: "POST" });
  await askMarked(`${proxy.url}/stream/get`);
  await until(() => !app.streams.get);
  assert.equal((await call(proxy.url, { call: "collect", ticket: ticket.id, whole: false })).statusCode, 202);
});
