import assert from "node:assert/strict";
import test from "node:test";
import { PYTHON } from "../../scripts/programs.js";
import { APP, startBridge } from "../support/bridge.js";
import { joined, MASTER_KEY, pusherJs } from "../support/pusher.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { fence, OTHER_APP, payloads, run } from "../bridge/helpers.js";
import { ADA, sseJoined, sseSignedIn } from "./helpers.js";

const SCRIPT = `
import json, sys, pusher
settings, calls = map(json.loads, sys.argv[1:])
sdk = pusher.Pusher(ssl=False, host="127.0.0.1", timeout=30, **settings)
print(json.dumps([getattr(sdk, method)(*arguments) for method, *arguments in calls]))
`;

/** Makes each call, `[method, ...arguments]`, with Pusher's Python SDK, and gives the results. */
async function python({ port, app }, ...calls) {
  const settings = { app_id: app.id, key: app.key, secret: app.secret, port, encryption_master_key_base64: MASTER_KEY };
  const args = ["-c", SCRIPT, JSON.stringify(settings), JSON.stringify(calls)];
  const { code, stdout, stderr } = await run(PYTHON, args, { env: { no_proxy: "127.0.0.1" } });
  assert.equal(code, 0, stderr);
  return JSON.parse(stdout);
}

test("Python's triggers reach pusher-js and SSE: plain, excluded, batched, encrypted and to a user", async (t) => {
  const bridge = await startBridge(t);
  const client = await pusherJs(t, bridge);
  const [plain, encrypted] = [await joined(client, "a"), await joined(client, "private-encrypted-a")];
  const [stream, user] = [await listen(t, bridge, ["a"]), await sseSignedIn(t, bridge, ADA)];
  await python(
    bridge,
    ["trigger", ["a", "b"], "e", "é"],
    ["trigger", "a", "e", "not for the stream", stream.socketId],
    ["trigger_batch", [{ channel: "a", name: "e", data: "batched" }]],
    ["trigger", "private-encrypted-a", "e", { balance: 42 }],
    ["send_to_user", "ada", "e", { n: 1 }],
  );
  await fence(bridge, "a", plain, stream);
  assert.deepEqual(payloads(plain.named("e")), ["é", "not for the stream", "batched"]);
  assert.deepEqual(payloads(stream.named("e")), ["é", "batched"]);
  assert.deepEqual((await encrypted.next("e")).data, { balance: 42 });
  assert.deepEqual((await user.next("e")).json, { n: 1 });
});

test("Python reads channels and users", async (t) => {
  const bridge = await startBridge(t);
  await sseJoined(t, bridge, "presence-a", ADA);
  const answers = await python(
    bridge,
    ["channels_info", "presence-", ["user_count"]],
    ["channel_info", "presence-a", ["user_count", "subscription_count"]],
    ["users_info", "presence-a"],
  );
  assert.deepEqual(answers, [
    { channels: { "presence-a": { user_count: 1 } } },
    { occupied: true, user_count: 1, subscription_count: 1 },
    { users: [{ id: "ada" }] },
  ]);
});

test("Python's signatures admit a socket, and its terminate, which names no app, finds the app by key", async (t) => {
  const bridge = await startBridge(t, { apps: [APP, OTHER_APP] });
  const socket = await connect(t, bridge, [], { app: OTHER_APP });
  const namesake = await sseSignedIn(t, bridge, ADA);
  const second = { port: bridge.port, app: OTHER_APP };
  const [grant, identity] = await python(
    second,
    ["authenticate", "presence-a", socket.socketId, { user_id: 1, user_info: { name: "Zoë" } }],
    ["authenticate_user", socket.socketId, ADA],
  );
  socket.send("pusher:subscribe", { channel: "presence-a", ...grant });
  assert.deepEqual((await socket.next()).json.presence.hash, { 1: { name: "Zoë" } });
  socket.send("pusher:signin", identity);
  await socket.next("pusher:signin_success");
  await python(second, ["terminate_user_connections", "ada"]);
  assert.equal(await socket.closed(), 4009);
  await fence(bridge, "#server-to-user-ada", namesake);
});
