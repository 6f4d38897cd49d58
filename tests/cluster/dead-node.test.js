// These wait for a node's deadline to pass, so they run side by side.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { listen } from "../support/sse.js";
import { until, within } from "../support/wait.js";
import { fence, payloads, publishEach, range } from "../bridge/helpers.js";
import { ADA, BOB, sseJoined } from "../pusher/helpers.js";
import { counted, readiness, startCluster } from "./helpers.js";

const ROOM = "presence-room";

const users = async (node) => (await node.call("GET", `channels/${ROOM}/users`)).users.map(({ id }) => id).toSorted();

async function twoMembers(t) {
  const { nodes } = await startCluster(t, 2);
  const [ada, bob] = [await sseJoined(t, nodes[0], ROOM, ADA), await sseJoined(t, nodes[1], ROOM, BOB)];
  await counted(nodes[0], ROOM, 2);
  return { survivor: nodes[0], victim: nodes[1], ada, bob };
}

describe("a node that goes away", { concurrency: true }, () => {
  test("by SIGTERM takes its members along at once", async (t) => {
    const { victim, ada } = await twoMembers(t);
    assert.equal((await victim.stop()).code, 0);
    await within(ada.next("pusher:member_removed"), "the departure, well before its deadline", 5000);
  });

  test("by kill -9 loses its members within 20 s, and its tokens stop working", async (t) => {
    const { survivor, victim, ada, bob } = await twoMembers(t);
    await sseJoined(t, victim, ROOM, ADA);
    await listen(t, victim, ["only-there"]);
    await victim.kill();
    const removed = within(ada.next("pusher:member_removed"), "the dead node's member to leave", 20_000);
    assert.ok([404, 503].includes((await bob.post("subscribe", { channel: "a" }, survivor.url)).status));
    assert.equal((await removed).json.id, "bob");
    assert.deepEqual(await users(survivor), ["ada"]);
    assert.deepEqual(await survivor.call("GET", "channels"), { channels: { [ROOM]: {} } });
    assert.equal((await bob.post("subscribe", { channel: "a" }, survivor.url)).status, 404);
  });

  test("by freezing past its deadline leaves no ghost, and its clients miss nothing", async (t) => {
    const { survivor, victim, ada, bob } = await twoMembers(t);
    const stream = await listen(t, victim, ["a"]);
    victim.signal("SIGSTOP");
    await publishEach(survivor, "a", range(5));
    await ada.next("pusher:member_removed");
    await publishEach(survivor, "a", range(5, 5));
    victim.signal("SIGCONT");

    // The node may put its members back or send them away to reconnect, but not keep them unseen.
    await until(async () => bob.ended || (await users(survivor)).includes("bob"));
    await readiness(victim);
    await stream.until(() => stream.ended || stream.named("e").length === 10);
    stream.close();
    const resumed = await until(() => listen(t, victim, ["a"], { cursor: stream.cursor }));
    await fence(survivor, "a", resumed);
    assert.deepEqual(payloads([...stream.named("e"), ...resumed.named("e")]).map(Number), range(10));
    assert.deepEqual(await users(victim), await users(survivor));
  });
});
