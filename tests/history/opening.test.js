// A node whose history takes long to open, as one of some gigabytes does.
import assert from "node:assert/strict";
import { open, readFile, rm } from "node:fs/promises";
import path from "node:path";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { run } from "../bridge/helpers.js";
import { readiness } from "../cluster/helpers.js";

test("while a history opens, the node is alive and not ready", async (t) => {
  const bridge = await startBridge(t);
  const { cursor } = await bridge.call("GET", "cursor");
  await bridge.publish("a", "e", "kept");
  await bridge.stop();
  // A named pipe in this file's place holds the node up until the test closes it.
  const head = path.join(bridge.dataDir, "history-1.head");
  const contents = await readFile(head);
  await rm(head);
  await run("mkfifo", [head]);

  const starting = bridge.start();
  const pipe = await open(head, "w");
  await until(async () => (await fetch(`${bridge.url}/healthz`)).ok, "/healthz");
  assert.match((await readiness(bridge, 503)).text, /starting/);

  await rm(head);
  await pipe.writeFile(contents);
  await pipe.close();
  await starting;
  await readiness(bridge);
  assert.equal((await (await listen(t, bridge, ["a"], { cursor })).next()).data, "kept");
});
