// What the link puts on the wire, and the deployments in which it opens.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { assertComplete, logIn, startSite } from "./site.js";

const CHANNELS = Array.from({ length: 8 }, (_, index) => `room-${index}`);

/** More URLs than a browser has connections arrive on one link, and resume after it is cut. */
async function assertLinked(site, streams, via = site.proxy) {
  for (const stream of streams) await stream.subscribed();
  await site.onOneLink(streams.length, via);
  await site.bridge.publish(CHANNELS, "message", "live");
  await assertComplete(streams, ["live"]);
  via.cut();
  await site.bridge.publish(CHANNELS, "message", "missed");
  await assertComplete(streams, ["live", "missed"]);
  await site.onOneLink(streams.length, via);
}

async function assertPlainStreams(t, browser, options) {
  const site = await startSite(t, browser, options);
  const streams = await site.watchAll(await site.open(), [site.url("a"), site.url("a"), site.url("b")]);
  const greetings = await Promise.all(streams.map((stream) => stream.first("pusher:connection_established")));
  assert.equal(new Set(greetings.map(({ socket_id }) => socket_id)).size, 3);
  await site.bridge.publish(["a", "b"], "message", "plain");
  await assertComplete(streams, ["plain"]);
  await until(async () => (await site.bridge.stats()).connections.link === 0, "no link");
  assert.equal((await site.bridge.stats()).connections.sse, 3);
  assert.doesNotMatch(await site.accessLog(), /"POST [^"]+" 200/);
}

inEachBrowser("a link on the network", (browser) => {
  test("it works across origins, and an attach needs no preflight", async (t) => {
    const site = await startSite(t, browser);
    const elsewhere = await startProxy(t, site.nginx.url);
    const urls = CHANNELS.map((channel) => elsewhere.url + site.url(channel));
    await assertLinked(site, await site.watchAll(await site.open(), urls), elsewhere);
    assert.doesNotMatch(await site.accessLog(), /OPTIONS \S+\/link/);
  });

  test("across origins, cookies go only with streams that ask for them, on a link of their own", async (t) => {
    const site = await startSite(t, browser);
    await site.bridge.restart({ app: { ...site.bridge.app, allowed_origins: [site.proxy.url] } });
    const elsewhere = await startProxy(t, site.nginx.url);
    const tab = await site.open();
    await logIn(tab, "ann");

    const signedIn = await site.watch(tab, elsewhere.url + site.url("private-ann"), { withCredentials: true });
    await signedIn.subscribed();
    const [open, refused] = await site.watchAll(
      tab,
      [site.url("news"), site.url("private-ann")].map((url) => elsewhere.url + url),
    );
    await refused.closed();
    await open.subscribed();

    await site.bridge.publish(["private-ann", "news"], "message", "hello");
    await assertComplete([signedIn, open], ["hello"]);
    assert.deepEqual(await refused.messages(), []);
    assert.deepEqual((await site.bridge.stats()).connections, { sse: 0, link: 2, websocket: 0 });
  });

  // The engines do not differ in what follows.
  if (browser.name !== "chromium") return;

  test("an event crosses the network once, and attaches that arrive together share a POST", async (t) => {
    const site = await startSite(t, browser);
    const urls = Array.from({ length: 40 }, (_, index) => site.url("news", `own-${index}`));
    const streams = await site.watchAll(await site.open(), urls);
    for (const stream of streams) await stream.subscribed();
    await site.onOneLink(40);
    const posts = await until(async () => (await site.accessLog()).match(/POST \S+\/link/g), "a logged attach");
    assert.ok(posts.length <= 20, `40 attaches took ${posts.length} POSTs`);

    const data = "x".repeat(8000);
    const before = site.proxy.bytesToClients;
    await site.bridge.publish("news", "message", data);
    await assertComplete(streams, [data]);
    const bytes = site.proxy.bytesToClients - before;
    assert.ok(bytes < 2 * data.length, `an event of ${data.length} bytes took ${bytes} on the wire`);
  });

  test("it works under a proxy's path prefix", async (t) => {
    const site = await startSite(t, browser, { prefix: "/realtime/v1" });
    const urls = CHANNELS.map((channel) => site.url(channel));
    await assertLinked(site, await site.watchAll(await site.open(), urls));
  });

  test("a gateway and a bridge that disagree on the version fall back to plain streams", (t) =>
    assertPlainStreams(t, browser, {
      directives: 'proxy_set_header Accept "text/event-stream, application/vnd.tabwire.link;v=2";',
    }));

  test("a proxy that forbids the link's POST gets plain streams", (t) =>
    assertPlainStreams(t, browser, { directives: "limit_except GET { deny all; }" }));

  test("a bridge with the link turned off serves plain streams", (t) =>
    assertPlainStreams(t, browser, { config: { link: false } }));
});
