// Taking access back: those who are still allowed miss nothing, and the others get nothing more.
import assert from "node:assert/strict";
import test from "node:test";
import { EventSource } from "eventsource";
import { startCluster, startNode } from "../cluster/helpers.js";
import { becomes, startBridgeSite } from "../page/bridge-site.js";
import { APP, startBridge } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { openLink } from "../support/link.js";
import { startProxy } from "../support/proxy.js";
import { channelAuth, joined, pusherJs, userAuth } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen, openStream, streamUrl } from "../support/sse.js";
import { until } from "../support/wait.js";
import { startAccounts } from "./accounts.js";
import { askedToRetry, fence, range, refused, tabwire } from "./helpers.js";

const ROOM = "private-room";

const reauthorize = (bridge, ...channels) => bridge.call("POST", "reauthorize", { channels });

/** A standard `EventSource` with a user's cookie. It gathers the data of each event named `e`, and any gap. */
async function eventSource(t, bridge, user, channels) {
  const withCookie = (url, init) => fetch(url, { ...init, headers: { ...init.headers, cookie: `session=${user}` } });
  const source = new EventSource(streamUrl(bridge, channels), { fetch: withCookie });
  t.after(() => source.close());
  const heard = [];
  source.addEventListener("e", ({ data }) => heard.push(data));
  source.addEventListener("tabwire:gap", () => heard.push("gap"));
  await until(() => source.readyState === EventSource.OPEN);
  return { heard: () => heard, isRefused: () => source.readyState === EventSource.CLOSED };
}

/** The same for unmodified pusher-js on a WebSocket. On a private channel it signs in, to show who it is. */
async function webSocket(t, bridge, accounts, user, channels) {
  const customHandler = ({ socketId, channelName }, done) => {
    const signed = accounts.sign(user, socketId, channelName);
    done(signed ? null : new Error("refused"), signed);
  };
  const client = await pusherJs(t, bridge, { user: { id: user }, channelAuthorization: { customHandler } });
  if (channels.includes(ROOM) && user === "ann") {
    client.signin();
    await client.user.signinDonePromise;
  }
  const heard = [];
  client.bind("e", (data) => heard.push(String(data))).bind("tabwire:gap", () => heard.push("gap"));
  const [first] = await Promise.all(channels.map((channel) => joined(client, channel)));
  return { heard: () => heard, isRefused: () => first.named("pusher:subscription_error").length > 0 };
}

for (const channel of [ROOM, "presence-room"]) {
  test(`on three nodes, ${channel} goes on whole for those who may stay, and ends for the others`, async (t) => {
    const accounts = await startAccounts(t);
    const { nodes } = await startCluster(t, 3, accounts.config);
    const readersOf = (user, channels) =>
      Promise.all(
        nodes.flatMap((node) => [eventSource(t, node, user, channels), webSocket(t, node, accounts, user, channels)]),
      );
    const allowed = await readersOf("ann", [channel, "news"]);
    const barred = await readersOf("bob", [channel]);

    const sent = [];
    const say = async () => {
      const n = sent.length + 1;
      sent.push(String(n));
      await nodes[n % 3].publish(n % 2 ? channel : "news", "e", String(n));
    };
    for (const _ of range(4)) await say();
    await until(() => barred.every((reader) => reader.heard().length === 2));
    accounts.barred.add("bob");
    await reauthorize(nodes[0], channel);
    const isOver = () => barred.every((reader) => reader.isRefused());
    while (sent.length < 40 || (!isOver() && sent.length < 400)) await say();
    await until(isOver);

    // A WebSocket joins its channels one by one, so only each channel's own order is fixed.
    const byChannel = (heard) => [0, 1].flatMap((parity) => heard.filter((n) => n === "gap" || n % 2 === parity));
    await until(() => allowed.every((reader) => reader.heard().length >= sent.length));
    for (const reader of allowed) assert.deepEqual(byChannel(reader.heard()), byChannel(sent));
    for (const reader of barred) assert.deepEqual(reader.heard(), ["1", "3"]);
  });
}

const from = (address) => ({ headers: { "x-forwarded-for": address } });

/** What a WebSocket has been sent of each channel, up to now. */
async function heardOn(node, socket, channels) {
  for (const channel of channels) await fence(node, channel, socket);
  const events = socket.events.filter(({ event }) => event === "e" || event === "tabwire:gap");
  const on = (name) => events.filter(({ channel }) => channel === name);
  return channels.map((name) => on(name).map(({ event, data }) => (event === "e" ? data : "gap")));
}

