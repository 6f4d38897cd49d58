// Gateways report their counts, and the answer can switch them off.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { assertComplete, seen, startSite, watch } from "./site.js";

const ADMIN_TOKEN = "test-admin-token-0123456789abcdef";

/** Its worker looks at its counts every 0.4 s, and reports at least every 6 s. */
const startReportingSite = (t, report) => startSite(t, { config: { report }, speed: 5 });

async function callFleet(bridge, method, body) {
  const headers = { authorization: `Bearer ${ADMIN_TOKEN}`, "content-type": "application/json" };
  const response = await fetch(`${bridge.url}/admin/fleet`, { method, headers, body: JSON.stringify(body) });
  assert.equal(response.status, 200);
  return response.json();
}

inEachBrowser(
  "the fleet",
  (browser) => {
    test("a report holds counts, and no URL or cookie", async (t) => {
      const site = await startReportingSite(t, "/fleet");
      const reports = [];
      site.routes["/fleet"] = async (request, response) => {
        const { cookie, referer, "content-type": type } = request.headers;
        const { id, ...counts } = JSON.parse(await text(request));
        reports.push({ counts, id: typeof id, type: type.split(";")[0], cookie, referer });
        response.end("not JSON");
      };
      site.feed("/a").flow(20);
      const [tab] = await site.open(browser);
      await tab.evaluate(() => void (document.cookie = "user=ann"));
      await watch([tab, tab], "/a?token=secret");
      assert.deepEqual(
        await until(() => reports.find(({ counts }) => counts.streams === 2 && counts.connections === 1)),
        {
          counts: { streams: 2, connections: 1, guesses: 0, stalls: 0, step_asides: 0 },
          id: "string",
          type: "text/plain",
          cookie: undefined,
          referer: undefined,
        },
      );
    });

    test("a bridge's switch turns the gateway off and on in open tabs, and nothing is lost", async (t) => {
      const bridge = await startBridge(t, { admin_token: ADMIN_TOKEN });
      const site = await startReportingSite(t, `${bridge.url}/fleet`);
      const feed = site.feed("/a");
      const tabs = await site.openScripted(browser, 2);
      await watch(tabs, "/a");
      const stop = feed.flow(20);
      await until(async () => (await callFleet(bridge, "GET")).last_minute.connections_saved > 0);

      await callFleet(bridge, "PUT", { enabled: false });
      await feed.settlesOn(2);
      const { state, disabledBy } = await tabs[0].evaluate(() => tabwire.status());
      assert.deepEqual([state, disabledBy], ["disabled", "fleet"]);

      await callFleet(bridge, "PUT", { enabled: true });
      await tabs[0].until(async () => (await tabwire.status()).streams === 2);
      await feed.settlesOn(1);
      stop();
      await assertComplete(tabs, "/a", feed, 1);
      assert.ok(!(await seen(tabs[0], "/a")).states.includes("closed"));
    });
  },
  ["chromium"],
);
