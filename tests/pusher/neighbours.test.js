// What apps that come from Reverb, and clients other than pusher-js, rely on.
import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { fence } from "../bridge/helpers.js";

test("terminate_connections ends a presence member, if nobody is signed in as that user", async (t) => {
  const bridge = await startBridge(t);
  const [ada, bob] = [await connect(t, bridge), await connect(t, bridge)];
  await ada.subscribe("presence-a", { user_id: 7 });
  await bob.subscribe("presence-a", { user_id: 8 });
  await bridge.call("POST", "users/7/terminate_connections");
  assert.equal(await ada.closed(), 4009);
  assert.equal((await bob.next("pusher_internal:member_removed")).json.user_id, "7");
  await fence(bridge, "presence-a", bob);
});

test("Reverb's /up and /connections are served", async (t) => {
  const bridge = await startBridge(t);
  await connect(t, bridge);
  await listen(t, bridge);
  assert.equal((await fetch(`${bridge.url}/up`)).status, 200);
  assert.deepEqual(await bridge.call("GET", "connections"), { connections: 2 });
});

test("Pusher's Java client is sent nothing but ciphertext on an encrypted channel", async (t) => {
  const bridge = await startBridge(t);
  const socket = await connect(t, bridge, [], { query: "protocol=5&client=java-client" });
  socket.send("pusher:subscribe", { channel: "private-encrypted-a", auth: "wrong" });
  assert.equal((await socket.next("pusher:subscription_error")).channel, undefined);
  await socket.subscribe("private-encrypted-cache-a");
  const miss = await socket.next("pusher:cache_miss");
  assert.deepEqual([miss.channel, miss.data], ["private-encrypted-cache-a", undefined]);
});

for (const [problem, bytes, code] of [
  ["an unmasked frame", [0x81, 0x01, 0x41], 1002],
  ["a reserved opcode", [0x83, 0x80, 0, 0, 0, 0], 1002],
  ["text that is not UTF-8", [0x81, 0x81, 0, 0, 0, 0, 0xff], 1007],
]) {
  test(`${problem} is answered with a Close frame of ${code}`, async (t) => {
    let wire;
    const finishRequest = (request) => request.once("socket", (socket) => (wire = socket)).end();
    const socket = await connect(t, await startBridge(t), [], { finishRequest });
    wire.write(Buffer.from(bytes));
    assert.equal(await socket.closed(), code);
  });
}
