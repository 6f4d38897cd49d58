// A private channel is replayed only from a cursor that its reader got while allowed in, or from the app's server.
import assert from "node:assert/strict";
import test from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { openLink } from "../support/link.js";
import { channelAuth, userAuth } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen, parsed } from "../support/sse.js";
import { startAccounts } from "./accounts.js";
import { fence, openFormat, payloads, publishEach, range } from "./helpers.js";

const ROOM = "private-room";

async function start(t, config) {
  const accounts = await startAccounts(t);
  return startBridge(t, { ...accounts.config, ...config });
}

/** The data of each event named `e`, and "gap" for each gap. */
const story = (events) => events.flatMap(({ event, data }) => ({ e: [data], "tabwire:gap": ["gap"] })[event] ?? []);

/** What each way of subscribing to `channel` from `cursor` is told, up to an event that is published afterwards. */
const WAYS = {
  async "a URL"(t, bridge, channel, cursor) {
    const stream = await listen(t, bridge, [channel], { cursor });
    await fence(bridge, channel, stream);
    return story(stream.events);
  },
  async "a link"(t, bridge, channel, cursor) {
    const link = await openLink(t, bridge);
    await link.attach([[channel]], { cursor });
    await fence(bridge, channel, link);
    return story(link.events);
  },
  async "a POST"(t, bridge, channel, cursor) {
    const stream = await listen(t, bridge);
    await stream.post("subscribe", { channel, last_event_id: cursor });
    await fence(bridge, channel, stream);
    return story(stream.events);
  },
  async "the frames of pusher-js on the link"(t, bridge, channel, cursor) {
    const stream = await openFormat(t, bridge, "pusher");
    await stream.send({ event: "pusher:subscribe", data: subscription(stream, channel, cursor) });
    await bridge.publish(channel, "fence");
    await stream.until(() => stream.events.some(({ json }) => json.event === "fence"));
    return story(stream.events.map(({ json }) => json));
  },
  async "a WebSocket"(t, bridge, channel, cursor) {
    const socket = await connect(t, bridge);
    socket.send("pusher:subscribe", subscription(socket, channel, cursor));
    await socket.next("pusher_internal:subscription_succeeded");
    await fence(bridge, channel, socket);
    return story(socket.events);
  },
};

function subscription({ socketId }, channel, last_event_id) {
  const member = channel.startsWith("presence-") ? { user_id: "ada" } : undefined;
  return { ...channelAuth(APP, socketId, channel, member), last_event_id };
}

for (const [way, subscribe] of Object.entries(WAYS)) {
  test(`by ${way}, a newcomer gets a gap, and a member or the app's own cursor gets the past`, async (t) => {
    const bridge = await start(t);
    for (const channel of [ROOM, "presence-room"]) {
      const cursorOf = async (channels) => (await listen(t, bridge, channels)).cursor;
      const own = await cursorOf([channel]);
      await bridge.publish("news", "e");
      const later = await cursorOf([channel]);
      const position = own.split(".")[0];
      const foreign = [
        await cursorOf(["news"]),
        await cursorOf(["private-other"]),
        (await bridge.call("GET", "cursor?channel=private-other")).cursor,
        `${own.split("-")[0]}-0`,
        `${position}.${later.split(".")[1]}`,
      ];
      const given = await Promise.all(
        ["cursor", `cursor?channel=${channel}`].map((route) => bridge.call("GET", route)),
      );
      const { cursor: published } = await bridge.publish(channel, "other", "", { info: "cursor" });
      await bridge.publish(channel, "e", "secret");
      for (const cursor of foreign) assert.deepEqual(await subscribe(t, bridge, channel, cursor), ["gap"], cursor);
      for (const cursor of [own, published, ...given.map((answer) => answer.cursor)]) {
        assert.deepEqual(await subscribe(t, bridge, channel, cursor), ["secret"], cursor);
      }
    }
  });
}

test("no id from the replay of a newcomer's public channels opens the private one's past", async (t) => {
  const bridge = await start(t);
  const { cursor } = await listen(t, bridge, ["news"]);
  for (const n of range(3)) {
    await bridge.publish("news", "e", `news ${n}`);
    await bridge.publish(ROOM, "e", "secret");
  }
  const newcomer = await listen(t, bridge, ["news", ROOM], { cursor });
  await fence(bridge, "news", newcomer);
  assert.deepEqual(story(newcomer.events), ["gap", "news 0", "news 1", "news 2"]);
  assert.deepEqual(newcomer.named("tabwire:gap")[0].json, { channels: [ROOM] });
  for (const { id } of newcomer.events.filter((event) => event.id)) {
    assert.ok(!(await WAYS["a URL"](t, bridge, ROOM, id)).includes("secret"), id);
  }
});

