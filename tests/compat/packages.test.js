// Unmodified npm packages, each in three tabs. A scenario plays natively and through the gateway, and what each tab's
// app saw must be the same.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { sleep, until } from "../support/wait.js";
import { register } from "../support/worker.js";
import * as eventsource from "./packages/eventsource.js";
import * as fetchEventSource from "./packages/fetch-event-source.js";
import * as graphql from "./packages/graphql-sse.js";
import * as htmx from "./packages/htmx.js";
import * as mcp from "./packages/mcp.js";
import * as trpc from "./packages/trpc.js";
import { bundle, page, startSite } from "./site.js";

const SETUPS = {
  native: { head: "", prepare: () => {} },
  "sw.js alone": { head: "", prepare: register },
  "the page script": { head: '<script src="/tabwire.js"></script>', prepare: (tab) => tab.evaluate("tabwire.ready") },
};

/** Enough for any streams that the gateway would merge. */
const TICKS = 8;
const TICK_MS = 75;

const LIBRARIES = [fetchEventSource, eventsource, htmx, trpc, graphql, mcp];

/** Plays a scenario on a site of its own, and gives what each tab saw. */
async function perform(t, browser, setup, script, play) {
  const { head, prepare } = SETUPS[setup];
  const site = await startSite(t);
  site.serve("/", page(`${head}<script>window.seen = [];</script><script src="/client.js"></script>`));
  site.serve("/client.js", script);

  const tabs = [await browser.open(site.url)];
  await prepare(tabs[0]);
  tabs.push(...(await browser.openMany(2, site.url)));

  const transcripts = () => Promise.all(tabs.map((tab) => tab.evaluate(() => seen)));
  const report = async (what) => `${what}, with ${setup}. The tabs saw ${JSON.stringify(await transcripts())}`;
  await play({
    site,
    tabs,
    /** Waits until every tab has seen `entry`. */
    allSee: (entry) =>
      until(
        async () => (await transcripts()).every((transcript) => transcript.includes(entry)),
        () => report(`"${entry}"`),
        { interval: 100 },
      ),
    /** Waits until the server holds `shared` streams, or natively one for each tab. */
    settle(shared) {
      const count = setup === "native" && shared > 0 ? tabs.length : shared;
      const what = () => report(`${count} streams, not ${site.streams}`);
      return until(() => (site.tick(), site.streams === count), what, { interval: TICK_MS });
    },
    /** Gives the gateway every reason to merge the streams. */
    async tempt() {
      for (let tick = 0; tick < TICKS; tick++) await sleep(TICK_MS).then(site.tick);
    },
  });
  return transcripts();
}

inEachBrowser("npm packages", (browser) => {
  // The native run only shows that `expected` is right, and the page script has tests of its own in every engine.
  const setups = browser.name === "chromium" ? Object.keys(SETUPS) : ["sw.js alone"];
  for (const { client, scenarios } of LIBRARIES) {
    const script = bundle(client);
    for (const { title, play, expected } of scenarios) {
      test(title, async (t) => {
        const source = await script;
        const outcomes = await Promise.allSettled(setups.map((setup) => perform(t, browser, setup, source, play)));
        for (const [index, { reason, value }] of outcomes.entries()) {
          if (reason) throw reason;
          assert.deepEqual({ [setups[index]]: value }, { [setups[index]]: expected });
        }
      });
    }
  }
});
