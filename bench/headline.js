// The few figures that a user looks for first, beside the peers', with the ratio on every machine that was measured.
import { format } from "./figures.js";
import { figuresOf, table } from "./report.js";
import { WORKLOADS } from "./workloads.js";

/** @typedef {import("./figures.js").Results} Results */

/** Sockudo has WebSockets alone, so `sockudo` says where its figure is if that is somewhere else. */
const ROWS = [
  { title: "One event for one user, 4 publishers: CPU per publish", workload: "users", figure: "cpu" },
  { title: "The same with 64 publishers", workload: "busy", figure: "cpu" },
  { title: "10 events a second to 5,000 subscribers: CPU per delivery", workload: "paced", figure: "cpu" },
  {
    title: "A burst to 1,000 subscribers: deliveries per CPU-second",
    workload: "burst",
    figure: "perCpuSecond",
    isHigherBetter: true,
    sockudo: { workload: "websocket" },
  },
  { title: "The burst's p99 latency", workload: "burst", figure: "p99", sockudo: { workload: "websocket" } },
  { title: "Memory per idle subscriber", workload: "idle", figure: "sse", sockudo: { figure: "websocket" } },
];

/**
 * @param {Results} results this machine's
 * @param {Results[]} machines those of every machine, this one included
 */
export function headline(results, machines) {
  const rows = ROWS.map((row) => {
    /** @type {(from: Results, server: string) => number | undefined} */
    const read = (from, server) => {
      const { workload, figure } = server === "sockudo" ? { ...row, ...row.sockudo } : row;
      return figuresOf(from, workload, server)?.[figure];
    };
    const values = ["tabwire", "nchan", "sockudo"].map((server) => read(results, server));
    const best = (row.isHigherBetter ? Math.max : Math.min)(...values.flatMap((value) => value ?? []));
    const cells = values.map((value) => {
      if (value === undefined) return "not measured";
      const text = WORKLOADS[row.workload].figures[row.figure].format(value);
      return value === best ? `**${text}**` : text;
    });
    const ratios = machines.map((from) => Number(read(from, "tabwire")) / Number(read(from, "nchan")));
    return [row.title, ...cells, range(ratios.filter(Number.isFinite))];
  });
  const measured = machines.length === 1 ? "one machine" : `${machines.length} machines`;
  return table(
    ["One core each; the best is bold", "Tabwire", "Nchan", "Sockudo", `Tabwire ÷ Nchan, ${measured}`],
    rows,
  );
}

/** @param {number[]} ratios */
function range(ratios) {
  if (ratios.length === 0) return "not measured";
  return [...new Set([Math.min(...ratios), Math.max(...ratios)].map(format.times))].join(" to ");
}
