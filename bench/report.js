// Results as Markdown, aligned so that a terminal shows it well too.
import { combine } from "./figures.js";
import { SERVERS } from "./servers.js";
import { TARGETS } from "./targets.js";
import { WORKLOADS } from "./workloads.js";

/** @typedef {import("./figures.js").Results} Results */

/**
 * One server's figures on one workload, if it was run and did not fail.
 * @param {Results} results
 * @param {string} workload
 * @param {string} server
 */
export function figuresOf(results, workload, server) {
  const outcome = results[workload]?.[server];
  return outcome && !outcome.error ? combine(WORKLOADS[workload], outcome.samples) : undefined;
}

/** @param {Results} results */
export function targetTable(results) {
  const rows = TARGETS.filter(({ workload }) => workload in results).map((target) => {
    const servers = target.againstNchan ? ["tabwire", "nchan"] : ["tabwire"];
    const [ours, nchan] = servers.map((server) => figuresOf(results, target.workload, server));
    const row = [target.measure, target.goal];
    const failed = servers.find((server) => results[target.workload][server]?.error);
    if (failed) return [...row, `${SERVERS[failed].label}'s run failed`, "**failed**"];
    if (!ours || (target.againstNchan && !nchan)) return [...row, `needs ${servers.join(" and ")}`, "not judged"];
    const [result, met] = target.judge(ours, nchan ?? {});
    return [...row, result, met ? "met" : "**missed**"];
  });
  return table(["Measure", "Target", "Result", "Verdict"], rows);
}

/** @param {Results} results */
export function workloadTables(results) {
  const sections = Object.entries(WORKLOADS).flatMap(([name, { title, figures }]) => {
    if (!(name in results)) return [];
    const columns = Object.entries(figures);
    const outcomes = Object.entries(results[name]);
    const rows = outcomes.map(([server]) => {
      const values = figuresOf(results, name, server);
      return [SERVERS[server].label, ...columns.map(([key, { format }]) => (values ? format(values[key]) : "failed"))];
    });
    const errors = outcomes.flatMap(([server, { error }]) =>
      error ? `${SERVERS[server].label} failed: ${error}` : [],
    );
    return [`**${title}** (\`${name}\`)`, table(["", ...columns.map(([, { label }]) => label)], rows), ...errors];
  });
  return sections.join("\n\n");
}

/**
 * @param {string[]} head
 * @param {string[][]} rows
 */
function table(head, rows) {
  const widths = head.map((_, column) => Math.max(...[head, ...rows].map((row) => row[column].length)));
  const rule = widths.map((width) => "-".repeat(width));
  return [head, rule, ...rows]
    .map((row) => `| ${row.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |`)
    .join("\n");
}
