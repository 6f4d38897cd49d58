import { execFileSync } from "node:child_process";

/** How much each measure may grow between the end of the warm-up and the end of the run, in KiB. */
export const ALLOWED_GROWTH = { wasm: 256, heap: 1024, bridge: 8192 };

/** The worker's WebAssembly memory, its JavaScript heap (in Chromium), and the bridge's resident memory, in KiB. */
export async function measureMemory({ browser, origin, bridge }) {
  const tab = await browser.open(`${origin}/status`);
  const { memoryBytes } = await tab.evaluate(() => tabwire.status());
  await tab.close();
  await browser.tabs[0].activate();
  return {
    wasm: memoryBytes / 1024,
    ...(browser.name === "chromium" && { heap: await workerHeap(browser, origin) }),
    bridge: Number(execFileSync("ps", ["-o", "rss=", "-p", String(bridge.pid)], { encoding: "utf8" })),
  };
}

/** The one moment at which a debugger is on the worker. */
async function workerHeap(browser, origin) {
  const { targetInfos } = await browser.send("Target.getTargets");
  const { targetId } = targetInfos.find(({ type, url }) => type === "service_worker" && url.startsWith(`${origin}/`));
  const { sessionId } = await browser.send("Target.attachToTarget", { targetId, flatten: true });
  await browser.send("HeapProfiler.collectGarbage", {}, sessionId);
  const { usedSize, embedderHeapUsedSize, backingStorageSize } = await browser.send(
    "Runtime.getHeapUsage",
    {},
    sessionId,
  );
  await browser.send("Target.detachFromTarget", { sessionId });
  return Math.round((usedSize + embedderHeapUsedSize + backingStorageSize) / 1024);
}
