// What a subscriber costs while nothing happens. The generator has no TLS and no link, so Node opens those.
import { readFile } from "node:fs/promises";
import { certificate } from "../../tests/bridge/helpers.js";
import { startBridge } from "../../tests/support/bridge.js";
import { withScope } from "../../tests/support/scope.js";
import { listen, openStream } from "../../tests/support/sse.js";
import { sleep } from "../../tests/support/wait.js";
import { format } from "../figures.js";
import { generate } from "../generator.js";
import { SERVERS } from "../servers.js";

/** @typedef {import("../servers.js").Scope} Scope */

const SUBSCRIBERS = 10_000;
const SLOW_TO_OPEN = 3000;
const AT_ONCE = 50;
const SETTLE_MS = 200;

/** @type {import("../figures.js").Workload} */
export const idle = {
  title: "Idle: memory per subscriber, with 10,000 of them, or 3,000 over TLS or on a link each",
  servers: ["tabwire", "nchan", "pushpin", "sockudo"],
  runs: 1,
  figures: {
    sse: { label: "SSE", format: format.bytes },
    websocket: { label: "WebSocket", format: format.bytes },
    tls: { label: "SSE over TLS", format: format.bytes },
    link: { label: "A link with one stream", format: format.bytes },
  },
  async measure(name, scale) {
    const server = SERVERS[name];
    /** @type {import("../figures.js").Sample} */
    const sample = {};
    for (const transport of server.transport ? [server.transport] : ["sse", "websocket"]) {
      const report = await generate(server, "fan-out", { subscribers: SUBSCRIBERS * scale, events: 1, transport });
      sample[transport] = report.subscriberMemory / report.deliveries;
    }
    if (name === "tabwire") {
      sample.tls = await withScope((t) => overTls(t, SLOW_TO_OPEN * scale));
      sample.link = await withScope((t) => onLinks(t, SLOW_TO_OPEN * scale));
    }
    return sample;
  },
};

/** @type {(t: Scope, count: number) => Promise<number>} */
async function overTls(t, count) {
  const { cert, key, ca } = await certificate(t);
  const bridge = await startBridge(t, { tls: { cert, key } });
  return growthEach(bridge.pid, count, () => listen(t, bridge, ["c"], { ca }));
}

/** @type {(t: Scope, count: number) => Promise<number>} */
async function onLinks(t, count) {
  const bridge = await startBridge(t);
  const headers = { accept: "application/vnd.tabwire.link;v=1" };
  return growthEach(bridge.pid, count, async () => {
    const link = await openStream(t, bridge.url + bridge.ssePath(), { headers });
    const [, secret] = await link.until(() => /^link: 1 (\S+)\s/.exec(link.text));
    await link.post("link", { secret, attach: [{ stream: 1, query: "channel=c" }] });
    await link.until(() => link.text.includes("subscription_succeeded"));
  });
}

/**
 * Opens `count` subscribers after a first few, which warm the bridge up, and gives the memory that each added.
 * @param {number} pid
 * @param {number} count
 * @param {() => Promise<unknown>} open
 */
async function growthEach(pid, count, open) {
  const openSome = () => Promise.all(Array.from({ length: AT_ONCE }, open));
  const rounds = Math.ceil(count / AT_ONCE);
  await openSome();
  const before = await memory(pid);
  for (let round = 0; round < rounds; round++) await openSome();
  return ((await memory(pid)) - before) / (rounds * AT_ONCE);
}

/** @param {number} pid */
async function memory(pid) {
  await sleep(SETTLE_MS);
  const text = await readFile(`/proc/${pid}/smaps_rollup`, "utf8");
  return Number(/^Pss_Anon:\s*(\d+) kB/m.exec(text)?.[1]) * 1024;
}
