// A history on a real, small file system, mounted where only this test's processes see it.
import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { Child } from "../support/process.js";
import { tempDir } from "../support/scope.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { fence, payloads, refused, run } from "../bridge/helpers.js";
import { readiness } from "../cluster/helpers.js";

const NAMESPACES = ["--map-root-user", "--mount"];
const skip = (await run("unshare", [...NAMESPACES, "true"])).code !== 0 && "it needs Linux's user namespaces";

/** A bridge whose `data_dir` is a disk of 2 MB. */
async function startOnSmallDisk(t, history) {
  const data_dir = await tempDir(t);
  const script = 'mount -t tmpfs -o size=2m disk "$0" && echo mounted && exec sleep infinity';
  const holder = new Child(t, "unshare", [...NAMESPACES, "sh", "-c", script, data_dir]);
  await holder.printed(/mounted/);
  const prefix = ["nsenter", `--target=${holder.pid}`, "--user", "--mount", "--preserve-credentials"];
  return startBridge(t, { data_dir, history }, { prefix });
}

const publish = (bridge, n) => bridge.api("POST", "events", { channel: "a", name: "e", data: `${n}`.padEnd(10_000) });

/** Publishes until one is refused, and gives the numbers of those that were not. */
async function fill(bridge) {
  const acknowledged = [];
  for (let n = 0; n < 2000; n++) {
    const response = await publish(bridge, n);
    if (response.ok) acknowledged.push(n);
    else return { acknowledged, message: await refused(response, 503, "unavailable") };
  }
  assert.fail("the disk never filled");
}

test("a full disk fails /readyz, and a restart on it keeps every acknowledged event", { skip }, async (t) => {
  const bridge = await startOnSmallDisk(t, {});
  const { cursor } = await bridge.call("GET", "cursor");
  const { acknowledged, message } = await fill(bridge);
  assert.match(message, /full/);
  await readiness(bridge, 503);
  assert.match(bridge.logs, /cannot write the history/);

  for (const stop of ["kill", "stop"]) {
    await bridge[stop]();
    await bridge.start();
    const resumed = await listen(t, bridge, ["a"], { cursor });
    assert.deepEqual(payloads(await resumed.take(acknowledged.length)).map(Number), acknowledged);
  }
});

test("a full disk recovers by itself as the history expires", { skip }, async (t) => {
  const bridge = await startOnSmallDisk(t, { seconds: 3, events: 100_000 });
  const live = await listen(t, bridge, ["quiet"]);
  const batch = Array.from({ length: 10 }, () => ({ channel: "a", name: "e", data: "x".repeat(10_000) }));
  await until(async () => !(await bridge.api("POST", "batch_events", { batch })).ok, "a refusal", { interval: 0 });

  await until(() => /the history can be written again/.test(bridge.logs), "the recovery");
  await readiness(bridge);
  await until(async () => (await bridge.api("POST", "batch_events", { batch })).ok, "room for a batch");
  await fence(bridge, "quiet", live);
});
