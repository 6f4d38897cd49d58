import assert from "node:assert/strict";
import { after, afterEach, describe, test } from "node:test";
import { run } from "../bridge/helpers.js";
import { launch } from "../support/browser.js";
import { startNginx } from "../support/nginx.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { startDemo } from "./site.js";
import { click, clickButton, shows } from "./tabs.js";

const clickAsUser = (tab, selector) =>
  tab.send("Runtime.evaluate", { expression: `document.querySelector("${selector}").click()`, userGesture: true });
/** Ends the page's wait for tabs that will never come. */
const skipAMinute = (tab) =>
  tab.evaluate(() => {
    const now = performance.now.bind(performance);
    performance.now = () => now() + 60_000;
  });
const messagesOf = (tab) => tab.evaluate(() => [...document.querySelectorAll("#messages p")].map((p) => p.textContent));

describe("the demo tells the truth", async () => {
  const browser = await launch({ after });
  afterEach(() => browser.closeTabs());

  test("20 tabs on 22 bridge URLs hold one connection, and a publish reaches each", async (t) => {
    const { bridge, wire } = await startDemo(t);
    const tabs = await browser.openMany(20, wire.url);
    const front = tabs.at(-1);
    await shows(front, "tabs", /^20$/);
    await shows(front, "tabs-note", /^60 of 60 streams open$/);
    await shows(front, "verdict", /on: 60 streams on 1 connection/);
    await shows(front, "connections", /^1$/);
    await shows(front, "connections-note", /^The server counts 1 in all$/);
    await shows(front, "requests", /Get through/);
    assert.equal(wire.streams, 1);
    assert.deepEqual((await bridge.stats()).connections, { sse: 0, link: 1, websocket: 1 });

    const [own] = await front.evaluate(() => /demo-tab-\w+/.exec(document.getElementById("streams").textContent));
    await bridge.publish(own, "message", "for one");
    await shows(front, "messages", /for one/);
    await bridge.publish("demo", "message", "<b>for all</b>");
    for (const tab of tabs) {
      await shows(tab, "messages", /for all/);
      assert.deepEqual(await messagesOf(tab), tab === front ? ["<b>for all</b>", "for one"] : ["<b>for all</b>"]);
      assert.deepEqual(tab.console, []);
    }
  });

  test("the buttons open and close tabs, and explain a blocked pop-up and a tab that stays", async (t) => {
    const { wire } = await startDemo(t);
    const [byAddress, tab] = await browser.openMany(2, wire.url);
    await shows(tab, "verdict", /on: 6 streams/);
    await clickAsUser(tab, "#open-many");
    await skipAMinute(tab);
    await shows(tab, "reports", /allow pop-ups/);
    await clickAsUser(tab, "#open-one");
    await tab.activate();
    await shows(tab, "verdict", /on: 12 streams on 1 connection/);
    await click(tab, "close-others");
    await shows(tab, "reports", /1 tab stays open/);
    await shows(tab, "verdict", /on: 6 streams on 1 connection/);
    await byAddress.close();
    await shows(tab, "tabs", /^1$/);
  });

  test("the banner is not green while the bridge is paused or a stream is closed, and Copy works as pasted", async (t) => {
    const { bridge } = await startDemo(t);
    await browser.send("Browser.grantPermissions", { permissions: ["clipboardReadWrite", "clipboardSanitizedWrite"] });
    const tab = await browser.open(bridge.url);
    const tone = () => tab.evaluate(() => document.getElementById("verdict").dataset.tone);
    await shows(tab, "verdict", /the rest are free/);
    bridge.signal("SIGSTOP");
    await shows(tab, "requests", /Blocked/);
    assert.equal(await tone(), "bad");
    await shows(tab, "verdict", /The bridge is not answering/);
    bridge.signal("SIGCONT");
    await shows(tab, "verdict", /the rest are free/);

    await clickAsUser(tab, "#copy button");
    await shows(tab, "reports", /needs the app’s API token/);
    await tab.send("Input.insertText", { text: bridge.app.api_token });
    await clickAsUser(tab, "#copy button");
    await shows(tab, "reports", /Copied/);
    await run("sh", ["-c", await tab.evaluate(() => navigator.clipboard.readText())], {
      env: { no_proxy: "127.0.0.1" },
    });
    await shows(tab, "messages", /Hello/);

    await bridge.restart({ app: { allowed_origins: ["https://elsewhere.test"] }, limits: { app_connections: 1 } });
    await shows(tab, "verdict", /of 3 streams are not open/);
    assert.equal(await tone(), "warn");
  });

  test("Back brings the messages that were missed, or says that some are gone", async (t) => {
    const { bridge, wire } = await startDemo(t, { history: { events: 2 } });
    const [other, tab] = await browser.openMany(2, wire.url);
    async function missing(...texts) {
      await shows(tab, "verdict", /on: 6 streams/);
      await tab.navigate(`${wire.url}/healthz`);
      for (const text of texts) await bridge.publish("demo", "message", text);
      await tab.back();
      await shows(tab, "messages", new RegExp(texts.at(-1)));
    }
    await shows(tab, "verdict", /on: 6 streams/);
    await bridge.publish("demo", "message", "one");
    await shows(tab, "messages", /one/);
    await missing("two");
    assert.deepEqual(await messagesOf(tab), ["two", "one"]);
    await missing("three", "four", "five");
    assert.match((await messagesOf(tab)).join(), /^five,four,Some messages may be missing[^,]*,two,one$/);
    assert.deepEqual(await messagesOf(other), ["five", "four", "three", "two", "one"]);
  });

  test("each loss of the history is one notice", async (t) => {
    const { bridge } = await startDemo(t);
    const tab = await browser.open(bridge.url);
    for (const losses of [1, 2]) {
      await shows(tab, "verdict", /on: 3 streams on 1 connection/);
      await bridge.stop();
      await shows(tab, "verdict", /does not answer/);
      await bridge.start({ data_dir: `${bridge.dataDir}-new` });
      await until(async () => (await messagesOf(tab)).length === losses, `${losses} notices`);
    }
    await shows(tab, "verdict", /on: 3 streams on 1 connection/);
    await bridge.publish("demo", "message", "after");
    await shows(tab, "messages", /after/);
    assert.match((await messagesOf(tab)).join("|"), /^after(\|Some messages may be missing[^|]*){2}$/);
  });

  test("on plain HTTP, as a phone on the LAN sees it, it says why there is no gateway, and publishes", async (t) => {
    const { bridge } = await startDemo(t);
    const tab = await browser.open(`http://demo.test:${bridge.port}/`);
    await shows(tab, "verdict", /needs HTTPS or localhost/);
    await until(async () => (await bridge.stats()).streams === 3, "three streams");
    await tab.evaluate(() => void (document.querySelector("#publish input").value = "from afar"));
    await clickButton(tab, "Publish");
    await shows(tab, "messages", /from afar/);
  });

  test("behind a proxy with no WebSockets it starts, leaves out other visitors, and outlasts a new key", async (t) => {
    const { bridge } = await startDemo(t);
    const nginx = await startNginx(t, `location / { proxy_pass ${bridge.url}; proxy_set_header Host $http_host; }`);
    for (let visitor = 0; visitor < 7; visitor++) await listen(t, bridge, ["demo"]);
    const tab = await browser.open(nginx.url);
    await shows(tab, "verdict", /on: 3 streams on 1 connection, and the rest are free/);
    await shows(tab, "lanes", /^3 streams(Free){5}$/);
    await shows(tab, "connections-note", /No count from the server/);

    await bridge.stop();
    await shows(tab, "verdict", /The bridge does not answer/);
    await bridge.start({ app: { key: "another-key" } });
    await bridge.publish("demo", "message", "after the restart");
    await shows(tab, "messages", /after the restart/);
    await shows(tab, "streams", /another-key/);
    await shows(tab, "verdict", /on: 3 streams on 1 connection/);
  });

  test("the plain app freezes at six tabs on its own, and serves eight behind the proxy", async (t) => {
    const { bridge } = await startDemo(t);
    const demo = await browser.open(bridge.url);
    // The plain app then has other ports.
    await shows(demo, "verdict", /on: 3 streams/);
    await bridge.restart();
    const address = (id) => demo.until((link) => document.getElementById(link).href, id);
    const [direct, proxied] = [await address("plain-direct"), await address("plain-proxied")];

    const tabs = await browser.openMany(8, proxied);
    await shows(tabs[7], "carried-note", /^8 streams on 1 connection$/);
    await shows(tabs[7], "requests", /Get through/);
    for (const tab of tabs) await click(tab, "send");
    const names = new Set();
    for (const tab of tabs) {
      const name = await tab.until(
        () => /for tab (\w+)/.exec(document.getElementById("counter-note").textContent)?.[1],
      );
      await shows(tab, "answer", new RegExp(`^Tab ${name} asked: .* no other tab sees it\\.$`));
      names.add(name);
    }
    assert.ok(names.size > 1);

    await browser.closeTabs();
    const sixth = (await browser.openMany(6, direct)).at(-1);
    await shows(sixth, "requests", /Blocked/);
  });
});
