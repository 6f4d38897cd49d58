// Unmodified npm packages, each in three tabs. A scenario plays natively and through the gateway, and what each tab's
// app saw must be the same.
import assert from "node:assert/strict";
import { test } from "node:test";
import { BROWSERS, launch } from "../support/browser.js";
import { defer } from "../support/scope.js";
import { until } from "../support/wait.js";
import { register } from "../support/worker.js";
import * as eventsource from "./packages/eventsource.js";
import * as fetchEventSource from "./packages/fetch-event-source.js";
import * as graphql from "./packages/graphql-sse.js";
import * as htmx from "./packages/htmx.js";
import * as mcp from "./packages/mcp.js";
import * as trpc from "./packages/trpc.js";
import { bundle, page, startSite } from "./site.js";

/** These scenarios have too few events for a proof, so only `share` is sure to merge their streams. */
const SETUPS = {
  native: { head: "", prepare: () => {} },
  "sw.js alone": { head: "", prepare: register },
  "the page script, sharing": {
    head: '<script src="/tabwire.js" data-worker="/sharing.js"></script>',
    prepare: () => {},
    isSharing: true,
  },
};

const LIBRARIES = [fetchEventSource, eventsource, htmx, trpc, graphql, mcp];

/** Plays a scenario on a site of its own, and gives what each tab saw. */
async function perform(t, browser, setup, script, play) {
  const { head, prepare, isSharing } = SETUPS[setup];
  const site = await startSite(t);
  site.serve("/", page(`${head}<script>window.seen = [];</script><script src="/client.js"></script>`));
  site.serve("/client.js", script);
  site.serve("/sharing.js", 'self.tabwireConfig = { mode: "share" }; importScripts("/sw.js");');

  const tabs = await browser.openMany(3, site.url);
  for (const tab of tabs) defer(t, () => tab.close());
  await prepare(tabs[0]);
  if (setup !== "native") {
    for (const tab of tabs) await tab.until(() => navigator.serviceWorker.controller !== null);
  }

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
    /** Waits until the server holds one stream per tab, or `shared` streams if they are sure to merge. */
    settle(shared) {
      const least = setup === "native" && shared > 0 ? tabs.length : shared;
      const most = !isSharing && shared > 0 ? tabs.length : shared;
      return until(
        () => site.streams >= least && site.streams <= most,
        () => report(`${least} to ${most} streams, not ${site.streams}`),
      );
    },
  });
  return transcripts();
}

for (const name of BROWSERS) {
  // Scenarios mostly wait. The longest is native Firefox, which holds a second fetch of an open URL for 20 s.
  // In WebKit each tab is a window with a process of its own, and more than one scenario's would swamp two cores.
  test(name, { concurrency: name === "webkit" ? 1 : 3 }, async (t) => {
    const browser = await launch(t, name);
    const runs = LIBRARIES.flatMap(({ client, scenarios }) => {
      const script = bundle(client);
      return scenarios.map(({ title, play, expected }) =>
        t.test(title, async (t) => {
          const source = await script;
          const setups = Object.keys(SETUPS);
          const outcomes = await Promise.allSettled(setups.map((setup) => perform(t, browser, setup, source, play)));
          for (const [index, { reason, value }] of outcomes.entries()) {
            if (reason) throw reason;
            assert.deepEqual({ [setups[index]]: value }, { [setups[index]]: expected });
          }
        }),
      );
    });
    await Promise.all(runs);
  });
}
