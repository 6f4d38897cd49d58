import assert from "node:assert/strict";
import test from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { heard, joined, pusherJs, serverSdk, userAuth } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { until } from "../support/wait.js";
import { fence, range, refused } from "../bridge/helpers.js";
import { ADA, BOB, sseJoined, sseSignedIn, subscribeRefused } from "./helpers.js";

async function signedIn(t, bridge, user) {
  const client = await pusherJs(t, bridge, { user });
  const [inbox, watchlist] = [heard(client.user), heard(client.user.watchlist)];
  client.signin();
  await until(() => client.user.serverToUserChannel?.subscribed);
  return { client, inbox, watchlist };
}

test("sendToUser reaches each of that user's connections, and nobody else", async (t) => {
  const bridge = await startBridge(t);
  const sdk = serverSdk(bridge);
  const odd = { id: "é b/c@d" };
  const [{ inbox }, stream] = [await signedIn(t, bridge, odd), await sseSignedIn(t, bridge, odd)];
  const other = await sseSignedIn(t, bridge, BOB);
  await sdk.sendToUser(odd.id, "notice", { n: 1 });
  assert.deepEqual((await inbox.next("notice")).data, { n: 1 });
  assert.deepEqual((await stream.next("notice")).json, { n: 1 });
  await fence(bridge, "#server-to-user-bob", other);
  assert.deepEqual(other.named("notice"), []);
});

test("a user's channel is closed to everyone else", async (t) => {
  const bridge = await startBridge(t);
  const request = { channel: "#server-to-user-ada", auth: "" };
  const socket = await connect(t, bridge);
  await subscribeRefused(socket, request);
  await socket.signin(BOB);
  await subscribeRefused(socket, request);
  await refused((await sseSignedIn(t, bridge, { id: "ad" })).post("subscribe", request), 403, "forbidden");
});

test("a sign-in needs a string id, and a connection cannot become another user", async (t) => {
  const bridge = await startBridge(t);
  const socket = await connect(t, bridge);
  const rejected = async (user) => {
    socket.send("pusher:signin", userAuth(APP, socket.socketId, user));
    assert.equal((await socket.next()).event, "pusher:error");
  };
  for (const user of [{}, { id: "" }, { id: 7 }]) await rejected(user);
  assert.deepEqual((await socket.signin(ADA)).data, { user_data: JSON.stringify(ADA) });
  await rejected(BOB);
  const stream = await sseSignedIn(t, bridge, ADA);
  await refused(stream.post("signin", userAuth(APP, stream.socketId, BOB)), 403, "forbidden");
});

test("a watchlist gives the present states, then each first arrival and last departure", async (t) => {
  const bridge = await startBridge(t, { app: { watchlists: true } });
  const bob = await sseSignedIn(t, bridge, BOB);
  const watcher = { ...ADA, watchlist: ["bob", "cy"] };
  const [{ watchlist }, stream] = [await signedIn(t, bridge, watcher), await sseSignedIn(t, bridge, watcher)];
  const [online, offline] = ["online", "offline"].map((name) => (id) => ({ name, user_ids: [id] }));
  assert.deepEqual((await watchlist.next("online")).data, online("bob"));
  assert.deepEqual((await watchlist.next("offline")).data, offline("cy"));
  const changes = async () => (await stream.next("pusher:watchlist_events")).json.events;
  assert.deepEqual(new Set(await changes()), new Set([online("bob"), offline("cy")]));

  const secondTab = await sseSignedIn(t, bridge, BOB);
  bob.close();
  await sseSignedIn(t, bridge, { id: "unwatched" });
  await signedIn(t, bridge, { id: "cy" });
  assert.deepEqual(await changes(), [online("cy")]);
  secondTab.close();
  assert.deepEqual(await changes(), [offline("bob")]);
  assert.deepEqual((await watchlist.next("offline")).data, offline("bob"));
});

test("a watchlist of more than 100 signs in, with error 4302, and the first 100 count", async (t) => {
  const socket = await connect(t, await startBridge(t, { app: { watchlists: true } }));
  const watchlist = range(101).map(String);
  await socket.signin({ ...ADA, watchlist });
  assert.equal((await socket.next("pusher:error")).data.code, 4302);
  const [{ user_ids }] = (await socket.next("pusher_internal:watchlist_events")).json.events;
  assert.deepEqual(new Set(user_ids), new Set(watchlist.slice(0, 100)));
});

test("watchlists are off by default", async (t) => {
  const bridge = await startBridge(t);
  const stream = await sseSignedIn(t, bridge, { ...ADA, watchlist: ["bob"] });
  await sseSignedIn(t, bridge, BOB);
  await fence(bridge, "#server-to-user-ada", stream);
  assert.deepEqual(stream.named("pusher:watchlist_events"), []);
});

test("terminating a user ends their signed-in connections, and no others", async (t) => {
  // After a close that is final, pusher-js's WebSocket library leaves a 30 s timer that would hold up the exit.
  const { setTimeout } = globalThis;
  t.mock.method(globalThis, "setTimeout", (...args) => setTimeout(...args).unref());
  const bridge = await startBridge(t);
  const user = { id: "ada lovelace" };
  const [{ client }, stream] = [await signedIn(t, bridge, user), await sseSignedIn(t, bridge, user)];
  const socket = await connect(t, bridge);
  await socket.signin(user);
  const mereMember = await sseJoined(t, bridge, "presence-a", user);
  const bystander = await joined((await signedIn(t, bridge, BOB)).client, "presence-a");

  assert.deepEqual(await (await serverSdk(bridge).terminateUserConnections(user.id)).json(), {});
  assert.equal((await stream.next("pusher:error")).json.code, 4009);
  await stream.end();
  assert.equal((await socket.next("pusher:error")).data.code, 4009);
  assert.equal(await socket.closed(), 4009);
  await until(() => client.connection.state === "disconnected");
  await fence(bridge, "presence-a", mereMember, bystander);
});

test("a user whose id has a bar, a space or a plus can be sent events, found and ended", async (t) => {
  const bridge = await startBridge(t);
  for (const id of ["auth0|5f7c", "ada lovelace", "ada+1@example.com", "é".repeat(128)]) {
    const channel = `#server-to-user-${id}`;
    const socket = await connect(t, bridge);
    await socket.signin({ id });
    await socket.subscribe(channel);
    await bridge.publish(channel, "e", "hello");
    assert.equal((await socket.next("e")).channel, channel);
    for (const q of [id, channel]) {
      const { connections } = await bridge.call("GET", `lookup?${new URLSearchParams({ q })}`);
      assert.deepEqual(
        connections.map(({ user }) => user),
        [id],
      );
    }
    await bridge.call("POST", `users/${encodeURIComponent(id)}/terminate_connections`);
    assert.equal(await socket.closed(), 4009);
  }
  assert.deepEqual((await bridge.call("GET", `lookup?q=${"x".repeat(3000)}`)).connections, []);
});
