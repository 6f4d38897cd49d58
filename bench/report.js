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
  return outcome && !outcome.error ? combine(outcome.samples) : undefined;
}

/** @type {(workload: string, server: string) => string} */
export const labelOf = (workload, server) => WORKLOADS[workload].labels?.[server] ?? SERVERS[server].label;

/** @param {Results} results */
export function targetTable(results) {
  const rows = TARGETS.filter(({ workload }) => workload in results).map((target) => {
    const { workload, needs = ["tabwire"] } = target;
    const row = [target.measure, target.goal];
    const failed = needs.find((server) => results[workload][server]?.error);
    if (failed) return [...row, `the run of "${labelOf(workload, failed)}" failed`, "**failed**"];
    const absent = needs.find((server) => !results[workload][server]);
    if (absent) return [...row, `"${labelOf(workload, absent)}" was not run`, "not judged"];
    const [result, met] = target.judge(...needs.map((server) => combine(results[workload][server].samples)));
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
      if (!values) return [labelOf(name, server), ...columns.map(() => "failed")];
      return [labelOf(name, server), ...columns.map(([key, { format }]) => (key in values ? format(values[key]) : ""))];
    });
    const errors = outcomes.flatMap(([server, { error }]) =>
      error ? `${labelOf(name, server)} failed: ${error}` : [],
    );
    return [`**${title}** (\`${name}\`)`, table(["", ...columns.map(([, { label }]) => label)], rows), ...errors];
  });
  return sections.join("\n\n");
}

/**
 * @param {string[]} head
 * @param {string[][]} rows
 */
export function table(head, rows) {
  const widths = head.map((_, column) => Math.max(...[head, ...rows].map((row) => row[column].length)));
  const rule = widths.map((width) => "-".repeat(width));
  return [head, rule, ...rows]
    .map((row) => `| ${row.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |`)
    .join("\n");
}
