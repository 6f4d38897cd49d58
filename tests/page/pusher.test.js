// Unmodified pusher-js under `data-pusher`. The bridge is on another origin than the page throughout.
import assert from "node:assert/strict";
import { rm } from "node:fs/promises";
import { test } from "node:test";
import { startRelay } from "../relay/helpers.js";
import { startBridge, startTabwireProxy } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { becomes, startBridgeSite } from "./bridge-site.js";
import { withholdWorker } from "./site.js";
import { compareWithWebSocket } from "./pusher-differential.js";

const CHANNELS = ["news", "private-orders", "private-encrypted-notes", "presence-room"];

/** Opens a tab whose client `pusher` has joined the channels. */
async function join(browser, site, channels, { user = "ann" } = {}) {
  const tab = await browser.open(`${site.url}/pusher`);
  await tab.evaluate((name) => void (window.pusher = client(name)), user);
  await tab.evaluate((names) => names.forEach((name) => pusher.join(name)), channels);
  await tab.until((names) => names.every((name) => pusher.channel(name).subscribed), channels);
  return tab;
}

/** An expression for what a channel has heard, less the protocol's own events. */
const heardOn = (name) =>
  `pusher.log["${name}"].filter(([e]) => !e.startsWith("pusher:")).map(([e, data]) => e === "tabwire:gap" ? "gap" : data.n)`;

const websockets = async ({ bridge }) => (await bridge.stats()).connections.websocket;

const PLAIN_TAG = `<script src="/tabwire.js" data-pusher></script>`;

/** Runs in the page, before the page script. */
function countSockets() {
  window.nativeSockets = 0;
  window.WebSocket = new Proxy(WebSocket, { construct: (Native, args) => (nativeSockets++, new Native(...args)) });
}

inEachBrowser("pusher-js on the link", defineTests);

