// npm run chaos -- [--seconds 180] [--seed N] [--only TEXT] [--streams N] [--upgrade-from BINARY]
import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";
import { withScope } from "../../support/scope.js";
import { chaos } from "./run.js";
import { SCENARIOS, UPGRADES } from "./scenarios.js";

const FLAGS = ["seconds", "seed", "only", "streams", "upgrade-from"];
const { values } = parseArgs({ options: Object.fromEntries(FLAGS.map((flag) => [flag, { type: "string" }])) });
const { only = "", streams, "upgrade-from": from } = values;

const offered = from ? UPGRADES : SCENARIOS;
const scenarios = Object.entries(offered).filter(([name]) => name.includes(only));
if (scenarios.length === 0) throw new Error(`No scenario has "${only}" in its name: ${Object.keys(offered)}`);
const seed = Number(values.seed ?? randomInt(1e6));
const seconds = (values.seconds ?? 180) / scenarios.filter(([, { lasts }]) => lasts).length;

console.log(`seed ${seed}`);
for (const [name, scenario] of scenarios) {
  const sized = { ...scenario, streams: Number(streams ?? scenario.streams) };
  const start = performance.now();
  const { breaches, ...counts } = await withScope((t) => chaos(t, sized, { seed, seconds, from }));
  const took = Math.round((performance.now() - start) / 1000);
  console.log(`${name}: ${breaches.length} breaches in ${took} s, ${JSON.stringify(counts)}`);
  for (const breach of breaches.slice(0, 20)) console.log(`  ${breach}`);
  if (breaches.length > 0) process.exitCode = 1;
}
