// What only a real browser can show.
import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { freePort } from "../support/scope.js";
import { HTML, PAGE, runProxy, startApp } from "./setup.js";

inEachBrowser("pages", (browser) => {
  test("a navigation gets the tag and a script's fetch does not, on plain HTTP too", async (t) => {
    const app = await startApp(t, (_, response) => {
      response.writeHead(200, { ...HTML, "cache-control": "max-age=600" }).end(PAGE);
    });
    const proxy = await runProxy(t, app.url);
    const read = (path) => fetch(path, { headers: { accept: "text/html" } }).then((response) => response.text());
    for (const origin of [proxy.url, `http://app.test:${proxy.port}`]) {
      const tab = await browser.open(`${origin}/first`);
      assert.equal(await tab.evaluate("typeof tabwire"), "object", origin);
      assert.deepEqual([await tab.evaluate(read, "/first"), await tab.evaluate(read, "/second")], [PAGE, PAGE]);
      await tab.navigate(`${origin}/second`);
      assert.equal(await tab.evaluate("typeof tabwire"), "object", origin);
    }
    assert.equal(app.requests.findLast(({ url }) => url === "/second").headers["sec-fetch-dest"], undefined);
  });

  test("a page whose encoding is declared late keeps it", async (t) => {
    const page = `<!doctype html><title>${"x".repeat(950)}</title><meta charset=koi8-r><p>\xc4\xc1`;
    const app = await startApp(t, (_, response) => response.writeHead(200, HTML).end(page, "latin1"));
    const tab = await browser.open((await runProxy(t, app.url)).url);
    assert.deepEqual(await tab.evaluate("[document.body.textContent, typeof tabwire]"), ["да", "object"]);
  });

  test("the error page gives way to the app's when the app is back", async (t) => {
    const port = await freePort();
    const proxy = await runProxy(t, `http://127.0.0.1:${port}`);
    const tab = await browser.open(`${proxy.url}/orders?once=1#open`);
    assert.match(await tab.evaluate("document.body.innerText"), /reload by itself/);

    const app = await startApp(t, (_, response) => response.writeHead(200, HTML).end(PAGE));
    await once(app.server.close().listen(port, "127.0.0.1"), "listening");
    await tab.until(() => document.title === "Café" && location.hash === "#open");
    assert.equal(app.requests.filter(({ url }) => url.includes("once")).length, 1);
  });
});
