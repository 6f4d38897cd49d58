// Runs the black-box tests: the files under tests/, which drive the real binary and real browsers.
import { readdirSync } from "node:fs";
import path from "node:path";
import { pipeline } from "node:stream/promises";
import { run } from "node:test";
import { spec } from "node:test/reporters";
import { ROOT } from "./programs.js";
import { Failure } from "./run.js";

/** Most tests wait more than they compute, so more files run at once than there are cores. */
const FILES_AT_ONCE = 3;
/** These keep the processor busy, so they come last. The areas before them wait much, which leaves it to the linters. */
const BROWSER_AREAS = ["proxy", "gateway", "compat", "console", "link", "page", "examples", "manual"];
const FILE_TIMEOUT_MS = 20 * 60_000;
const SLOWEST_SHOWN = 10;
/** In characters. The report above the summary has all of it. */
const CAUSE_SHOWN = 400;

/** Every folder of tests/ that holds a `*.test.js` is an area. */
export const BLACK_BOX_AREAS = readdirSync(path.join(ROOT, "tests")).filter((folder) => testFiles(folder).length > 0);

/** @param {string} area */
function testFiles(area) {
  const folder = path.join(ROOT, "tests", area);
  const names = readdirSync(folder, { recursive: true, encoding: "utf8" });
  return names.filter((name) => name.endsWith(".test.js")).map((name) => path.join(folder, name));
}

/**
 * Throws if a test fails, or if one is skipped in CI.
 * @param {string[]} areas
 */
export async function runBlackBox(areas) {
  const files = areas.toSorted((a, b) => BROWSER_AREAS.indexOf(a) - BROWSER_AREAS.indexOf(b)).flatMap(testFiles);
  /** @type {Map<string, number>} */
  const seconds = new Map();
  /** @type {Set<string>} */
  const failed = new Set();
  /** @type {string[]} */
  const skipped = [];

  const events = run({ files, concurrency: FILES_AT_ONCE, timeout: FILE_TIMEOUT_MS });
  events.on("test:complete", ({ name, details }) => {
    if (files.includes(name)) seconds.set(path.relative(ROOT, name), Math.round(details.duration_ms / 1000));
  });
  events.on("test:fail", ({ file = ROOT, name, details }) => {
    const cause = String(details.error.cause).replace(/\s+/g, " ").slice(0, CAUSE_SHOWN);
    failed.add(`${path.relative(ROOT, file)}: ${name}: ${cause}`);
  });
  events.on("test:pass", ({ name, skip }) => skip && skipped.push(`${name} (${skip})`));
  await pipeline(events, new spec(), process.stdout, { end: false });

  const slowest = [...seconds].toSorted(([, a], [, b]) => b - a).slice(0, SLOWEST_SHOWN);
  const times = slowest.map(([file, time]) => `${String(time).padStart(4)} s  ${file}`);
  console.log(list("The slowest files", times));
  if (skipped.length > 0) console.log(list(`${skipped.length} skipped`, skipped));
  if (failed.size > 0) throw new Failure(list("Failed", [...failed]));
  if (skipped.length > 0 && process.env.CI) throw new Failure("In CI, a skipped test is a failure.");
}

/** @type {(title: string, lines: string[]) => string} */
const list = (title, lines) => [`\n${title}:`, ...lines].join("\n  ");
