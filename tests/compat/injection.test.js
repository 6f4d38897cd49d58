// Adoption with no release of the app. The nginx blocks are read from the manual, so the manual is what is tested.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { inEachBrowser } from "../support/browser.js";
import { startNginx } from "../support/nginx.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { Feed } from "./feed.js";
import { DIST, page, startSite } from "./site.js";

const MANUAL = await readFile(new URL("../../docs/adoption.md", import.meta.url), "utf8");

const APP_PAGE = page(`<script>
  window.seen = [];
  window.source = new EventSource("/events");
  source.onmessage = ({ data }) => seen.push(data);
</script>`);

/** The manual's nginx block that mentions `word`. */
function nginxBlock(word, appUrl) {
  const block = [...MANUAL.matchAll(/```nginx\n(.*?)```/gs)].find(([, text]) => text.includes(word));
  assert.ok(block, `docs/adoption.md has an nginx block with ${word}`);
  return block[1].replaceAll("/srv/tabwire", DIST).replaceAll("http://app", appUrl);
}

/** An app that knows nothing of Tabwire, and compresses its page when it may. */
async function startApp(t) {
  const site = await startSite(t);
  const feed = new Feed();
  site.app.get("/", (request, response) => {
    const gzip = request.acceptsEncodings("gzip");
    if (gzip) response.set("content-encoding", "gzip");
    response.type("html").send(gzip ? gzipSync(APP_PAGE) : APP_PAGE);
  });
  site.app.get("/events", (request, response) => feed.stream(request, response));
  return { site, feed };
}

/** Runs in the page. */
async function workerStates() {
  const registration = await navigator.serviceWorker.getRegistration();
  return registration && ["installing", "waiting", "active"].filter((state) => registration[state]);
}

inEachBrowser(
  "injection",
  (browser) => {
    test("nginx puts the gateway under an unchanged app, and takes it out again", async (t) => {
      const { site, feed } = await startApp(t);
      const adopted = await startNginx(t, nginxBlock("sub_filter", site.url));
      const removed = await startNginx(t, nginxBlock("tombstone.js", site.url));
      const origin = await startProxy(t, adopted.url);

      // On a slow machine the first visit may outlast the page script's hold, and keep a native stream.
      const firstVisit = await browser.open(origin.url);
      assert.equal(await firstVisit.evaluate(() => tabwire.ready), true);
      await firstVisit.close();

      const tabs = await browser.openMany(8, origin.url);
      for (const tab of tabs) await tab.until(() => source.readyState === EventSource.OPEN);
      await until(() => site.streams === 1, "eight tabs on one upstream");
      feed.publish("shared");
      for (const tab of tabs) assert.deepEqual(await tab.until(() => seen.length > 0 && seen), ["shared"]);

      for (const tab of tabs.splice(2)) await tab.close();
      origin.target = removed.url;
      origin.cut({ idleOnly: true });
      tabs.push(await browser.open(origin.url));
      // The browser looks for an update some time after a navigation. The cut may break that request, so browse on.
      let navigatedAt = performance.now();
      await until(
        async () => {
          if ((await tabs[2].evaluate(workerStates)) === undefined) return true;
          if (performance.now() - navigatedAt < 15_000) return false;
          await tabs[2].reload();
          navigatedAt = performance.now();
        },
        async () => `the worker to go: ${await tabs[2].evaluate(workerStates)}`,
        { timeout: 90_000, interval: 250 },
      );
      await until(
        () => site.streams === 3,
        () => `a native connection for each tab, not ${site.streams} in all`,
      );
      feed.publish("native");
      for (const tab of tabs) await tab.until(() => seen.includes("native"));
      assert.deepEqual(await tabs[0].evaluate(() => seen), ["shared", "native"]);
    });
  },
  ["chromium"],
);
