// What one node asks of the others.
import assert from "node:assert/strict";
import test from "node:test";
import { openLink } from "../support/link.js";
import { connect } from "../support/socket.js";
import { fence, openFormat, range } from "../bridge/helpers.js";
import { startCluster } from "./helpers.js";

test("large POSTs with the right token reach the node that holds it, and every node's streams are counted", async (t) => {
  const [holder, other] = (await startCluster(t, 2)).nodes;
  const link = Object.assign(await openLink(t, holder), { url: `${other.url}/app/${other.app.key}` });
  assert.deepEqual((await link.attach(range(500).map(() => ["news"]))).refused, []);
  await fence(other, "news", link);

  const stream = await openFormat(t, holder, "pusher");
  const ping = JSON.stringify({ event: "pusher:ping", data: "x".repeat(20_000) });
  assert.equal((await stream.post("send", { frames: [ping] }, other.url)).status, 200);
  assert.equal((await stream.frame()).event, "pusher:pong");

  await connect(t, other);
  assert.deepEqual(await other.call("GET", "connections"), { connections: 502 });
});
