// The relay, against a script of each peer's quirks.
import assert from "node:assert/strict";
import { once } from "node:events";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { names, range } from "../bridge/helpers.js";
import { readiness } from "../cluster/helpers.js";
import { ADA, sseJoined } from "../pusher/helpers.js";
import { startRelay, upstreamOf } from "./helpers.js";
import { DIALECTS, FORBIDDEN, ORIGIN, startPeer } from "./peer.js";

async function startPair(t, dialect) {
  const peer = await startPeer(t, dialect);
  return { peer, relay: await startRelay(t, peer, { app: { upstream: { origin: ORIGIN } } }) };
}

for (const [name, dialect] of Object.entries(DIALECTS)) {
  describe(name, { concurrency: true }, () => {
    test("20 viewers share one socket through a kill and a restart", async (t) => {
      const { peer, relay } = await startPair(t, dialect);
      const viewers = await Promise.all(range(20).map(() => sseJoined(t, relay, "private-a")));
      const everyone = (event) => Promise.all(viewers.map((viewer) => viewer.next(event)));
      peer.send({ event: "before", channel: "private-a", data: "" });
      await everyone("before");
      assert.equal(peer.open.length, 1);

      peer.down = true;
      peer.kill();
      await readiness(relay, 503);
      peer.down = false;
      await everyone("tabwire:gap");
      peer.send({ event: "after", channel: "private-a", data: "" });
      await everyone("after");
      for (const { events } of viewers) assert.deepEqual(names(events.slice(2)), ["before", "tabwire:gap", "after"]);
      assert.equal(peer.open.length, 1);
    });

    test("a refused subscription is logged by name, and holds up no other", async (t) => {
      const { peer, relay } = await startPair(t, dialect);
      const [, viewer] = await Promise.all([FORBIDDEN, "private-z"].map((channel) => sseJoined(t, relay, channel)));
      await until(() => relay.lines.some((line) => line.includes(FORBIDDEN) && line.includes("Invalid signature")));
      peer.send({ event: "e", channel: "private-z" });
      await viewer.next("e");
      assert.equal(peer.arrivals.length, 1);
    });

    test("after a cut, 100 private channels are asked for in one round trip, and a refusal finds its own", async (t) => {
      const { peer, relay } = await startPair(t, dialect);
      const channels = range(99).map((n) => `private-${n}`);
      const viewer = await connect(t, relay, channels);
      peer.withheld = [];
      peer.kill();
      await readiness(relay, 503);
      await sseJoined(t, relay, FORBIDDEN);
      await until(() => peer.withheld.length === 100, "every request, before any answer");
      for (const answer of peer.withheld.toReversed()) answer();

      const gaps = () => viewer.named("tabwire:gap").flatMap(({ json }) => json.channels);
      await until(() => gaps().length === channels.length, "a gap on each channel");
      const refusals = () => relay.lines.filter((line) => line.includes("refused a subscription"));
      await until(() => refusals().length > 0, "the refusal");
      for (const line of refusals()) assert.match(line, new RegExp(FORBIDDEN));
    });

    test("a roster's ids become strings, with or without their info", async (t) => {
      const { peer, relay } = await startPair(t, dialect);
      const channel = "presence-room";
      const viewer = await sseJoined(t, relay, channel, ADA);
      assert.deepEqual(viewer.roster.members, { 7: null, ada: ADA.user_info });
      peer.send({ event: "pusher_internal:member_added", channel, data: '{"user_id":8}' });
      peer.send({ event: "pusher_internal:member_removed", channel, data: { user_id: 7 } });
      assert.deepEqual((await viewer.next("pusher:member_added")).json, { channel, id: "8", info: null });
      assert.equal((await viewer.next("pusher:member_removed")).json.id, "7");
    });

    test("API calls get the peer's own answers", async (t) => {
      const { relay } = await startPair(t, dialect);
      assert.deepEqual(await relay.publish("news", "e"), dialect.published);
      assert.deepEqual(await relay.call("GET", "channels"), { channels: {} });
    });

    test("an unknown key fails readiness", async (t) => {
      const peer = await startPeer(t, dialect);
      const relay = await startBridge(t, { app: { key: "wrong", upstream: upstreamOf(peer) } });
      const cause = name === "sockudo" ? /failing/ : /failing.*4001/;
      await until(async () => cause.test((await readiness(relay, 503)).text) && cause.test(relay.logs));
    });
  });
}

describe("any peer", { concurrency: true }, () => {
  test("data of any shape arrives as text, and frames that mean nothing are passed over", async (t) => {
    const { peer, relay } = await startPair(t, DIALECTS.soketi);
    const viewer = await listen(t, relay, ["news"]);
    peer.open[0].send("not JSON");
    peer.send({ event: "pusher:error", data: { code: 4200, message: "Invalid message format" } });
    peer.send({ event: "pusher_internal:novelty", channel: "news" });
    const large = "x".repeat(100_000);
    for (const data of ["a\nb", { n: 1 }, 5, undefined, large]) peer.send({ event: "e", channel: "news", data, x: 1 });
    peer.send({ event: "a\ndata: b", channel: "news", data: "" });
    assert.deepEqual(
      (await viewer.take(6)).map(({ event, data }) => (event === "e" ? data : event)),
      ["a\nb", '{"n":1}', "5", "", large, "tabwire:gap"],
    );
    assert.equal(peer.arrivals.length, 1);
  });

  test("both kinds of ping are answered, and a peer that answers none is left", async (t) => {
    const { peer } = await startPair(t, DIALECTS.pusher);
    peer.open[0].ping();
    await once(peer.open[0], "pong");
    peer.send({ event: "pusher:ping" });
    await until(() => ["pusher:pong", "pusher:ping"].every((event) => names(peer.frames).includes(event)));
    peer.deaf = true;
    await until(() => peer.arrivals.length === 2, "a second connection");
  });

  test("5,000 channels that are wanted at once are each asked for once", async (t) => {
    const { peer, relay } = await startPair(t, DIALECTS.pusher);
    const lists = range(50).map((list) => range(100, list * 100).map((n) => `c${n}`));
    const viewers = await Promise.all(lists.map((channels) => listen(t, relay, channels)));
    await until(() => peer.open[0].channels.size === 5000, "every subscription");
    for (const channels of lists) peer.send({ event: "e", channel: channels.at(-1) });
    await Promise.all(viewers.map((viewer) => viewer.next("e")));
    assert.equal(names(peer.frames).filter((name) => name.endsWith("subscribe")).length, 5000);
  });

  test("an over-capacity close is followed by a wait of a second or more", async (t) => {
    const { peer } = await startPair(t, DIALECTS.soketi);
    const closed = performance.now();
    peer.open[0].close(4100);
    await until(() => peer.arrivals.length === 2, "a second connection");
    assert.ok(peer.arrivals[1] - closed >= 1000);
  });
});