test("a WebSocket that comes back on another node gets what it missed, and nobody else does", async (t) => {
  const { nodes } = await startCluster(t, 2);
  const channels = [ROOM, "news"];
  const join = async (node, address) => {
    const socket = await connect(t, node, [], from(address));
    // As pusher-js may, it subscribes before it has signed in.
    for (const channel of channels) socket.send("pusher:subscribe", channelAuth(APP, socket.socketId, channel));
    socket.send("pusher:signin", userAuth(APP, socket.socketId, { id: "ann" }));
    await socket.ping();
    return socket;
  };
  const before = await join(nodes[0], "192.0.2.1:5000");
  await reauthorize(nodes[1], ROOM);
  assert.equal(await before.closed(), 4200);
  await nodes[1].publish(channels, "e", "meanwhile");

  const heardBy = async (address) => heardOn(nodes[1], await join(nodes[1], address), channels);
  assert.deepEqual(await heardBy("192.0.2.2"), [["gap"], ["gap"]], "another address");
  assert.deepEqual(await heardBy("192.0.2.1:5001"), [["meanwhile"], ["meanwhile"]]);
  assert.deepEqual(await heardBy("192.0.2.1:5002"), [["gap"], ["gap"]], "one more socket than had left");
});

test("a newcomer who looks like a WebSocket that is away is sent nothing private from before", async (t) => {
  const bridge = await startBridge(t);
  const channels = [ROOM, "presence-room", "news"];
  const join = async (user, signsIn) => {
    const socket = await connect(t, bridge);
    if (signsIn) await socket.signin({ id: user });
    for (const channel of channels) await socket.subscribe(channel, { user_id: user });
    return socket;
  };
  for (const signsIn of [false, true]) {
    const ann = await join("ann", signsIn);
    await reauthorize(bridge, ROOM);
    assert.equal(await ann.closed(), 4200);
    await bridge.publish(channels, "e", "meanwhile");
    const newcomer = await join("cat", signsIn);
    assert.deepEqual(await heardOn(bridge, newcomer, channels), [["gap"], ["gap"], ["meanwhile"]]);
    newcomer.close();
    await newcomer.closed();
  }
});

test("on a link only the channel's streams end", async (t) => {
  const accounts = await startAccounts(t);
  const bridge = await startBridge(t, accounts.config);
  const link = await openLink(t, bridge);
  await link.attach([
    [ROOM, "news"],
    ["private-other", "news"],
  ]);
  await reauthorize(bridge, ROOM);
  await bridge.publish(ROOM, "e");
  await fence(bridge, "news", link);
  assert.deepEqual([link.named("e"), link.named("fence").flatMap(({ to }) => to)], [[], [2]]);
});

test("a signature that was kept from before is of no use", async (t) => {
  const bridge = await startBridge(t);
  const socket = await connect(t, bridge);
  const stream = await listen(t, bridge);
  await reauthorize(bridge, ROOM);
  await socket.subscribe("private-other");
  socket.send("pusher:subscribe", channelAuth(APP, socket.socketId, ROOM));
  assert.equal(await socket.closed(), 4200);
  assert.deepEqual(
    socket.events.filter(({ channel }) => channel === ROOM),
    [],
  );

  const answer = stream.post("subscribe", channelAuth(APP, stream.socketId, ROOM));
  assert.match(await refused(answer, 404, "not_found"), /reauthorised after this stream opened; reconnect/);
  await stream.end();
  await fence(bridge, ROOM, await connect(t, bridge, [ROOM]));
});

test("nor is an answer that was on its way from the auth endpoint", async (t) => {
  const accounts = await startAccounts(t);
  const bridge = await startBridge(t, accounts.config);
  let resume;
  accounts.pause = new Promise((resolve) => (resume = resolve));
  const opening = openStream(t, streamUrl(bridge, [ROOM]));
  await until(() => accounts.asked === 1);
  await reauthorize(bridge, ROOM);
  resume();
  await askedToRetry(await opening);
});

/** A cluster with a subscriber of the room on a node that has lost Redis, until `mend` is called. */
async function withNodeCutOff(t) {
  const { redis, nodes } = await startCluster(t, 1);
  const wire = await startProxy(t, `http://127.0.0.1:${redis.port}`);
  const socket = await connect(t, await startNode(t, `redis://127.0.0.1:${wire.port}`), [ROOM]);
  wire.refusing = true;
  wire.cut();
  return { redis, node: nodes[0], socket, mend: () => (wire.refusing = false) };
}

test("a node that skips that part of the log ends its subscribers before it gives them more", async (t) => {
  const { redis, node, socket, mend } = await withNodeCutOff(t);
  await reauthorize(node, ROOM);
  await node.publish(ROOM, "e", "secret");
  const [tail] = (await redis.command("KEYS", "*tail")).split("\n");
  assert.notEqual(await redis.command("XTRIM", tail, "MAXLEN", 0), "0");
  mend();
  assert.equal(await socket.closed(), 4200);
  assert.deepEqual(socket.named("e"), []);
});

