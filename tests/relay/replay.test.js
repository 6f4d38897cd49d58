// What the page script needs from a relay, to give pusher-js a replay.
import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { listen } from "../support/sse.js";
import { fence, openFormat } from "../bridge/helpers.js";
import { startRelay } from "./helpers.js";

const subscribe = (stream, last_event_id) =>
  stream.send({ event: "pusher:subscribe", data: { channel: "news", last_event_id } });

test("a relay replays frames from a cursor, less those that left the client out", async (t) => {
  const upstream = await startBridge(t);
  const relay = await startRelay(t, upstream);
  const first = await openFormat(t, relay, "pusher");
  await subscribe(first);
  const { cursor } = await first.frame();
  first.close();

  const witness = await listen(t, relay, ["news"]);
  await relay.publish("news", "e", "mine", { socket_id: first.socketId });
  await upstream.publish("news", "e", "theirs");
  await fence(upstream, "news", witness);

  const second = await openFormat(t, relay, "pusher", { former: first.socketId });
  await subscribe(second, cursor);
  const [, theirs, last, end] = (await second.take(4)).map(({ json }) => json);
  assert.deepEqual([theirs.data, last.event, end.event], ["theirs", "fence", "tabwire:cursor"]);
  assert.equal(end.cursor, last.cursor);
});
