// Streams on one link are as separate as direct ones: each has its own identity, grants and presence.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { logIn, startSite } from "./site.js";

const GREETING = "pusher:connection_established";

/** Calls a POST route from the stream's tab, with the stream's token. */
async function post(site, stream, route, body) {
  const { token } = await stream.first(GREETING);
  const send = async (url, json) =>
    (await fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body: json })).status;
  return stream.tab.evaluate(send, `/app/${site.bridge.app.key}/${route}`, JSON.stringify({ token, ...body }));
}

inEachBrowser("streams on a link", (browser) => {
  test("each attach is authorised with the cookies of its moment, and a refusal disturbs no other", async (t) => {
    const site = await startSite(t, browser);
    const [early, late] = [await site.open(), await site.open()];
    await logIn(early, "ann");
    const ann = await site.watch(early, site.url("private-ann", "news"));
    await ann.subscribed();

    await logIn(late, "bob");
    const [intruder, bob] = await site.watchAll(late, [
      site.url("private-ann", "news"),
      site.url("private-bob", "news"),
    ]);
    await intruder.closed();
    await bob.subscribed();
    const refusal = await late.evaluate(async (url) => {
      const response = await fetch(url, { headers: { accept: "text/event-stream" } });
      return [response.status, response.headers.get("content-type"), (await response.json()).error];
    }, site.url("private-ann"));
    assert.deepEqual(refusal, [403, "application/json", "forbidden"]);

    await site.bridge.publish("private-ann", "message", "for ann");
    await site.bridge.publish("private-bob", "message", "for bob");
    await site.bridge.publish("news", "message", "for all");
    assert.deepEqual(await ann.messages(2), ["for ann", "for all"]);
    assert.deepEqual(await bob.messages(2), ["for bob", "for all"]);
    assert.deepEqual(await intruder.messages(), []);
    assert.equal((await ann.received(GREETING)).length, 1);
    await site.onOneLink(2);
  });

  test("presence ends when a stream is closed, its tab is closed, or its tab navigates away", async (t) => {
    const site = await startSite(t, browser);
    const members = {};
    for (const user of ["watcher", "closes", "quits", "navigates"]) {
      const tab = await site.open();
      await logIn(tab, user);
      members[user] = await site.watch(tab, site.url("presence-room"));
      assert.equal((await members[user].subscribed()).me.id, user);
    }
    await site.onOneLink(4);

    await members.closes.close();
    await members.quits.tab.close();
    await members.navigates.tab.navigate("about:blank");
    const removed = await members.watcher.received("pusher:member_removed", 3);
    assert.deepEqual(removed.map((data) => JSON.parse(data).id).toSorted(), ["closes", "navigates", "quits"]);
    await site.onOneLink(1);

    await members.watcher.close();
    await until(() => site.proxy.streams === 0, "the link to close with its last stream");
  });

  // The engines do not differ in what follows.
  if (browser.name !== "chromium") return;

  test("the POST routes and sender exclusion work per stream", async (t) => {
    const site = await startSite(t, browser, { config: { app: { client_events: true } } });
    const tab = await site.open();
    await logIn(tab, "ann");
    const [one, two] = await site.watchAll(tab, [site.url("private-chat"), site.url("private-chat")]);
    const [greeting, other] = [await one.first(GREETING), await two.first(GREETING)];
    assert.notEqual(greeting.socket_id, other.socket_id);
    assert.notEqual(greeting.token, other.token);

    assert.equal(await post(site, one, "subscribe", { channel: "extra" }), 200);
    assert.equal(await post(site, one, "publish", { channel: "private-chat", event: "client-typing", data: "…" }), 200);
    await site.bridge.publish("extra", "message", "extra");
    await site.bridge.publish("private-chat", "message", "not to the sender", { socket_id: greeting.socket_id });
    await site.bridge.publish("private-chat", "message", "to both");

    assert.deepEqual(await one.messages(2), ["extra", "to both"]);
    assert.deepEqual(await two.messages(2), ["not to the sender", "to both"]);
    assert.deepEqual(
      [(await one.received("client-typing")).length, (await two.received("client-typing")).length],
      [0, 1],
    );
    await site.onOneLink(2);
  });
});
