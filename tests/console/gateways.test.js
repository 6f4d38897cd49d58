// The Gateway panel, for this browser, and the Fleet panel, for all browsers.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { startNginx } from "../support/nginx.js";
import { listen as serve } from "../support/scope.js";
import { fillIn, go, openConsole, openPage, press, shows, SIDE_BY_SIDE } from "./setup.js";
import { ADMIN_TOKEN } from "./tabs.js";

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
    await report(bridge.url, { id: "one", streams: 9, connections: 1, guesses: 2, stalls: 3, step_asides: 4 });
    await shows(main, /Gateways\s+1\s[^]*Streams\s+9[^]*saved\s+8[^]*Guesses\s+2[^]*Stalls\s+3[^]*aside\s+4/);
    await report(bridge.url, { id: "one", streams: 3, connections: 1 });
    await shows(main, /Gateways\s+1\s[^]*Streams\s+3[^]*saved\s+2/);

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

  test("the fleet follows a real gateway, whose Enable says so when the fleet's switch keeps it off", async (t) => {
    const bridge = await startBridge(t, { admin_token: ADMIN_TOKEN });
    const nginx = await startNginx(
      t,
      `location = /worker.js {
         default_type text/javascript;
         return 200 'self.tabwireConfig = { report: "/fleet" }; importScripts("/sw.js");';
       }
       location / { proxy_pass ${bridge.url}; proxy_set_header Host $http_host; }`,
    );
    const page = await openPage(t, `${nginx.url}/console/#token=${ADMIN_TOKEN}`);
    const main = page.getByRole("main");
    await page.evaluate(() => navigator.serviceWorker.register("/worker.js").then(() => {}));
    await page.waitForFunction(() => navigator.serviceWorker.controller);
    await page.reload();
    const openStream = (channel) => page.evaluate((url) => void new EventSource(url), bridge.ssePath(channel));
    await openStream("a");
    await shows(main, /Gateways\s+1\s[^]*Streams\s+1\s/);
    await openStream("b");
    await shows(main, /Gateways\s+1\s[^]*Streams\s+2\s/);

    await press(page, "Turn gateways off");
    await press(page.getByRole("dialog"), "Turn off");
    await shows(main, "Gateways are turned off");
    // A change makes the gateway report, and so hear of the switch, sooner.
    await openStream("c");
    await shows(main, /Streams\s+0\s/);
    await go(page, "Gateway");
    await shows(main, /Worker\s+Disabled[^]*Reason\s+The fleet’s switch is off/);
    await press(page, "Enable");
    await shows(page.locator(".notice[data-tone=bad]"), "The gateway stays disabled. The fleet’s switch is off");
  });
});
