// A server that is later with its head than the browser lets a worker wait: 70 s in WebKit, five minutes in Chromium.
import assert from "node:assert/strict";
import { page, startSite } from "../compat/site.js";
import { sleep } from "../support/wait.js";
import { register } from "../support/worker.js";

/** The page must get the server's own answer, to the one request that was sent. */
export async function answerLate(t, browser, setup, seconds) {
  const site = await startSite(t);
  const responses = [];
  site.serve("/", page(setup.head));
  site.app.get("/late", (_, response) => responses.push(response));
  const tab = await browser.open(site.url);
  await register(tab);
  await browser.tabs[0].activate();
  await tab.evaluate(() => {
    const answer = fetch("/late", { headers: { accept: "text/event-stream" } });
    void answer.then(({ status }) => status, String).then((outcome) => (window.outcome = outcome));
  });
  await sleep(seconds * 1000);
  responses[0].sendStatus(500);
  assert.deepEqual([await tab.until(() => window.outcome), responses.length], [500, 1]);
  await tab.close();
}
