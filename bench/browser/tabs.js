// Many tabs on one busy stream: is anything lost, and does the worker grow?
import { readFile } from "node:fs/promises";
import path from "node:path";
import { startBridge } from "../../tests/support/bridge.js";
import { launch } from "../../tests/support/browser.js";
import { Remote } from "../../tests/support/browser/remote.js";
import { tempDir, withScope } from "../../tests/support/scope.js";
import { until } from "../../tests/support/wait.js";
import { format } from "../figures.js";
import { countLosses, numbered, opened, read } from "./reader.js";
import { openTabs, pace, startBroadcast, startSite } from "./site.js";

const TABS = 50;
const PER_SECOND = 200;
const WARM_UP_SECONDS = 10;
/** The memory is read after each period. */
const PERIOD_SECONDS = 10;
const PERIODS = 5;

/** @type {import("../figures.js").Workload} */
export const tabs = {
  title: "Many tabs: 50 on one stream, 200 events a second for a minute, of which the first 10 s are a warm-up",
  servers: ["tabwire"],
  runs: 1,
  figures: {
    deliveries: { label: "Deliveries", format: format.count },
    lost: { label: "Lost", format: format.count },
    lag: { label: "Behind at the end", format: format.millis },
    atStart: { label: "Worker memory at the start", format: format.bytes },
    warm: { label: "Warm", format: format.bytes },
    peak: { label: "Most after that", format: format.bytes },
    atEnd: { label: "At the end", format: format.bytes },
    wasm: { label: "Of that, WebAssembly", format: format.bytes },
  },
  measure: (_, scale) => withScope((t) => measure(t, scale)),
};

/**
 * @param {import("../servers.js").Scope} t
 * @param {number} scale
 */
async function measure(t, scale) {
  const source = await startBroadcast(t);
  const profile = await tempDir(t);
  const browser = await launch(t, "chromium", { profile });
  const readers = await openTabs(browser, TABS * scale, await startSite(t, await startBridge(t)));
  await Promise.all(readers.map((tab) => read(tab, [source.url])));
  await opened(readers);
  let sent = 0;
  // While there is room, only a common event merges two streams.
  const isShared = () => {
    source.send(numbered(sent++));
    return source.readers.size === 1;
  };
  await until(isShared, "the tabs to share one connection");

  const worker = await attachToWorker(browser, profile);
  /** @param {number} seconds */
  async function period(seconds) {
    await pace(Math.ceil(PER_SECOND * seconds * scale), PER_SECOND, () => source.send(numbered(sent++)));
    const end = performance.now();
    // This also waits for the events in flight, which would count as memory.
    const lost = await countLosses(readers, sent);
    return { lost, lag: performance.now() - end, ...(await memory(worker)) };
  }

  const { total: atStart } = await memory(worker);
  const { total: warm } = await period(WARM_UP_SECONDS);
  const periods = [];
  while (periods.length < PERIODS) periods.push(await period(PERIOD_SECONDS));
  const { lost, lag, total: atEnd, wasm } = periods[PERIODS - 1];
  const peak = Math.max(...periods.map(({ total }) => total));
  return { deliveries: sent * readers.length - lost, lost, lag, atStart, warm, peak, atEnd, wasm };
}

/**
 * @param {any} browser
 * @param {string} profile
 */
async function attachToWorker(browser, profile) {
  const [port] = (await readFile(path.join(profile, "DevToolsActivePort"), "utf8")).split("\n");
  /** @type {{ targetInfos: { type: string, url: string, targetId: string }[] }} */
  const { targetInfos } = await browser.send("Target.getTargets");
  const target = targetInfos.find(({ type, url }) => type === "service_worker" && url.endsWith("/worker.js"));
  if (!target) throw new Error("the worker is not running");
  return Remote.connect(`ws://127.0.0.1:${port}/devtools/page/${target.targetId}`);
}

/**
 * The bytes that the worker holds after a collection: JavaScript and DOM objects, buffers, and WebAssembly's memory.
 * @param {Remote} worker
 * @returns {Promise<{ total: number, wasm: number }>}
 */
async function memory(worker) {
  const { result: prototype } = await worker.send("Runtime.evaluate", { expression: "WebAssembly.Memory.prototype" });
  const { objects } = await worker.send("Runtime.queryObjects", { prototypeObjectId: prototype.objectId });
  const { result: wasm } = await worker.send("Runtime.callFunctionOn", {
    objectId: objects.objectId,
    functionDeclaration: "function () { return this.reduce((sum, memory) => sum + memory.buffer.byteLength, 0); }",
  });
  if (!wasm.value) throw new Error("the worker has no WebAssembly memory");
  await worker.send("HeapProfiler.collectGarbage");
  const { usedSize, embedderHeapUsedSize, backingStorageSize } = await worker.send("Runtime.getHeapUsage");
  return { total: usedSize + embedderHeapUsedSize + backingStorageSize + wasm.value, wasm: wasm.value };
}
