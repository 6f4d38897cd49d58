// Writes results into the manual.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { ROOT } from "../scripts/programs.js";
import { Failure } from "../scripts/run.js";
import { chart } from "./chart.js";
import { describeMachine } from "./machine.js";
import { targetTable, workloadTables } from "./report.js";

/**
 * Rewrites the page's figures and its chart. Workloads that were not run keep the runs in bench/results.json, if those
 * come from the same machine.
 * @param {import("./figures.js").Results} fresh
 * @param {string} [root]
 */
export function writePage(fresh, root = ROOT) {
  const [saved, page, image] = ["bench/results.json", "docs/performance.md", "docs/images/performance.svg"].map(
    (file) => path.join(root, file),
  );
  const machine = describeMachine();
  const earlier = existsSync(saved) ? JSON.parse(readFileSync(saved, "utf8")) : {};
  const results = { ...(earlier.machine === machine ? earlier.results : {}), ...fresh };
  /** @type {(key: string, value: unknown) => unknown} */
  const rounded = (_, value) => (typeof value === "number" ? Number(value.toPrecision(7)) : value);
  writeFileSync(saved, `${JSON.stringify({ machine, results }, rounded, 2)}\n`);

  const summary = [
    "![Tabwire beside Nchan: deliveries per CPU-second, memory and latency](images/performance.svg)",
    targetTable(results),
    `Measured on ${machine}. [bench/results.json](../bench/results.json) holds each run.`,
  ];
  const text = replaceBlock(readFileSync(page, "utf8"), "targets", summary.join("\n\n"));
  writeFileSync(page, replaceBlock(text, "figures", workloadTables(results)));
  mkdirSync(path.dirname(image), { recursive: true });
  writeFileSync(image, chart(results));
}

/**
 * @param {string} text
 * @param {string} name
 * @param {string} content
 */
function replaceBlock(text, name, content) {
  const [start, end] = [`<!-- ${name} -->`, `<!-- /${name} -->`];
  const [from, to] = [text.indexOf(start), text.indexOf(end)];
  if (from < 0 || to < from) throw new Failure(`docs/performance.md needs the markers ${start} and ${end}.`);
  return `${text.slice(0, from)}${start}\n\n${content}\n\n${text.slice(to)}`;
}
