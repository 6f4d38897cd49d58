// The Gateway panel, for this browser, and the Fleet panel, for all browsers.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { listen as serve } from "../support/scope.js";
import { fillIn, openConsole, openPage, press, shows, SIDE_BY_SIDE } from "./setup.js";

const ADMIN_TOKEN = "test-admin-token-0123456789abcdef";

/** Reports as a gateway does, and gives the answer. */
async function report(url, counts = {}) {
  const response = await fetch(`${url}/fleet`, { method: "POST", body: JSON.stringify(counts) });
  return response.json();
}

describe("gateways", SIDE_BY_SIDE, () => {
  test("the gateway panel installs nothing unasked, then lists streams and why one is not shared", async (t) => {
    const bound = createServer((request, response) => {
      response.writeHead(200, { "content-type": "text/event-stream", "access-control-allow-origin": "*" });
      response.write("event: endpoint\ndata: /messages\n\n");
    });
    const boundUrl = await serve(t, bound);
    const bridge = await startBridge(t);
    const page = await openConsole(t, bridge, "Gateway", { allowed: boundUrl });
    await shows(page.getByRole("main"), "Not running");
    assert.equal(await page.evaluate(async () => (await navigator.serviceWorker.getRegistrations()).length), 0);
    await press(page, "Install in this browser");
    await shows(page.getByRole("main"), /Worker\s+On/);

    // An app's page on the same origin, without the console's CSP.
    const app = await page.context().newPage();
    await app.goto(`${bridge.url}/healthz`);
    const urls = [bridge.ssePath("a"), bridge.ssePath("b"), boundUrl, boundUrl];
    await app.evaluate((all) => void (window.sources = all.map((url) => new EventSource(url))), urls);
    await shows(page.getByRole("row").filter({ hasText: "link" }), /link\s+2\s+1\s[^]*Shared/);
    await shows(page.getByRole("row").filter({ hasText: boundUrl }), /auto\s+2\s+2\s[^]*Not shared\s+\w+/);

    const devtools = await page.context().newCDPSession(page);
    await Promise.all([page.waitForEvent("load"), devtools.send("Page.reload", { ignoreCache: true })]);
    await shows(page.getByRole("main"), /Worker\s+On\s[^]*Every page of this origin[^]*Tab streams\s+4/);

    await press(page, "Disable");
    await shows(page.getByRole("main"), /Worker\s+Disabled/);
    await press(page, "Enable");
    await shows(page.getByRole("main"), /Worker\s+On/);
  });

  test("the fleet needs the admin token, sums the reports, and its switch turns gateways off and on", async (t) => {
    const bridge = await startBridge(t, { admin_token: ADMIN_TOKEN });
    const page = await openConsole(t, bridge, "Fleet");
    const main = page.getByRole("main");
    await fillIn(page, { "Admin token": bridge.app.api_token });
    await press(page, "Open the fleet");
    await shows(main, "That is not this node’s admin token.");
    await fillIn(page, { "Admin token": ADMIN_TOKEN });
    await press(page, "Open the fleet");
    await report(bridge.url, { streams: 9, connections: 1, guesses: 2, stalls: 3, step_asides: 4 });
    await shows(main, /Gateways\s+1\s[^]*Streams\s+9[^]*saved\s+8[^]*Guesses\s+2[^]*Stalls\s+3[^]*aside\s+4/);

    for (const [word, enabled] of [
      ["off", false],
      ["on", true],
    ]) {
      await press(page, `Turn gateways ${word}`);
      await press(page.getByRole("dialog"), `Turn ${word}`);
      await shows(main, `Gateways are turned ${word}.`);
      assert.deepEqual(await report(bridge.url), { enabled });
    }

    await bridge.reload({ admin_token: `another-${ADMIN_TOKEN}` });
    await shows(main, "The node no longer accepts that admin token.");
    await shows(page.getByRole("banner"), "App 1");
  });

  test("a proxy with no apps has a console, which the admin token opens at the fleet", async (t) => {
    const url = await serve(
      t,
      createServer((request, response) => response.end("the app")),
    );
    const proxy = await startBridge(t, { apps: [], admin_token: ADMIN_TOKEN, proxy: { targets: [{ url }] } });
    const page = await openPage(t, `${proxy.url}/_tabwire/console/`);
    await fillIn(page, { "API token": ADMIN_TOKEN });
    await press(page, "Sign in");
    await report(`${proxy.url}/_tabwire`, { streams: 12, connections: 1 });
    await shows(page.getByRole("main"), /^Fleet\s+Live[^]*Streams\s+12/);
  });
});
