// The few figures that a user looks for first, beside the peers', with the ratio on every machine that was measured.
import { format } from "./figures.js";
import { figuresOf, labelOf, table } from "./report.js";
import { WORKLOADS } from "./workloads.js";

/** @typedef {import("./figures.js").Results} Results */
/** @typedef {{ title: string, workload: string, figure: string, isHigherBetter?: boolean }} Row */

const PEERS = ["nginx", "nginx-fast", "haproxy", "nchan", "pushpin", "sockudo"];

/** @type {Row[]} */
const ROWS = [
  { title: "Proxy: CPU per GET of 1 KB", workload: "proxyRequests", figure: "small" },
  { title: "Proxy: CPU per GET of 500 KB", workload: "proxyRequests", figure: "large" },
  { title: "Proxy: CPU per gzipped page that gets the tag", workload: "proxyPages", figure: "cpu" },
  { title: "Proxy: memory per idle stream", workload: "proxyIdle", figure: "memory" },
  { title: "Bridge: CPU per event for one user, 4 publishers", workload: "users", figure: "cpu" },
  { title: "The same with 64 publishers", workload: "busy", figure: "cpu" },
  { title: "Bridge: CPU per delivery, 10 events a second to 5,000", workload: "paced", figure: "cpu" },
  {
    title: "Bridge: deliveries per CPU-second in a burst to 1,000",
    workload: "burst",
    figure: "perCpuSecond",
    isHigherBetter: true,
  },
  { title: "The burst's p99 latency", workload: "burst", figure: "p99" },
  { title: "Bridge: memory per idle subscriber", workload: "idle", figure: "sse" },
];

/**
 * @param {Results} results this machine's
 * @param {Results[]} machines those of every machine, this one included
 */
export function headline(results, machines) {
  const rows = ROWS.flatMap((row) => {
    const ranked = rank(results, row);
    const ours = ranked.find(({ server }) => server === "tabwire");
    if (!ours) return [];
    /** @param {typeof ours} entry */
    const show = (entry) => {
      const text = WORKLOADS[row.workload].figures[row.figure].format(entry.value);
      return entry === ranked[0] ? `**${text}**` : text;
    };
    const peers = ranked
      .filter((one) => one !== ours)
      .map((one) => `${labelOf(row.workload, one.server)} ${show(one)}`);
    const ratios = machines.map((from) => ratio(rank(from, row)));
    return [[row.title, show(ours), peers.join("; "), range(ratios.filter(Number.isFinite))]];
  });
  return table(["One core each; the best is bold", "Tabwire", "Peers", "Tabwire ÷ the best peer"], rows);
}

/**
 * The servers that have a row's figure, the best first.
 * @param {Results} results
 * @param {Row} row
 */
function rank(results, { workload, figure, isHigherBetter }) {
  const entries = ["tabwire", ...PEERS].flatMap((server) => {
    const value = figuresOf(results, workload, server)?.[figure];
    return value === undefined ? [] : { server, value };
  });
  return entries.toSorted((a, b) => (isHigherBetter ? b.value - a.value : a.value - b.value));
}

/** @param {ReturnType<typeof rank>} ranked */
function ratio(ranked) {
  const ours = ranked.find(({ server }) => server === "tabwire");
  return Number(ours?.value) / Number(ranked.find((entry) => entry !== ours)?.value);
}

/** @param {number[]} ratios */
function range(ratios) {
  if (ratios.length === 0) return "not measured";
  return [...new Set([Math.min(...ratios), Math.max(...ratios)].map(format.times))].join(" to ");
}
