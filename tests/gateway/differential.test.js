// The default mode, against every kind of server. Up to five tabs each read exactly what their own request was answered
// with. Twenty never mix: between two errors each reads one response, but for a move at an event that both have said.
import assert from "node:assert/strict";
import http from "node:http";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { listen } from "../support/scope.js";
import { sleep, until } from "../support/wait.js";
import { CATALOGUE } from "./catalogue.js";
import { STREAM, assertComplete, ping, seen, startSite, watch } from "./site.js";

const FEW = [2, 5];
const CROWD = 20;
const STEP_MS = 200;

/** By then every kind of server has said all that sets it apart. */
const STEPS = 42;

/** An origin of its own, which `streams` streams will read. It records what it says on each connection. */
async function startServer(t, name, streams) {
  const connections = [];
  const server = http.createServer((request, response) => {
    const cors = { "access-control-allow-origin": "*", "access-control-allow-headers": "last-event-id" };
    if (request.method === "OPTIONS") return void response.writeHead(204, cors).end();
    response.writeHead(200, { ...STREAM, ...cors }).write(":\n");
    connections.push({ response, age: 0, said: [] });
  });
  return {
    title: `${name}, ${streams} streams`,
    streams,
    connections,
    url: await listen(t, server),
    step(now) {
      for (const [tab, connection] of connections.entries()) {
        const text = CATALOGUE[name]({ tab, age: connection.age++, now });
        connection.said.push(...Array.from(text.matchAll(/^data: (.*)$/gm), ([, data]) => data));
        connection.response.write(text);
      }
    },
  };
}

/** Runs in a page. Each stream's log has one list of events for each time that it opened. */
function follow(streams, { closesAtError }) {
  window.logs ??= [];
  for (const { title, url } of streams) {
    const source = new EventSource(url);
    const log = { title, reads: [], hasEnded: false };
    logs.push(log);
    source.addEventListener("open", () => log.reads.push([]));
    source.addEventListener("message", ({ data }) => log.reads.at(-1).push(data));
    if (closesAtError) source.addEventListener("error", () => (source.close(), (log.hasEnded = true)));
  }
}

function assertUnmixed({ title, connections }, reads) {
  const pairs = (events) => events.map((event, index) => `"${event}" after "${events[index - 1] ?? "the start"}"`);
  const said = new Set(connections.flatMap((connection) => pairs(connection.said)));
  for (const pair of reads.flatMap(pairs)) assert.ok(said.has(pair), `${title}: no response said ${pair}`);
}

const nameOf = ({ title, url }) => ({ title, url });
const openOn = ({ connections }) => connections.filter(({ response }) => !response.destroyed).length;

inEachBrowser("the default mode", (browser) => {
  test("gives a few tabs their own answers, and puts twenty on one upstream without mixing", async (t) => {
    const site = await startSite(t);
    const feeds = { "/a": site.feed("/a"), "/b": site.feed("/b", { ids: false }) };
    const tabs = [...(await site.openScripted(browser)), ...(await browser.openMany(CROWD - 1, `${site.url}/`))];
    // A stream that waits for room while the others are silent has them restart, so these flow whatever the test awaits.
    const stops = Object.values(feeds).map((feed) => feed.flow(10));
    for (const tab of tabs) await Promise.all(Object.keys(feeds).map((url) => watch(tab, url)));
    for (const feed of Object.values(feeds)) await feed.settlesOn(1);
    stops.forEach((stop) => stop());

    const few = [];
    const crowds = [];
    for (const name of Object.keys(CATALOGUE)) {
      for (const streams of FEW) few.push(await startServer(t, name, streams));
      crowds.push(await startServer(t, name, CROWD));
    }
    let now = 0;
    async function step(servers) {
      for (const server of servers) server.step(now);
      for (const feed of Object.values(feeds)) feed.send();
      now += 1;
      await sleep(STEP_MS);
    }

    while (now < STEPS) {
      // The few join further apart than the crowd, so that a busy machine cannot make two of them simultaneous.
      const joined = few.filter((server) => now % 2 === 0 && now / 2 < server.streams);
      if (joined.length > 0) await tabs[now / 2].evaluate(follow, joined.map(nameOf), { closesAtError: true });
      await until(() => joined.every(({ connections }) => connections.length > now / 2), `the requests of step ${now}`);
      await tabs[now]?.evaluate(follow, crowds.map(nameOf), { closesAtError: false });
      await step([...few, ...crowds]);
    }
    for (const server of few) server.open = openOn(server);
    const saved = few.reduce((sum, server) => sum + server.streams - server.open, 0);
    for (const { connections } of few) connections.forEach(({ response }) => response.end());

    const status = () => tabs[0].evaluate(() => tabwire.status());
    const isSettled = async () => crowds.every((server) => openOn(server) === 1) && (await status()).waiting === 0;
    const what = () => `one upstream each: ${crowds.map((server) => `${server.title}: ${openOn(server)}`)}`;
    await until(() => step(crowds).then(isSettled), what, { timeout: 90_000, interval: 0 });

    const allEnded = (count) => logs.filter((log) => log.hasEnded).length === count && logs;
    for (const [index, tab] of tabs.entries()) {
      const joined = few.filter((server) => index < server.streams);
      const logs = await tab.until(allEnded, joined.length);
      const readsOf = ({ title }) => logs.filter((log) => log.title === title).flatMap((log) => log.reads);
      for (const server of joined) {
        assert.deepEqual(
          readsOf(server),
          [server.connections[index].said],
          `${server.title}, ${server.open} left open`,
        );
      }
      for (const server of crowds) assertUnmixed(server, readsOf(server));
      // The site's own two broadcasts have been merged unseen.
      for (const [url, feed] of Object.entries(feeds)) {
        await assertComplete(tab, url, feed);
        const { hellos, states } = await seen(tab, url);
        assert.deepEqual({ hellos, states }, { hellos: ["hello"], states: ["open"] });
      }
    }
    for (const feed of Object.values(feeds)) await feed.settlesOn(1);
    assert.equal(await ping(tabs.at(-1)), "pong");
    assert.ok(saved > 0, "broadcasts are merged");
    assert.equal((await status()).counters.stalls, 0);
  });
});