function defineTests(browser) {
  test("gets what it missed on every kind of channel, but not what left it out, with WebSockets blocked", async (t) => {
    const site = await startBridgeSite(t);
    site.wire.rewrite = (chunk) => (chunk.includes("101 Switching") ? "HTTP/1.1 403 Forbidden\r\n\r\n" : chunk);
    const tabs = [await join(browser, site, CHANNELS), await join(browser, site, CHANNELS, { user: "bob" })];
    await tabs[0].evaluate(() => pusher.signin());
    await tabs[0].until(() => pusher.user.serverToUserChannel?.subscribed);
    await site.onOneLink(2);
    const say = (n, params) => Promise.all(CHANNELS.map((name) => site.sdk.trigger(name, "said", { n }, params)));

    await say(1);
    const socket_id = await tabs[0].evaluate(() => pusher.connection.socket_id);
    await site.outage(async () => {
      await say(2);
      await say(3, { socket_id });
      await site.sdk.sendToUser("ann", "said", { n: 0 });
    });
    await say(4);
    for (const name of CHANNELS) {
      await becomes(tabs[0], heardOn(name), [1, 2, 4]);
      await becomes(tabs[1], heardOn(name), [1, 2, 3, 4]);
    }
    await becomes(tabs[0], heardOn("user"), [0]);
    await becomes(tabs[0], `Object.keys(pusher.channel("presence-room").members.members).sort()`, ["ann", "bob"]);
    await site.onOneLink(2);
  });

  test("takes a WebSocket while the gateway is disabled, and hears of the gap", async (t) => {
    const site = await startBridgeSite(t);
    const tab = await join(browser, site, ["news"]);
    await tab.evaluate(() => tabwire.disable());
    await becomes(tab, heardOn("news"), ["gap"]);
    await site.sdk.trigger("news", "said", { n: 1 });
    await becomes(tab, heardOn("news"), ["gap", 1]);
    assert.deepEqual([await websockets(site), site.wire.streams], [1, 0]);
  });

  test("gets Pusher's code for an unknown key, and other WebSockets stay native", async (t) => {
    const site = await startBridgeSite(t);
    const logs = [];
    for (const page of ["native", "pusher"]) {
      const tab = await browser.open(`${site.url}/${page}`);
      await tab.evaluate(() => void (window.pusher = client("ann", { key: "unknown" })));
      logs.push(await tab.until(() => pusher.connection.state === "disconnected" && pusher.log.connection));
      const isNative = (url) => {
        const socket = new WebSocket(url);
        const { get } = Object.getOwnPropertyDescriptor(WebSocket.prototype, "readyState");
        return get.call(socket) === WebSocket.CONNECTING && socket.constructor === WebSocket;
      };
      assert.equal(await tab.evaluate(isNative, `ws://127.0.0.1:${site.wire.port}/chat`), true);
    }
    assert.ok(logs[0].includes(4001));
    assert.deepEqual(logs[1], logs[0]);
  });

  if (browser.name !== "chromium") return;

  test("hears of a gap when the history is lost, on an encrypted channel too", async (t) => {
    const site = await startBridgeSite(t);
    const tab = await join(browser, site, ["news", "private-encrypted-notes"]);
    await tab.evaluate(() => {
      window.gaps = [];
      pusher.bind("tabwire:gap", ({ channels }) => gaps.push(...channels));
    });
    await site.bridge.stop();
    await rm(site.bridge.dataDir, { recursive: true });
    await site.bridge.start();
    await becomes(tab, "gaps.toSorted()", ["news", "private-encrypted-notes"]);
    assert.deepEqual(await tab.evaluate(heardOn("news")), ["gap"]);
  });

  test("reports the same as over a WebSocket, for random actions", (t) => compareWithWebSocket(t, browser));

  test("is connected before it would turn to Pusher's own hosts, however late the worker is", async (t) => {
    const site = await startBridgeSite(t, { head: `<script>(${countSockets})()</script>${PLAIN_TAG}` });
    withholdWorker(site);
    const tab = await browser.open(`${site.url}/pusher`);
    // A timer of the page's own is held up by a busy machine just as pusher-js's is.
    const hasTriedInTime = await tab.evaluate(() => {
      window.pusher = client("ann");
      return new Promise((resolve) => setTimeout(() => resolve(window.nativeSockets > 0), 1900));
    });
    assert.ok(hasTriedInTime);
    await until(async () => (await websockets(site)) === 1);
  });

  test("takes a WebSocket to a Pusher server that is no bridge", async (t) => {
    const site = await startBridgeSite(t);
    const notFound = "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
    site.wire.rewrite = (chunk) => (/^HTTP\/1.1 [^1]/.test(chunk.toString("latin1")) ? notFound : chunk);
    const tab = await join(browser, site, ["news"]);
    await site.sdk.trigger("news", "said", { n: 1 });
    await becomes(tab, heardOn("news"), [1]);
    assert.deepEqual(await tab.evaluate(() => pusher.log.connection), ["connected"]);
    assert.equal(await websockets(site), 1);
  });

  test("takes a WebSocket in each of seven tabs if the bridge has no link, and does not freeze", async (t) => {
    const site = await startBridgeSite(t, { config: { link: false } });
    const tabs = [];
    while (tabs.length < 7) tabs.push(await join(browser, site, ["news"]));
    await site.sdk.trigger("news", "said", { n: 1 });
    for (const tab of tabs) await becomes(tab, heardOn("news"), [1]);
    await until(async () => (await websockets(site)) === 7 && site.wire.streams === 0, "WebSockets alone");
  });

  test("two clients of one page each get what they missed", async (t) => {
    const site = await startBridgeSite(t);
    const tab = await join(browser, site, ["news"]);
    await tab.evaluate(() => void (window.other = client("bob")).join("news"));
    await tab.until(() => other.channel("news").subscribed);
    await site.outage(() => site.sdk.trigger("news", "said", { n: 1 }));
    await site.sdk.trigger("news", "said", { n: 2 });
    await becomes(tab, heardOn("news"), [1, 2]);
    await becomes(tab, heardOn("news").replace("pusher.log", "other.log"), [1, 2]);
  });

  test("rides the link to a relay, which replays", async (t) => {
    const upstream = await startBridge(t);
    const site = await startBridgeSite(t, { server: await startRelay(t, upstream) });
    const tab = await join(browser, site, ["news", "private-orders"]);
    await site.outage(() => upstream.publish(["news", "private-orders"], "said", { n: 1 }));
    for (const name of ["news", "private-orders"]) await becomes(tab, heardOn(name), [1]);
    await site.onOneLink(1);
  });

  test("rides the link on a page that `tabwire proxy --pusher` serves", async (t) => {
    const site = await startBridgeSite(t);
    const proxy = await startTabwireProxy(t, site.url, { args: ["--pusher"] });
    const tab = await browser.open(`${proxy.url}/native`);
    await tab.evaluate(() => tabwire.ready);
    await tab.evaluate(() => void (window.pusher = client("ann")).join("news"));
    await tab.until(() => pusher.channel("news").subscribed);
    await site.outage(() => site.sdk.trigger("news", "said", { n: 1 }));
    await becomes(tab, heardOn("news"), [1]);
    await site.onOneLink(1);
  });
}
