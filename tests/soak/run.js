// `npm run soak -- [--minutes 15] [--seed N]`: the gateway under hidden tabs, in each browser, with and without the
// page script. It fails on a lost or repeated event, a spare upstream or subscription, an exception in the worker, or
// memory that grows.
import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";
import { BROWSERS, launch } from "../support/browser.js";
import { seeded } from "../support/random.js";
import { withScope } from "../support/scope.js";
import { sleep } from "../support/wait.js";
import { Churn } from "./churn.js";
import { answerLate } from "./late.js";
import { ALLOWED_GROWTH, measureMemory } from "./memory.js";
import { stayQuiet } from "./quiet.js";

const SETUPS = [
  { name: "sw.js alone", head: "" },
  { name: "page script", head: '<script src="/tabwire.js"></script>' },
];
const QUIET_MINUTES = 7;
const LATE_SECONDS = 320;
const WARM_UP = 1 / 3;

const { values } = parseArgs({ options: { minutes: { type: "string" }, seed: { type: "string" } } });
const minutes = Number(values.minutes ?? 15);
const seed = Number(values.seed ?? randomInt(1e6));
if (!(minutes >= 1) || !Number.isInteger(seed)) throw new Error("--minutes must be 1 or more, and --seed an integer");

async function churn(t, browser, setup, random) {
  const run = new Churn(browser, setup, random);
  await run.start(t);
  const start = performance.now();
  const samples = [];
  for (const share of [WARM_UP, 1]) {
    while (performance.now() - start < share * minutes * 60_000) {
      await run.step();
      await sleep(random.below(6000));
    }
    samples.push(await measureMemory(run));
  }
  await run.finish();

  const [warm, last] = samples;
  const measures = Object.keys(warm);
  const grown = measures.filter((measure) => !(last[measure] - warm[measure] <= ALLOWED_GROWTH[measure]));
  const summary = [
    ...Object.entries(run.counts).map(([name, count]) => `${count} ${name}`),
    `${run.faults.length} lost or repeated`,
    ...measures.map((measure) => `${measure} ${warm[measure]} → ${last[measure]} KiB`),
  ].join(", ");
  const problems = [...run.faults.slice(0, 10), ...grown.map((measure) => `${measure} memory grew`)];
  if (problems.length > 0) throw new Error([summary, ...problems].join("\n       "));
  return summary;
}

async function quiet(t, browser, setup) {
  const events = await stayQuiet(t, browser, setup, Math.min(QUIET_MINUTES, Math.floor(minutes)));
  return `${events} events in ${events} minutes, on one upstream that never reconnected`;
}

async function late(t, browser, setup) {
  const seconds = Math.min(LATE_SECONDS, minutes * 80);
  await answerLate(t, browser, setup, seconds);
  return `the server's own answer after ${seconds} s`;
}

console.log(`Soaking ${BROWSERS.join(" and ")} for ${minutes} minutes, seed ${seed}`);
await withScope(async (t) => {
  const runs = [];
  for (const name of BROWSERS) {
    const browser = await launch(t, name);
    // It is kept in front, so that every other tab is hidden.
    await browser.open("about:blank");
    for (const setup of SETUPS) {
      for (const part of [churn, quiet, late]) {
        const title = `${name}, ${setup.name}, ${part.name}`;
        const outcome = part(t, browser, setup, seeded(seed + runs.length)).then(
          (summary) => console.log(`ok     ${title}: ${summary}`),
          (error) => {
            console.log(`FAILED ${title}: ${error.message}`);
            process.exitCode = 1;
          },
        );
        runs.push(outcome);
      }
    }
  }
  await Promise.all(runs);
});
