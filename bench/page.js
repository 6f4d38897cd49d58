// Records results, and writes them into the manual.
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { ROOT } from "../scripts/programs.js";
import { chart } from "./chart.js";
import { headline } from "./headline.js";
import { describeMachine, machineName } from "./machine.js";
import { targetTable, workloadTables } from "./report.js";

/** @typedef {import("./figures.js").Results} Results */

const MACHINES = "bench/machines";
const PAGES = ["README.md", "docs/performance.md"];
const CHART = "docs/images/performance.svg";

/**
 * Rewrites the chart, and each block of a page that lies between `<!-- NAME -->` and `<!-- /NAME -->`. Workloads that
 * were not run keep this machine's recorded runs.
 * @param {Results} fresh
 */
export function writePage(fresh) {
  const record = `${MACHINES}/${machineName()}.json`;
  const machine = describeMachine();
  const results = { ...(existsSync(inRoot(record)) ? readResults(record) : {}), ...fresh };
  /** @type {(key: string, value: unknown) => unknown} */
  const rounded = (_, value) => (typeof value === "number" ? Number(value.toPrecision(7)) : value);
  mkdirSync(inRoot(MACHINES), { recursive: true });
  writeFileSync(inRoot(record), `${JSON.stringify({ machine, results }, rounded, 2)}\n`);

  const machines = readdirSync(inRoot(MACHINES)).map((file) => readResults(`${MACHINES}/${file}`));
  /** @type {Record<string, string>} */
  const blocks = {
    headline: headline(results, machines),
    machine: `Measured on ${machine}. [The record](../${record}) holds each run.`,
    targets: targetTable(results),
    figures: workloadTables(results),
  };
  for (const page of PAGES.map(inRoot)) {
    const text = readFileSync(page, "utf8").replace(/<!-- (\w+) -->.*?<!-- \/\1 -->/gs, (block, name) =>
      name in blocks ? `<!-- ${name} -->\n\n${blocks[name]}\n\n<!-- /${name} -->` : block,
    );
    writeFileSync(page, text);
  }
  writeFileSync(inRoot(CHART), chart(results));
}

/** @param {string} file */
function inRoot(file) {
  return path.join(ROOT, file);
}

/**
 * @param {string} file
 * @returns {Results}
 */
function readResults(file) {
  return JSON.parse(readFileSync(inRoot(file), "utf8")).results;
}
