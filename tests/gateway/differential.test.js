// One to five tabs read through the default mode exactly what they read natively, from every kind of server.
import assert from "node:assert/strict";
import http from "node:http";
import { describe, test } from "node:test";
import { BROWSERS, launch } from "../support/browser.js";
import { listen } from "../support/scope.js";
import { sleep, until } from "../support/wait.js";
import { CATALOGUE } from "./catalogue.js";
import { STREAM, startSite } from "./site.js";

const TAB_COUNTS = [1, 2, 3, 4, 5];
const STEP_MS = 250;
const STEPS_BETWEEN_TABS = 2;

/** Long enough for the 10 s after which the mode `share` merges anything. */
const STEPS = 54;

/** An origin of its own, which `tabs` tabs will read. */
async function startServer(t, name, tabs) {
  const connections = [];
  const server = http.createServer((_, response) => {
    response.writeHead(200, { ...STREAM, "access-control-allow-origin": "*" }).write(":\n");
    connections.push({ response, age: 0 });
  });
  return {
    title: `${name}, ${tabs} tabs`,
    tabs,
    connections,
    url: await listen(t, server),
    step(now) {
      for (const [tab, one] of connections.entries()) one.response.write(CATALOGUE[name]({ tab, age: one.age++, now }));
    },
  };
}

/** Runs in a page, and reads each stream to its end. */
function follow(streams) {
  window.logs ??= {};
  for (const [name, url] of streams) {
    const source = new EventSource(url);
    const log = (logs[name] = []);
    source.addEventListener("open", () => log.push("open"));
    source.addEventListener("message", ({ data, lastEventId }) => log.push(`${lastEventId}|${data}`));
    source.addEventListener("error", () => (source.close(), log.push("end")));
  }
}

/** Plays the catalogue to five pages, and gives what each stream read and how many connections were saved. */
async function play(t, pages) {
  const servers = [];
  for (const name of Object.keys(CATALOGUE)) {
    for (const tabs of TAB_COUNTS) servers.push(await startServer(t, name, tabs));
  }
  for (let now = 0; now < STEPS; now++) {
    const tab = now / STEPS_BETWEEN_TABS;
    if (pages[tab]) {
      const joined = servers.filter((server) => tab < server.tabs);
      const streams = joined.map(({ title, url }) => [`${title}: tab ${tab}`, url]);
      await pages[tab].evaluate(follow, streams);
      await until(() => joined.every(({ connections }) => connections.length > tab), `the requests of tab ${tab}`);
    }
    for (const server of servers) server.step(now);
    await sleep(STEP_MS);
  }
  const responses = servers.flatMap(({ connections }) => connections.map(({ response }) => response));
  const saved = responses.filter((response) => response.destroyed).length;
  for (const response of responses) response.end();

  const read = {};
  for (const page of new Set(pages)) {
    Object.assign(read, await page.until(() => Object.values(logs).every((log) => log.at(-1) === "end") && logs));
  }
  return { read, saved };
}

describe("the default mode is the same as native", { concurrency: true }, () => {
  for (const name of BROWSERS) {
    test(`in ${name}`, async (t) => {
      // Two browsers, since one allows only 256 connections in all.
      const [control, browser] = await Promise.all([launch(t, name), launch(t, name)]);
      const site = await startSite(t);
      const [plain, tabs] = await Promise.all([control.open(`${site.url}/`), site.open(browser, 5)]);
      const [native, gateway] = await Promise.all([play(t, Array(5).fill(plain)), play(t, tabs)]);

      assert.equal(Object.keys(native.read).length, 150);
      for (const [stream, log] of Object.entries(native.read)) assert.deepEqual(gateway.read[stream], log, stream);
      assert.equal(native.saved, 0);
      assert.ok(gateway.saved > 0, "broadcasts are merged");
      t.diagnostic(`${gateway.saved} of 150 connections were saved`);
    });
  }
});
