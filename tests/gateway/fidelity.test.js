// Each case runs with and without the worker, and the page must see no difference.
import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { inEachBrowser } from "../support/browser.js";
import { reset } from "../support/reset.js";
import { sleep, until } from "../support/wait.js";
import { SHARE, STREAM, assertComplete, logged, seen, skip, startSite, watch } from "./site.js";

const ODD_BYTES = Buffer.concat([
  Buffer.from("\ufeff: note\rretry: 60000\r\nid: é\ndata: é😀\r\rdata\n\ndata: "),
  Buffer.from([0xff, 0x0a, 0x0a]),
]);

function dribble(response, chunks) {
  if (chunks.length === 0) return response.end();
  response.write(chunks[0]);
  setTimeout(dribble, 5, response, chunks.slice(1));
}

const ANSWERS = {
  "odd-bytes": (response) =>
    dribble(
      response.writeHead(200, STREAM),
      [...ODD_BYTES].map((byte) => Buffer.of(byte)),
    ),
  "split-crlf": (response) => dribble(response.writeHead(200, STREAM), ["data: x\r", "\ndata: y\r\n\r\n"]),
  "half-event": (response) => response.writeHead(200, "Fine", { ...STREAM, "x-trace": "7" }).end("data: a\n\ndata: b"),
  gzip: (response) => response.writeHead(200, { ...STREAM, "content-encoding": "gzip" }).end(gzipSync("data: z\n\n")),
  redirect: (response) => response.writeHead(302, { location: "/answer?half-event" }).end(),
  "no-content": (response) => response.writeHead(204).end(),
  unauthorized: (response) => response.writeHead(401, { "content-type": "application/json" }).end(`{"error":1}`),
  "server-error": (response) => response.writeHead(500, STREAM).end("data: no\n\n"),
  "not-a-stream": (response) => response.writeHead(200, { "content-type": "text/plain" }).end("data: no\n\n"),
  "no-answer": (response) => response.socket.destroy(),
  broken(response) {
    response.writeHead(200, STREAM).write("data: a\n\n");
    setTimeout(() => reset(response.socket), 700);
  },
};

/** What an EventSource sees up to its first error, and what a fetch sees to its end. */
async function observe(name, init) {
  const url = `/answer?${name}`;
  const source = new EventSource(url);
  const events = [];
  source.addEventListener("open", () => events.push("open"));
  source.addEventListener("message", ({ data, lastEventId, origin }) => events.push([data, lastEventId, origin]));
  await new Promise((resolve) => source.addEventListener("error", resolve));
  events.push(source.readyState, source.url);
  source.close();
  await read(name, url, init);
  const { bytes, status, statusText, headers: { date: _, ...headers } = {}, end } = seen[name];
  return { events, bytes, status, statusText, headers, end };
}

/** Keeps the page's thread busy until `/block` answers. */
function block() {
  const request = new XMLHttpRequest();
  request.open("GET", "/block", false);
  request.send();
}

/** Runs in a worker. */
function makeGarbageOnRequest() {
  addEventListener("message", async ({ data, ports }) => {
    if (data !== "garbage") return;
    for (let round = 0; round < 30; round++) {
      globalThis.garbage = Array.from({ length: 20 }, () => [new ArrayBuffer(1 << 20), Array(5000).fill({})]);
      await new Promise((resolve) => setTimeout(resolve));
    }
    ports[0].postMessage("done");
  });
}

