// `npm run bench`, which builds the release binary first. docs/performance.md describes the method.
import os from "node:os";
import { parseArgs } from "node:util";
import { Failure, main, run } from "../scripts/run.js";
import { cores } from "./machine.js";
import { writePage } from "./page.js";
import { installPeers } from "./peers.js";
import { targetTable, workloadTables } from "./report.js";
import { SERVERS } from "./servers.js";
import { SECTIONS, WORKLOADS } from "./workloads.js";

/** @typedef {import("./figures.js").Outcome} Outcome */
/** @typedef {{ workloads: string[], servers: string[], runs: number, scale: number, write: boolean }} Plan */

const RUNS = 3;
const SERVER_NAMES = [...new Set(Object.values(WORKLOADS).flatMap(({ servers }) => servers))];
const SECTION_LINES = Object.entries(SECTIONS).map(
  ([name, all]) => `  ${name.padEnd(15)}${Object.keys(all).join(" ")}`,
);
const USAGE = `Usage: npm run bench -- [SECTION or WORKLOAD…] [OPTIONS]
${SECTION_LINES.join("\n")}
  --servers A,B  ${SERVER_NAMES.join(" ")}
  --runs N       how many runs a median is taken from (${RUNS})
  --scale X      a fraction of the full size, to try a workload out (1)
  --write        rewrite the figures in docs/performance.md, and its chart
TABWIRE_BIN and TABWIRE_BENCH_BIN name a binary and a generator to use instead of building them.
SOCKUDO_BIN adds Sockudo to the servers.`;

function parse() {
  try {
    return parseArgs({
      allowPositionals: true,
      options: {
        servers: { type: "string" },
        runs: { type: "string", default: String(RUNS) },
        scale: { type: "string", default: "1" },
        write: { type: "boolean", default: false },
        help: { type: "boolean", default: false },
      },
    });
  } catch (error) {
    throw new Failure(`${/** @type {Error} */ (error).message}\n\n${USAGE}`);
  }
}

/** @param {string} server */
function missingVariable(server) {
  const variable = SERVERS[server]?.variable;
  return variable && !process.env[variable] ? variable : undefined;
}

/**
 * @param {ReturnType<typeof parse>} args
 * @returns {Plan}
 */
function makePlan({ values, positionals }) {
  const named = positionals.length > 0 ? positionals : Object.keys(SECTIONS);
  const workloads = named.flatMap((name) => (Object.hasOwn(SECTIONS, name) ? Object.keys(SECTIONS[name]) : name));
  const servers = values.servers?.split(",") ?? SERVER_NAMES.filter((name) => !missingVariable(name));
  const [runs, scale] = [Number(values.runs), Number(values.scale)];
  const problem = [
    ...workloads.map((name) => !Object.hasOwn(WORKLOADS, name) && `There is no section or workload "${name}".`),
    ...servers.map((name) => !SERVER_NAMES.includes(name) && `There is no server "${name}".`),
    ...servers.map((name) => missingVariable(name) && `The server "${name}" needs ${missingVariable(name)}.`),
    !(Number.isInteger(runs) && runs > 0) && "--runs takes a whole number above zero.",
    !(scale > 0 && scale <= 1) && "--scale takes a number above 0 and up to 1.",
    values.write && (values.servers || runs !== RUNS || scale !== 1) && "--write takes no other option.",
    !process.env.TABWIRE_BIN && "TABWIRE_BIN is not set: `npm run bench` sets it.",
  ].find(Boolean);
  if (problem) throw new Failure(`${problem}\n\n${USAGE}`);
  const served = workloads.filter((name) => WORKLOADS[name].servers.some((server) => servers.includes(server)));
  if (served.length === 0) throw new Failure("None of those workloads runs on those servers.");
  return { workloads: served, servers, runs, scale, write: values.write };
}

/**
 * Runs one workload on its servers in turn, so that a change in the machine's speed touches them all alike. A server
 * that fails is not tried again.
 * @param {string} name
 * @param {Plan} plan
 */
async function measure(name, plan) {
  const workload = WORKLOADS[name];
  const servers = workload.servers.filter((server) => plan.servers.includes(server));
  /** @type {Record<string, Outcome>} */
  const outcomes = Object.fromEntries(servers.map((server) => [server, { samples: [] }]));
  for (let round = 1; round <= Math.min(plan.runs, workload.runs ?? Infinity); round++) {
    for (const [server, outcome] of Object.entries(outcomes).filter(([, { error }]) => !error)) {
      if (round > 1 && workload.once?.includes(server)) continue;
      const start = performance.now();
      let summary;
      try {
        const sample = await workload.measure(server, plan.scale);
        outcome.samples.push(sample);
        summary = Object.entries(sample).map(([key, value]) => `${key} ${workload.figures[key].format(value)}`);
      } catch (error) {
        outcome.error = /** @type {Error} */ (error).message.replaceAll(/\s+/g, " ").slice(0, 500);
        summary = [`FAILED: ${outcome.error}`];
      }
      const seconds = `${((performance.now() - start) / 1000).toFixed(1)} s`;
      console.error(`${name.padEnd(13)} ${round} ${server.padEnd(12)} ${seconds.padStart(7)}  ${summary.join(", ")}`);
    }
  }
  return outcomes;
}

await main(async () => {
  const args = parse();
  if (args.values.help) return console.log(USAGE);
  const plan = makePlan(args);
  cores();
  if (plan.workloads.some((name) => name in SECTIONS.bridge)) {
    await installPeers(plan.servers).catch((error) => console.error(error.message));
    if (!process.env.TABWIRE_BENCH_BIN) await run(["cargo", "build", "--locked", "--release", "-p", "tabwire-bench"]);
  }

  console.error(`Load average ${os.loadavg()[0].toFixed(2)}. Any other work on this machine distorts the figures.`);
  const start = performance.now();
  /** @type {import("./figures.js").Results} */
  const results = {};
  for (const name of plan.workloads) results[name] = await measure(name, plan);
  console.error(`Measured in ${Math.round((performance.now() - start) / 1000)} s.`);

  console.log(`\n${workloadTables(results)}\n\n${targetTable(results)}`);
  if (plan.scale < 1) console.log(`\nThis was ${plan.scale} of the full size, so the verdicts do not count.`);
  if (plan.write) writePage(results);
  const failed = plan.workloads.filter((name) => Object.values(results[name]).some(({ error }) => error));
  if (failed.length > 0) throw new Failure(`Failed: ${failed.join(", ")}`);
});
