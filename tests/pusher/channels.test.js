import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { readFile } from "node:fs/promises";
import test from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { launch } from "../support/browser.js";
import { clientOptions, joined, pusherJs, serverSdk } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { fence, names, range } from "../bridge/helpers.js";
import { ADA, sseJoined } from "./helpers.js";

const KINDS = ["", "private-", "presence-", "private-encrypted-"];

test("one trigger reaches pusher-js and SSE alike, on each kind of channel", async (t) => {
  const bridge = await startBridge(t);
  const client = await pusherJs(t, bridge, { user: ADA });
  for (const name of ["a", "private-a", "presence-a", "presence-large-a"]) {
    const [channel, stream] = [await joined(client, name), await sseJoined(t, bridge, name, ADA)];
    await serverSdk(bridge).trigger(name, "order-shipped", { id: 7 });
    assert.deepEqual((await channel.next("order-shipped")).data, { id: 7 });
    assert.equal((await stream.next("order-shipped")).data, '{"id":7}');
  }
});

test("a prefix counts only at the start of a name, and with its dash", async (t) => {
  const bridge = await startBridge(t);
  const lookAlikes = ["privateer", "my-private-a", "presence", "a-cache-b", "cached"];
  const stream = await listen(t, bridge, lookAlikes);
  await fence(bridge, "cached", stream);
  assert.deepEqual(stream.named("pusher:cache_miss"), []);
});

test("pusher-js's encryption build reads an encrypted channel that the bridge cannot", async (t) => {
  const bridge = await startBridge(t);
  const [sdk, name] = [serverSdk(bridge), "private-encrypted-a"];
  const stream = await sseJoined(t, bridge, name);
  const tab = await (await launch(t)).open(`${bridge.url}/healthz`);
  const build = createRequire(import.meta.url).resolve("pusher-js/dist/web/pusher-with-encryption.js");
  const load = (text) => void document.head.append(Object.assign(document.createElement("script"), { text }));
  await tab.evaluate(load, await readFile(build, "utf8"));
  await tab.evaluate(
    (key, options, channelName) => {
      options.channelAuthorization = { customHandler: (request, done) => Object.assign(window, { request, done }) };
      window.channel = new window.Pusher(key, options).subscribe(channelName);
      window.channel.bind("e", (data) => (window.received = data));
    },
    APP.key,
    { ...clientOptions(bridge), userAuthentication: undefined },
    name,
  );
  const { socketId } = await tab.until(() => window.request);
  await tab.evaluate((grant) => window.done(null, grant), sdk.authorizeChannel(socketId, name));
  await tab.until(() => window.channel.subscribed);

  await sdk.trigger(name, "e", { balance: 42 });
  assert.deepEqual(await tab.until(() => window.received), { balance: 42 });
  assert.deepEqual(Object.keys((await stream.next("e")).json), ["nonce", "ciphertext"]);
});

test("a cache channel of each kind gives a newcomer its last event, or a miss", async (t) => {
  const bridge = await startBridge(t);
  const sdk = serverSdk(bridge);
  for (const name of KINDS.map((kind) => `${kind}cache-a`)) {
    const arrive = async () => [
      await joined(await pusherJs(t, bridge, { user: ADA }), name),
      await sseJoined(t, bridge, name, ADA),
    ];
    const [channel, stream] = await arrive();
    await channel.next("pusher:cache_miss");
    assert.deepEqual((await stream.next("pusher:cache_miss")).json, { channel: name });

    for (const n of [1, 2]) await sdk.trigger(name, "e", { n });
    const [, live] = await stream.take(2, "e");
    const [lateChannel, lateStream] = await arrive();
    assert.deepEqual((await lateChannel.next("e")).data, { n: 2 });
    assert.deepEqual(await lateStream.next("e"), { ...live, id: undefined });
    assert.deepEqual([lateChannel.named("pusher:cache_miss"), lateStream.named("pusher:cache_miss")], [[], []]);
  }
});

test("a client event is never cached, and other channels cache nothing", async (t) => {
  const bridge = await startBridge(t, { app: { client_events: true } });
  const [sender, witness] = [
    await connect(t, bridge, ["private-cache-a"]),
    await sseJoined(t, bridge, "private-cache-a"),
  ];
  sender.send("client-e", {}, "private-cache-a");
  await witness.next("client-e");
  await bridge.publish("plain", "e");
  const late = await connect(t, bridge, ["private-cache-a", "plain"]);
  await fence(bridge, "plain", late);
  const heard = names(late.events).filter((name) => !/established|succeeded/.test(name));
  assert.deepEqual(heard, ["pusher:cache_miss", "fence"]);
});

test("subscription counts follow every change, across transports, but not on presence channels", async (t) => {
  const bridge = await startBridge(t, { app: { subscription_count: true } });
  const client = await pusherJs(t, bridge, { user: ADA });
  const [channel, room] = [await joined(client, "a"), await joined(client, "presence-a")];
  const count = async () => (await channel.next("pusher:subscription_count")).data.subscription_count;
  assert.equal(await count(), 1);
  const stream = await listen(t, bridge, ["a"]);
  assert.equal(await count(), 2);
  const { json, id } = await stream.next("pusher:subscription_count");
  assert.deepEqual([json, id], [{ channel: "a", subscription_count: 2 }, undefined]);
  stream.close();
  assert.equal(await count(), 1);
  assert.deepEqual(room.named("pusher:subscription_count"), []);
});

test("above 100 subscribers, counts are batched and still end up right", async (t) => {
  const bridge = await startBridge(t, { app: { subscription_count: true } });
  const stream = await listen(t, bridge, ["a"]);
  await Promise.all(range(129).map(() => connect(t, bridge, ["a"])));
  const counts = () => stream.named("pusher:subscription_count").map(({ json }) => json.subscription_count);
  await stream.until(() => counts().at(-1) === 130);
  assert.ok(counts().filter((count) => count > 100).length < 10, String(counts()));
});
