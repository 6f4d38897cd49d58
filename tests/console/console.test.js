// The console as a whole: signing in, the keyboard, small screens, proxies and outages.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { run } from "../bridge/helpers.js";
import { startBridge } from "../support/bridge.js";
import { launch } from "../support/browser.js";
import { startNginx } from "../support/nginx.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fillIn, go, openConsole, openPage, press, shows, SIDE_BY_SIDE } from "./setup.js";
import { ADMIN_TOKEN } from "./tabs.js";

describe("the console", SIDE_BY_SIDE, () => {
  test("a wrong token is refused, and the right one lasts until signing out", async (t) => {
    const bridge = await startBridge(t);
    const page = await openPage(t, `${bridge.url}/console`);
    await fillIn(page, { "App ID": bridge.app.id, "API token": "wrong" });
    await press(page, "Sign in");
    await shows(page.getByRole("status"), "That is not the API token of app “1”");
    assert.equal(await page.getByRole("navigation").count(), 0);

    await fillIn(page, { "API token": bridge.app.api_token });
    await press(page, "Sign in");
    await go(page, "Tester");
    await page.reload();
    await shows(page.locator("h1"), "Tester");

    await press(page, "Sign out");
    await shows(page.locator("h1"), "Sign in");
    assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);
  });

  test("a link's token leaves the address bar, and an event can be published by keyboard alone", async (t) => {
    const bridge = await startBridge(t);
    const subscriber = await listen(t, bridge, ["orders"]);
    const page = await openPage(t, `${bridge.url}/console/#app=1&token=${bridge.app.api_token}`);
    await shows(page.locator("h1"), "Overview");
    assert.equal(page.url(), `${bridge.url}/console/`);

    for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
    await shows(page.locator(":focus"), /^Events$/);
    await shows(page.locator("h1"), "Events");
    for (const text of ["orders", "shipped", "by keyboard"]) {
      await page.keyboard.press("Tab");
      await page.keyboard.type(text);
    }
    for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
    assert.equal((await subscriber.next("shipped")).data, "by keyboard");
  });

  test("every panel fits a phone, a tablet and a laptop, and the colours follow the system", async (t) => {
    const bridge = await startBridge(t, { webhooks: { allow_private_targets: true } });
    const long = "x".repeat(150);
    await listen(t, bridge, [long]);
    await bridge.call("POST", "webhooks", { url: `${bridge.url}/${long}`, format: "envelope", events: [long] });
    const page = await openConsole(t, bridge, "Events");
    await shows(page.getByRole("main"), "Listening");
    await bridge.publish(long, long, long);
    await fetch(`${bridge.url}${bridge.ssePath(`private-${long}`)}`);

    const contents = {
      Events: long,
      Overview: long,
      Find: `private-${long}`,
      Tester: "Frames",
      Webhooks: "Attempt 1",
      Push: "Web Push is off",
      Fleet: "Admin token",
      Gateway: "Origin",
    };
    for (const [panel, content] of Object.entries(contents)) {
      await go(page, panel);
      await shows(page.getByRole("main"), content);
      for (const width of [320, 800, 1200]) {
        await page.setViewportSize({ width, height: 640 });
        assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, panel);
      }
    }

    const brightness = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)));
    assert.ok((await brightness()) > 200);
    await page.emulateMedia({ colorScheme: "dark" });
    assert.ok((await brightness()) < 50);
  });

  test("the console and the demo work under a proxy's prefix", async (t) => {
    const bridge = await startBridge(t, {}, { args: ["--demo"] });
    const nginx = await startNginx(
      t,
      `location / { return 404; }
     location /rt/ {
       proxy_pass ${bridge.url}/;
       proxy_http_version 1.1;
       proxy_set_header Host $http_host;
       proxy_set_header Upgrade $http_upgrade;
       proxy_set_header Connection $http_connection;
     }`,
    );
    const page = await openPage(t, `${nginx.url}/rt/`);
    await shows(page.locator("#verdict"), "3 streams on 1 connection");
    await shows(page.locator("#curl"), `${nginx.url}/rt/apps/1/events`);

    await page.getByRole("link", { name: "Console" }).click();
    await fillIn(page, { "App ID": bridge.app.id, "API token": bridge.app.api_token });
    await press(page, "Sign in");
    await go(page, "Events");
    await shows(page.getByRole("log"), "demo-clock");
    await go(page, "Tester");
    await press(page, "Connect");
    await shows(page.getByRole("log"), "pusher:connection_established");
    await go(page, "Gateway");
    await shows(page.getByRole("main"), /On under \/rt\/ only[^]*serve sw.js from its root/);
  });

  test("an outage is shown and recovered from, and a revoked token signs out", async (t) => {
    const bridge = await startBridge(t);
    const page = await openConsole(t, bridge, "Events");
    await shows(page.getByRole("main"), "Listening");
    await bridge.kill();
    await shows(page.getByRole("main"), /Offline[^]*The node did not answer/);

    await bridge.start();
    await shows(page.getByRole("main"), /Live[^]*Listening/);
    await bridge.publish("orders", "after-the-outage");
    await shows(page.getByRole("log"), /Events may be missing here[^]*after-the-outage/);

    await bridge.kill();
    await bridge.start({ app: { api_token: "another-api-token-0123456789abcdef" } });
    await shows(page.getByRole("main"), /Sign in[^]*the node no longer accepts that token/);
  });

  test("with the admin token alone, an outage is shown on every panel", async (t) => {
    const bridge = await startBridge(t, { admin_token: ADMIN_TOKEN });
    const page = await openPage(t, `${bridge.url}/console/#token=${ADMIN_TOKEN}`);
    await go(page, "Gateway");
    await shows(page.getByRole("main"), /^Gateway\s+Live[^]*Origin/);
    await bridge.kill();
    await shows(page.getByRole("main"), /^Gateway\s+Offline/);
  });

  test("it works behind a login that needs its cookie", async (t) => {
    const bridge = await startBridge(t);
    const nginx = await startNginx(
      t,
      `location = /login { add_header Set-Cookie user=ann; return 200 "signed in"; }
       location / { if ($cookie_user != ann) { return 302 /login; } proxy_pass ${bridge.url}; }`,
    );
    const page = await openPage(t, `${nginx.url}/login`);
    await page.goto(`${nginx.url}/console/#app=1&token=${bridge.app.api_token}`);
    await go(page, "Events");
    await shows(page.getByRole("main"), /Live[^]*Listening/);
  });

  test("a bridge that stops answering is shown as out of date", async (t) => {
    const bridge = await startBridge(t);
    const page = await openConsole(t, bridge, "Overview");
    await shows(page.getByRole("main"), "No channel is in use");
    bridge.signal("SIGSTOP");
    await shows(page.getByRole("main"), /Out of date[^]*What is shown dates from \d\d:\d\d:\d\d/);
    bridge.signal("SIGCONT");
    await shows(page.getByRole("main"), /^Overview\s+Live/);
  });

  test("Back does not bring back a console that has been signed out", async (t) => {
    const bridge = await startBridge(t);
    // Playwright loses track of a page that comes out of the back/forward cache.
    const tab = await (await launch(t)).open(`${bridge.url}/console/#app=1&token=${bridge.app.api_token}`);
    const heading = (text) => tab.until((wanted) => document.querySelector("h1")?.textContent.startsWith(wanted), text);
    await heading("Overview");
    await tab.evaluate(() => addEventListener("pageshow", (event) => (localStorage.restored = event.persisted)));
    await tab.navigate(`${bridge.url}/healthz`);
    await tab.navigate(`${bridge.url}/console/`);
    await heading("Overview");
    await tab.evaluate(() => document.querySelector(".account button").click());
    await heading("Sign in");

    await tab.back(2);
    await tab.until(() => localStorage.restored === "true");
    await heading("Sign in");
    assert.equal(await tab.evaluate(() => document.querySelector("nav")), null);
  });

  test("the printed links and command work with a token that needs escaping", async (t) => {
    const api_token = "0123456789abcdef%41&b=c+d#e'f$g";
    const bridge = await startBridge(t, { app: { api_token } }, { args: ["--demo"] });
    const [, link, command] = await until(() => /Console +(\S+)[^]*(curl [^]*}')/.exec(bridge.logs));
    const page = await openPage(t, link);
    await shows(page.locator("h1"), "Overview");
    const subscriber = await listen(t, bridge, ["demo"]);
    await run("sh", ["-c", command], { env: { no_proxy: "127.0.0.1" } });
    assert.equal((await subscriber.next("message")).data, "Hello, tabs");
    await page.goto(/Demo +(\S+)/.exec(bridge.logs)[1]);
    assert.equal(await page.getByLabel("API token").inputValue(), api_token);
    assert.equal(page.url(), `${bridge.url}/demo/`);
  });
});
