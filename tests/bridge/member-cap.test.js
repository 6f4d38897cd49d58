import assert from "node:assert/strict";
import test from "node:test";
import { startCluster } from "../cluster/helpers.js";
import { APP } from "../support/bridge.js";
import { channelAuth } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { until } from "../support/wait.js";
import { range } from "./helpers.js";

const ROOM = "presence-room";

/** Gives whether the user was let in. */
async function join(socket, user_id) {
  socket.send("pusher:subscribe", channelAuth(APP, socket.socketId, ROOM, { user_id }));
  const answer = await socket.until(() =>
    socket.events.find(({ event }) => /subscription_(succeeded|error)/.test(event)),
  );
  if (answer.event.endsWith("error")) assert.match(answer.json.error, /its limit of 100 members/);
  return answer.event.endsWith("succeeded");
}

test("of 600 users who join at once on three nodes, exactly 100 get in", async (t) => {
  const { nodes } = await startCluster(t, 3);
  const sockets = await Promise.all(range(600).map((n) => connect(t, nodes[n % 3])));
  const answers = await Promise.all(sockets.map((socket, n) => join(socket, String(n))));
  const admitted = range(600).filter((n) => answers[n]);
  assert.equal(admitted.length, 100);
  const roster = async (node) => (await node.call("GET", `channels/${ROOM}/users`)).users.map(({ id }) => Number(id));
  for (const node of nodes) {
    await until(async () => (await roster(node)).length === 100);
    assert.deepEqual(new Set(await roster(node)), new Set(admitted));
  }

  const [first, second] = admitted;
  assert.equal(await join(await connect(t, nodes[(first + 1) % 3]), String(first)), true, "a member's second tab");
  sockets[second].close();
  await until(async () => (await roster(nodes[0])).length === 99);
  const late = await Promise.all(nodes.map(async (node, n) => join(await connect(t, node), `late-${n}`)));
  assert.equal(late.filter(Boolean).length, 1, "the place that came free");
});