for (const count of [2, 30]) {
  test(`a stream of ${count} private channels and a public one resumes from any id, across a restart`, async (t) => {
    const bridge = await start(t);
    const channels = ["news", ...range(count).map((n) => `private-${n}`)];
    const live = await listen(t, bridge, channels);
    const sent = ["news", "private-0", "private-1", "news"];
    for (const [n, channel] of sent.entries()) await bridge.publish(channel, "e", String(n));
    const ids = [live.greeting, ...(await live.take(4, "e"))].map(({ id }) => id);
    assert.ok(ids.every((id) => id.length < 40));
    await bridge.restart();
    for (const [index, cursor] of ids.entries()) {
      const stream = await listen(t, bridge, channels.toReversed(), { cursor });
      await fence(bridge, "news", stream);
      assert.deepEqual(story(stream.events), range(4 - index, index).map(String));
      assert.deepEqual(
        stream.named("e").map(({ id }) => id.split(".").toSorted()),
        ids.slice(index + 1).map((id) => id.split(".").toSorted()),
      );
    }
  });
}

test("a channel that was joined by POST resumes from the stream's last id, though nothing was published", async (t) => {
  const bridge = await start(t);
  const first = await listen(t, bridge, ["private-in-url"]);
  await first.post("subscribe", { channel: ROOM });
  await first.until(() => first.cursor !== first.greeting.id);
  const { cursor } = first;
  await bridge.publish(ROOM, "e", "missed");
  const second = await listen(t, bridge, ["private-in-url"], { cursor });
  await second.post("subscribe", { channel: ROOM, last_event_id: cursor });
  await fence(bridge, ROOM, second);
  assert.deepEqual(story(second.events), ["missed"]);
});

test("a user's own channel has a private past too, whatever characters the id has", async (t) => {
  const bridge = await start(t);
  const channel = "#server-to-user-auth0|5f7c";
  const signIn = async (last_event_id) => {
    const stream = await listen(t, bridge);
    await stream.post("signin", { ...userAuth(APP, stream.socketId, { id: "auth0|5f7c" }), last_event_id });
    await fence(bridge, channel, stream);
    return stream;
  };
  const { cursor: open } = await listen(t, bridge);
  const { cursor: own } = await signIn();
  await bridge.publish(channel, "e", "secret");
  assert.deepEqual(story((await signIn(open)).events), ["gap"]);
  assert.deepEqual(story((await signIn(own)).events), ["secret"]);
});

test("a cursor outlasts a rotation of the secret for as long as the old secret is kept", async (t) => {
  const accounts = await startAccounts(t);
  const bridge = await startBridge(t, accounts.config);
  const live = await listen(t, bridge, [ROOM, "news"]);
  const before = live.cursor;
  await bridge.reload({ app: { ...accounts.config.app, secret: "next-secret", previous_secret: APP.secret } });
  await fence(bridge, "news", live);
  const after = live.cursor;
  await bridge.publish(ROOM, "e", "missed");
  assert.deepEqual(await WAYS["a URL"](t, bridge, ROOM, before), ["missed"]);

  await bridge.reload({ app: { secret: "next-secret" } });
  for (const [cursor, expected] of [
    [before, ["gap"]],
    [after, ["missed"]],
  ]) {
    const stream = await listen(t, bridge);
    await stream.post("subscribe", { ...channelAuth(bridge.app, stream.socketId, ROOM), last_event_id: cursor });
    await fence(bridge, ROOM, stream);
    assert.deepEqual(story(stream.events), expected);
  }
});

test("an event crosses a link once for the streams that have the same private channels", async (t) => {
  const bridge = await start(t);
  const link = await openLink(t, bridge);
  await link.attach([["news"], ["news", "other"], ["news", ROOM], [ROOM, "news"], ["news", "private-other"]]);
  await publishEach(bridge, "news", ["1"]);
  const frames = await link.take(3, "e");
  assert.deepEqual(frames.map(({ to }) => String(to)).toSorted(), ["1,2", "3,4", "5"]);
  assert.deepEqual(payloads(frames), ["1", "1", "1"]);
});

test("a link whose streams each need their own copy of an event is not closed for it", async (t) => {
  const bridge = await start(t, { limits: { backlog_bytes: 100_000 } });
  const link = await openLink(t, bridge);
  await link.attach(range(100).map((n) => ["news", `private-${n}`]));
  await bridge.publish("news", "e", JSON.stringify("x".repeat(10_000)));
  for (const { data } of await link.take(100, "e")) assert.equal(parsed(data).length, 10_000);
  await fence(bridge, "private-0", link);
});
