import assert from "node:assert/strict";
import { test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { BROWSERS, launch } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";

const shows = (tab, id, pattern) =>
  tab.until((...args) => new RegExp(args[1]).test(document.getElementById(args[0]).textContent), id, pattern.source);
const click = (tab, id) => tab.evaluate((target) => document.getElementById(target).click(), id);

async function startDemo(t) {
  const bridge = await startBridge(t, {}, { args: ["--demo"] });
  return { bridge, wire: await startProxy(t, bridge.url) };
}

test("20 tabs on 22 bridge URLs hold one connection, and a publish reaches each", async (t) => {
  const { bridge, wire } = await startDemo(t);
  const tabs = await (await launch(t)).openMany(20, wire.url);
  const front = tabs.at(-1);
  await shows(front, "tabs", /^20$/);
  await shows(front, "tabs-note", /^60 of 60 streams open$/);
  await shows(front, "verdict", /on: 60 streams on 1 connection/);
  await shows(front, "connections", /^1$/);
  await shows(front, "requests", /Get through/);
  assert.equal(wire.streams, 1);
  assert.deepEqual((await bridge.stats()).connections, { sse: 0, link: 1, websocket: 1 });

  const [own] = await front.evaluate(() => /demo-tab-\w+/.exec(document.getElementById("streams").textContent));
  await bridge.publish(own, "message", "for one");
  await shows(front, "messages", /for one/);
  await bridge.publish("demo", "message", "<b>for all</b>");
  for (const tab of tabs) {
    await shows(tab, "messages", /for all/);
    const messages = await tab.evaluate(() => [...document.querySelectorAll("#messages p")].map((p) => p.textContent));
    assert.deepEqual(messages, tab === front ? ["<b>for all</b>", "for one"] : ["<b>for all</b>"]);
    assert.deepEqual(tab.console, []);
  }
});

for (const name of BROWSERS) {
  test(`${name}: without the gateway the site freezes, the count goes on, and the switch recovers it`, async (t) => {
    const { wire } = await startDemo(t);
    const browser = await launch(t, name);
    const [first, , front] = await browser.openMany(3, wire.url);
    await shows(front, "verdict", /on: 9 streams on 1 connection/);

    await click(front, "gateway");
    await shows(front, "verdict", /The site is frozen/);
    await shows(front, "requests", /Blocked/);
    await shows(front, "connections", /^6$/);
    assert.equal(wire.streams, 6);

    // The first tab holds the WebSocket, so another has to open one while the site is frozen.
    await first.close();
    await shows(front, "tabs", /^2$/);
    await shows(front, "tabs-note", /^6 of 6 streams open$/);
    await shows(front, "verdict", /The site is frozen/);

    await click(front, "gateway");
    await shows(front, "verdict", /on: 6 streams on 1 connection/);
    await shows(front, "requests", /Get through/);
    await until(() => wire.streams === 1, "one stream on the wire");
  });
}

test("the buttons open and close tabs, and a blocked pop-up is explained", async (t) => {
  const { wire } = await startDemo(t);
  const tab = await (await launch(t)).open(wire.url);
  const clickAsUser = (id) =>
    tab.send("Runtime.evaluate", { expression: `document.getElementById("${id}").click()`, userGesture: true });
  await shows(tab, "verdict", /on: 3 streams/);
  await clickAsUser("open-many");
  await shows(tab, "hint", /allow pop-ups/);
  await clickAsUser("open-one");
  await tab.activate();
  await shows(tab, "verdict", /on: 9 streams on 1 connection/);
  await click(tab, "close-others");
  await shows(tab, "tabs", /^1$/);
  await shows(tab, "verdict", /on: 3 streams on 1 connection/);
});
