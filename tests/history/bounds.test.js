// What a single node's histories cost when there are many apps, or many channel names.
import assert from "node:assert/strict";
import { readdir, stat } from "node:fs/promises";
import path from "node:path";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { listen } from "../support/sse.js";
import { fence, range } from "../bridge/helpers.js";

const skip = process.platform !== "linux" && "it counts threads in /proc";

test("300 apps share a few threads, and an idle one holds no file open", { skip }, async (t) => {
  const apps = range(300).map((n) => ({
    id: `${n}`,
    key: `key-${n}`,
    secret: `secret-of-app-number-${n}`,
    api_token: `api-token-of-app-number-${n}`,
  }));
  const prefix = ["sh", "-c", 'ulimit -n 2048; exec "$@"', "sh"];
  const bridge = await startBridge(t, { apps }, { prefix, env: { TOKIO_WORKER_THREADS: "2" } });
  const count = async (folder) => (await readdir(`/proc/${bridge.pid}/${folder}`)).length;
  assert.ok((await count("fd")) < 100, `${await count("fd")} open files`);

  const views = apps.map((app) => Object.create(bridge, { app: { value: app } }));
  await Promise.all(views.map(async (view) => fence(view, "a", await listen(t, view, ["a"]))));
  assert.ok((await count("task")) < 60, `${await count("task")} threads`);
  assert.equal((await fetch(`${bridge.url}/readyz`)).status, 200);
});

test("a stream of new channel names stays within history.bytes, and their loss is still a gap", async (t) => {
  const bridge = await startBridge(t, { history: { bytes: 100_000 } });
  const { cursor } = await bridge.call("GET", "cursor");
  const name = (n) => String(n).padEnd(150, "-");
  for (const batch of range(150)) await bridge.publish(range(100, batch * 100).map(name), "e");
  const { cursor: recent } = await bridge.call("GET", "cursor");
  await bridge.publish("last", "e");
  await bridge.restart();

  // The 15,000 names alone are 2.25 MB.
  const { size } = await stat(path.join(bridge.dataDir, "history-1.sqlite"));
  assert.ok(size < 1_200_000, `the file has ${size} bytes`);
  assert.equal((await (await listen(t, bridge, [name(0)], { cursor })).next()).event, "tabwire:gap");
  assert.equal((await (await listen(t, bridge, ["last"], { cursor: recent })).next()).event, "e");
});
