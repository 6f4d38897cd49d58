// An event stream's first bytes come with its ticket, and the link goes on from there.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { listen } from "../support/scope.js";
import { until } from "../support/wait.js";
import { call } from "./link-client.js";
import { openTabs, runProxy, startApp, STREAM } from "./setup.js";

/** The opening ends inside this event, and inside one of its letters. */
const LONG = "€".repeat(2000);

/**
 * An app whose streams greet with their own number, behind the proxy and a front server. That holds the link's calls
 * until `release()`, keeps each ticket in `tickets`, and answers a marked request with `change(tickets)` if it is set.
 */
async function start(t) {
  const streams = [];
  const app = await startApp(t, {
    "/feed": (_, response) => {
      const number = streams.push(response);
      response.writeHead(200, STREAM).write(`retry: 100\nid: ${number}\ndata: hello ${number}\n\ndata: ${LONG}\n\n`);
    },
  });
  const proxy = await runProxy(t, app.url);
  const front = { app, proxy, streams, tickets: [], refusesLinks: false };
  const released = new Promise((resolve) => (front.release = resolve));
  async function forward(request, response) {
    const { method, url, headers } = request;
    const body = Buffer.concat(await request.toArray());
    if (url === "/_tabwire/link") await released;
    if (front.refusesLinks && body.includes('"open"')) return void response.writeHead(404).end();
    const [answer] = await once(http.request(proxy.url + url, { method, headers, agent: false }).end(body), "response");
    answer.on("error", () => response.destroy());
    if (!answer.headers["tabwire-ticket"])
      return void answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    delete answer.headers["content-length"];
    front.tickets.push({ headers: answer.headers, body: Buffer.concat(await answer.toArray()) });
    const ticket = front.change?.(front.tickets) ?? front.tickets.at(-1);
    response.writeHead(202, ticket.headers).end(ticket.body);
  }
  // The link is still making calls when a test ends, and its proxy is killed.
  const server = http.createServer((request, response) => forward(request, response).catch(() => response.destroy()));
  return Object.assign(front, { url: await listen(t, server) });
}

/** Opens a stream, and waits for the event that its opening holds. */
async function greeted(browser, front) {
  const [tab] = await openTabs(browser, front.url);
  await tab.evaluate(() => watch("it", "/feed"));
  await tab.until(() => seen.it.data.length > 0);
  assert.deepEqual(await tab.evaluate(() => seen.it), { data: ["hello 1"], states: ["open"] });
  return tab;
}

/** Sends one more event on the app's latest stream, and gives all that the page has seen up to it. */
async function upToLast(tab, name, front) {
  await tab.until((key, long) => seen[key].data.includes(long), name, LONG);
  front.streams.at(-1).write("data: last\n\n");
  return tab.until((key) => seen[key].data.includes("last") && seen[key], name);
}

inEachBrowser("an opening", (browser) => {
  test("is played before any link is open, and nothing of it is played twice", async (t) => {
    const front = await start(t);
    const tab = await greeted(browser, front);
    front.release();
    assert.deepEqual(await upToLast(tab, "it", front), { data: ["hello 1", LONG, "last"], states: ["open"] });
  });
});

inEachBrowser(
  "an opening, where engines do not differ",
  (browser) => {
    test("goes on in the collected answer, if no link can be opened", async (t) => {
      const front = await start(t);
      const tab = await greeted(browser, front);
      front.refusesLinks = true;
      front.release();
      assert.deepEqual(await upToLast(tab, "it", front), { data: ["hello 1", LONG, "last"], states: ["open"] });
    });

    test("is never joined to another answer, if its own is lost", async (t) => {
      const front = await start(t);
      const tab = await greeted(browser, front);
      const { id } = JSON.parse(front.tickets[0].headers["tabwire-ticket"]);
      await call(front.proxy.url, { call: "cancel", tickets: [id] });
      await until(() => front.streams[0].closed);
      front.release();
      const expected = { data: ["hello 1", "hello 2", LONG, "last"], states: ["open", "error", "open"] };
      assert.deepEqual(await upToLast(tab, "it", front), expected);
      assert.equal(front.app.requestsFor("/feed")[1].headers["last-event-id"], "1");
    });

    test("is ignored in a ticket that a cache has stored, or that a server has changed", async (t) => {
      const front = await start(t);
      const tab = await greeted(browser, front);
      front.release();
      await upToLast(tab, "it", front);

      front.change = (tickets) => tickets[0];
      await tab.evaluate(() => watch("stored", "/feed"));
      assert.deepEqual((await upToLast(tab, "stored", front)).data, ["hello 3", LONG, "last"]);

      front.change = (tickets) => ({ ...tickets.at(-1), body: String(tickets.at(-1).body).replace("hello", "hi") });
      await tab.evaluate(() => watch("changed", "/feed"));
      assert.deepEqual((await upToLast(tab, "changed", front)).data, ["hello 4", LONG, "last"]);
    });
  },
  ["chromium"],
);