inEachBrowser("the same as native", (browser) => {
  test("statuses, headers, bytes and ends", async (t) => {
    const site = await startSite(t);
    const requests = [];
    site.routes["/answer"] = ({ url, headers }, response) => {
      requests.push(JSON.stringify([url, headers.accept, headers.referer, headers["user-agent"]]));
      ANSWERS[url.split("?")[1]](response);
    };
    async function observeAll(tab, init) {
      const results = {};
      const names = Object.keys(ANSWERS);
      const observeRest = async () => {
        for (let name; (name = names.pop());) results[name] = await tab.evaluate(observe, name, init);
      };
      await Promise.all([observeRest(), observeRest(), observeRest()]);
      return { ...results, requests: new Set(requests.splice(0)) };
    }
    const native = await observeAll(await browser.open(`${site.url}/`), {});
    assert.equal(native["split-crlf"].events[1][0], "x\ny");
    assert.deepEqual(await observeAll((await site.open(browser))[0], {}), native);

    const [scripted] = await site.openScripted(browser);
    await scripted.evaluate(() => history.replaceState(null, "", "/"));
    // Without the page script's mark, a worker could not tell this from an EventSource.
    assert.deepEqual(await observeAll(scripted, { cache: "no-store" }), native);
  });

  test("a cut stream resumes with Last-Event-ID, whatever its URL says, and loses nothing", async (t) => {
    const site = await startSite(t, SHARE);
    const feed = site.feed("/a");
    const url = "/a?lastEventId=1";
    const tabs = await site.open(browser, 3);
    await watch(tabs, url);
    feed.send(5);
    await assertComplete(tabs, url, feed, 1);
    feed.cut();
    feed.send(2);
    await assertComplete(tabs, url, feed, 1);
    assert.deepEqual(
      feed.requests.slice(3).map(({ headers }) => headers["last-event-id"]),
      ["5", "5", "5"],
    );
    await skip(tabs[0], 2000);
    await feed.settlesOn(1);
  });

  test("an id that is not ASCII comes back as the same bytes", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const [tab] = await site.open(browser);
    await watch(tab, "/a");
    for (const response of feed.open) response.end("id: é订单7😀\ndata: x\n\n");
    await until(() => feed.requests.length === 2);
    assert.equal(Buffer.from(feed.requests[1].headers["last-event-id"], "latin1").toString(), "é订单7😀");
  });

  for (const allowed of [true, false]) {
    test(`a cross-origin stream resumes where the preflight is ${allowed ? "allowed" : "refused"}`, async (t) => {
      const [site, other] = [await startSite(t, SHARE), await startSite(t)];
      const cors = { "access-control-allow-origin": "*" };
      const feed = other.feed("/a", { headers: () => cors });
      other.routes["/a"] = (request, response) => {
        if (request.method === "GET") feed.serve(request, response);
        else response.writeHead(204, { ...cors, "access-control-allow-headers": allowed ? "last-event-id" : "" }).end();
      };
      const url = `${other.url}/a`;
      const tabs = [...(await site.open(browser)), ...(await site.openScripted(browser))];
      await watch(tabs, url);
      for (let cuts = 0; cuts < 2; cuts++) {
        feed.send(2);
        await assertComplete(tabs, url, feed, 1);
        feed.cut();
      }
      feed.send(2);
      await assertComplete(tabs, url, feed, 1);
      await skip(tabs[1], 2000);
      await feed.settlesOn(allowed ? 1 : 2);
      if (!allowed) await logged(browser, /refuses the preflight for Last-Event-ID/);
    });
  }

  test("the request that looks for the cause of a failure is closed, even after a garbage collection", async (t) => {
    const [site, other] = [await startSite(t), await startSite(t)];
    site.worker += `\n(${makeGarbageOnRequest})()`;
    const cors = { "access-control-allow-origin": "*" };
    const feed = other.feed("/a", { headers: () => cors });
    const [tab] = await site.openScripted(browser);
    await watch(tab, `${other.url}/a`);
    feed.send();
    await assertComplete(tab, `${other.url}/a`, feed, 1);

    let trial;
    other.routes["/a"] = (request, response) => {
      if (request.method === "OPTIONS") response.writeHead(204, cors).end();
      else if (request.headers["last-event-id"]) feed.serve(request, response);
      else trial = response;
    };
    feed.cut();
    await until(() => trial, "the request without a cursor");
    await tab.evaluate(() => {
      const { port1, port2 } = new MessageChannel();
      navigator.serviceWorker.controller.postMessage("garbage", [port2]);
      return new Promise((resolve) => (port1.onmessage = () => resolve()));
    });
    trial.writeHead(200, { ...STREAM, ...cors }).write(":\n");
    await until(() => trial.closed, "that request to be closed");
  });

  test("an event of 20 MiB passes whole, and the gateway does not keep it", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const [tab] = await site.openScripted(browser);
    await watch(tab, "/a");
    feed.write("data: ");
    for (let mebibyte = 0; mebibyte < 20; mebibyte++) feed.write("x".repeat(1 << 20));
    feed.write("\n\n");
    await tab.until(() => seen["/a"].data[0]?.length === 20 << 20);
    assert.ok((await tab.evaluate(() => tabwire.status())).memoryBytes < 16 << 20);
  });

  test("a busy tab loses nothing of a fast stream without ids", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a", { ids: false });
    const [tab] = await site.open(browser);
    await watch(tab, "/a");
    site.routes["/block"] = async (_, response) => {
      while (feed.sent < 12) {
        feed.write(`:${"x".repeat(1 << 20)}\n`);
        feed.send();
        await sleep(50);
      }
      response.end();
    };
    await tab.evaluate(block);
    await assertComplete(tab, "/a", feed, 1);
    assert.deepEqual((await seen(tab, "/a")).states, ["open"]);
  });

  test("a stream that is closed before its late head leaves no connection, and its neighbour reads on", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    site.routes["/late"] = (request, response) => setTimeout(() => feed.serve(request, response), 1200);
    const [tab] = await site.open(browser);
    await tab.evaluate(async () => {
      for (const url of ["/late?closed", "/late?kept"]) watch(url);
      await fetch("/ping");
      seen["/late?closed"].source.close();
    });
    await tab.until(() => seen["/late?kept"].hellos.length > 0);
    // In WebKit the gateway waits that long for a page to follow its redirect.
    await skip(tab, 10_000);
    feed.flow(10);
    const isLeft = (query) => [...feed.open].some(({ req }) => req.url.endsWith(query) && !req.socket.destroyed);
    await until(() => !isLeft("closed") && isLeft("kept"), "only the kept stream to be left");
  });

  test("a header that is not ASCII reaches the server as it does natively", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a");
    const plain = await browser.open(`${site.url}/`);
    const ask = (tab) => tab.evaluate(() => void read("a", "/a", { cache: "no-store", headers: { "x-user": "é" } }));
    await ask(plain);
    await feed.settlesOn(1);
    await ask((await site.open(browser))[0]);
    await feed.settlesOn(2);
    assert.equal(feed.requests[1].headers["x-user"], feed.requests[0].headers["x-user"]);
  });

  test("a CORS refusal closes an EventSource, and a refused connection does not", async (t) => {
    const [site, other] = [await startSite(t), await startSite(t)];
    other.feed("/a");
    other.routes["/down"] = ({ socket }) => socket.destroy();
    const outcomes = (origin) => {
      const outcome = (source) =>
        new Promise((resolve) => (source.onerror = () => (resolve(source.readyState), source.close())));
      return Promise.all(["/a", "/down"].map((route) => outcome(new EventSource(origin + route))));
    };
    const native = await (await browser.open(`${site.url}/`)).evaluate(outcomes, other.url);
    assert.equal(native[0], 2);
    assert.deepEqual(await (await site.open(browser))[0].evaluate(outcomes, other.url), native);
  });

  // Only Chromium holds a slow tab's bytes back, or stores cursors, and comments pass alike in all.
  if (browser.name !== "chromium") return;

  test("a tab that is 4 MiB behind is ended and resumes, and delays no other", async (t) => {
    const site = await startSite(t, { config: { mode: "live" } });
    const feed = site.feed("/a");
    const [slow, quick] = await site.open(browser, 2);
    await watch(slow, "/a");
    await quick.evaluate(() => watch("/a"));
    await quick.until(() => seen["/a"].states.includes("open"));

    const blocked = new Promise((resolve) => (site.routes["/block"] = (_, response) => resolve(response)));
    const done = slow.evaluate(block);
    const release = await blocked;
    while (feed.sent < 8) {
      feed.write(`:${"x".repeat(1 << 20)}\n`);
      feed.send();
      await assertComplete(quick, "/a", feed, 1);
    }
    release.end();
    await done;
    await assertComplete(slow, "/a", feed, 1);
    assert.deepEqual((await seen(slow, "/a")).states, ["open", "error", "open"]);
    assert.deepEqual((await seen(quick, "/a")).states, ["open"]);
  });

  test("reconnects leave no rows in storage", async (t) => {
    const site = await startSite(t);
    const feed = site.feed("/a", { retry: 10 });
    const [tab] = await site.open(browser);
    await watch(tab, "/a");
    for (let round = 2; round <= 6; round++) {
      feed.send();
      for (const response of feed.open) response.end();
      await until(() => feed.requests.length === round);
    }
    await assertComplete(tab, "/a", feed, 1);
    const countRows = async () => {
      const result = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
      return result((await result(indexedDB.open("tabwire"))).transaction("marks").objectStore("marks").count());
    };
    assert.equal(await tab.evaluate(countRows), 0);
  });

  test("a bare comment arrives at once, during a hand-over and after it", async (t) => {
    const site = await startSite(t, SHARE);
    const feed = site.feed("/a");
    const [tab] = await site.open(browser);
    for (const name of ["old", "new"]) {
      await tab.evaluate((key) => void read(key, "/a"), name);
      await tab.until((key) => seen[key].text, name);
    }
    for (const comment of [":during\n", ":after\n"]) {
      feed.write(comment);
      await tab.until((text) => seen.old.text.endsWith(text) && seen.new.text.endsWith(text), comment);
      await skip(tab, 2000);
      await feed.settlesOn(1);
    }
    assert.equal(feed.requests.length, 2);
  });
});