test("so does one that has missed more calls than Redis remembers", async (t) => {
  const { redis, node, socket, mend } = await withNodeCutOff(t);
  await reauthorize(node, ROOM);
  await node.publish(ROOM, "e", "secret");
  // What 9,999 further calls would leave. One more then pushes the first out.
  const laterCalls = `
    local stamp = redis.call('HGET', KEYS[1] .. 'state', 'stamp')
    for n = 1, 9999 do redis.call('ZADD', KEYS[1] .. 'terminations', stamp, '{"reauthorize":["private-' .. n .. '"]}') end
    redis.call('XTRIM', KEYS[1] .. 'tail', 'MAXLEN', 0)`;
  await redis.command("EVAL", laterCalls, 1, "tabwire:{1}:");
  await reauthorize(node, "private-other");
  mend();
  assert.equal(await socket.closed(), 4200);
  assert.deepEqual(socket.named("e"), []);
});

test("a call that Redis loses before a node has read it is repeated", async (t) => {
  const { redis, node, socket, mend } = await withNodeCutOff(t);
  await reauthorize(node, ROOM);
  await redis.restart();
  mend();
  assert.equal(await socket.closed(), 4200);
});

test("the command does the same, and a mistake is named", async (t) => {
  const bridge = await startBridge(t);
  const socket = await connect(t, bridge, [ROOM]);
  const { code, stderr } = await tabwire(["reauthorize", "--config", bridge.configFile, "private-other", ROOM]);
  assert.equal(code, 0, stderr);
  assert.equal(await socket.closed(), 4200);
  const mistake = (body) => refused(bridge.api("POST", "reauthorize", body), 400, "bad_request");
  assert.match(await mistake({ channel: "news" }), /news is a public channel/);
  assert.match(await mistake({}), /1 to 100 names/);
  assert.match(await mistake({ channels: range(101).map((n) => `private-${n}`) }), /1 to 100 names/);
});

// What is tested here is the bridge and the page's JavaScript, in which engines do not differ.
inEachBrowser("in a page", definePageTests, ["chromium"]);

function definePageTests(browser) {
  test("the manual's logout cuts off one user's EventSource, direct or linked, and no other user's", async (t) => {
    const accounts = await startAccounts(t);
    const site = await startBridgeSite(t, { config: accounts.config });
    await site.bridge.reload({ app: { ...accounts.config.app, allowed_origins: [new URL(site.url).origin] } });
    const channels = ["private-user.7", ROOM];
    const open = async (page) => {
      const tab = await browser.open(`${site.url}/${page}`);
      await tab.evaluate(
        async (url) => {
          await window.tabwire?.ready;
          document.cookie = "session=bob";
          window.heard = [];
          window.source = new EventSource(url, { withCredentials: true });
          source.addEventListener("e", ({ data }) => heard.push(data));
        },
        site.wire.url + site.bridge.ssePath(...channels),
      );
      await tab.until(() => source.readyState === EventSource.OPEN);
      return tab;
    };
    const tabs = [await open("native"), await open("pusher")];
    const ann = await eventSource(t, site.bridge, "ann", [ROOM]);
    assert.equal((await site.bridge.stats()).connections.link, 1);

    // docs/bridge.md, "Taking access back".
    accounts.barred.add("bob");
    await site.sdk.post({ path: "/reauthorize", body: { channels } });

    await site.bridge.publish(channels, "e", "after the logout");
    for (const tab of tabs) await becomes(tab, "[source.readyState, heard]", [2, []]);
    await until(() => ann.heard().length > 0);
    assert.deepEqual(ann.heard(), ["after the logout"]);
  });

  test("pusher-js on the link and connect() miss nothing on the channels that they keep", async (t) => {
    const site = await startBridgeSite(t);
    const channels = [ROOM, "private-lost", "news"];
    const tab = await browser.open(`${site.url}/pusher`);
    await tab.evaluate(
      async (url, wanted) => {
        window.heard = { pusher: [], connect: [] };
        const hear = (client, channel, event) =>
          /^(e|tabwire:gap)$/.test(event) && heard[client].push(`${channel} ${event}`);
        window.pusher = client("ann");
        for (const name of wanted) pusher.subscribe(name).bind_global((event) => hear("pusher", name, event));
        const connection = tabwire.connect(url, { authorize: sign, onError() {} });
        for (const name of wanted) await connection.subscribe(name, ({ event }) => hear("connect", name, event));
      },
      site.appUrl,
      channels,
    );
    await tab.until((wanted) => wanted.every((name) => pusher.channel(name).subscribed), channels);
    await site.onOneLink(2);
    site.denied.add("private-lost");
    await reauthorize(site.bridge, "private-lost");
    await site.bridge.publish(channels, "e");
    const kept = ["news e", `${ROOM} e`];
    await becomes(tab, "[heard.pusher.toSorted(), heard.connect.toSorted()]", [kept, kept]);
  });
}
