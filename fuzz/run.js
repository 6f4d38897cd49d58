// `npm run fuzz -- [TARGET…] [--seconds 120]`: runs each fuzz target in turn. Findings are left in fuzz/artifacts.
import { readdirSync } from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { findProgram, ROOT, TOOLS } from "../scripts/programs.js";
import { Failure, main, run } from "../scripts/run.js";

const CARGO_FUZZ = "cargo-fuzz@0.13.2";
const TARGETS = readdirSync(path.join(ROOT, "fuzz/targets")).map((file) => path.basename(file, ".rs"));

/**
 * The parsers are safe Rust, so a sanitizer has nothing to find, and without one a stable toolchain will do.
 * @param {string} target
 * @param {number} seconds
 */
function fuzz(target, seconds) {
  const limits = [`-max_total_time=${seconds}`, "-max_len=1024", "-timeout=10"];
  const options = [...limits, `-dict=fuzz/words/${target}.dict`, "-verbosity=0", "-print_final_stats=1"];
  return run(["cargo", "fuzz", "run", "--sanitizer", "none", target, "--", ...options]);
}

await main(async () => {
  const { values, positionals } = parseArgs({
    options: { seconds: { type: "string", default: "120" } },
    allowPositionals: true,
  });
  const seconds = Number(values.seconds);
  if (!Number.isInteger(seconds) || seconds < 1) throw new Failure("--seconds takes a whole number above zero.");
  const unknown = positionals.find((target) => !TARGETS.includes(target));
  if (unknown) throw new Failure(`There is no target "${unknown}". The targets are: ${TARGETS.join(", ")}.`);

  if (!findProgram("cargo-fuzz")) await run(["cargo", "install", "--locked", "--debug", "--root", TOOLS, CARGO_FUZZ]);
  /** @type {string[]} */
  const failed = [];
  for (const target of positionals.length > 0 ? positionals : TARGETS) {
    console.log(`\n== ${target}`);
    await fuzz(target, seconds).catch(() => failed.push(target));
  }
  if (failed.length > 0) throw new Failure(`Failed: ${failed.join(", ")}. Keep each finding as a test of its parser.`);
});
