// `npm test`: every linter and every test. `npm test -- link compat` runs those areas; `npm run setup` only installs.
import { readdirSync } from "node:fs";
import path from "node:path";
import { binary, provide, writeDist } from "./needs.js";
import { ROOT } from "./programs.js";
import { Failure, main, run } from "./run.js";

/** @typedef {import("./needs.js").Need} Need */
/** @typedef {[name: string, run: () => Promise<unknown>]} Check */

/** Most black-box tests wait more than they compute, so more files run at once than there are cores. */
const FILES_AT_ONCE = 3;
const FILE_TIMEOUT_MS = 10 * 60_000;

/** @type {Need[]} */
const BROWSERS = ["chromium", "firefox", "webkit"];

/** @type {(name: string, line: string) => Check} */
const command = (name, line) => [name, () => run(line.split(" "))];

/** @type {Record<string, { needs: Need[], checks: Check[] }>} */
const SOURCE_AREAS = {
  lint: {
    needs: ["npm", "linters"],
    checks: [
      command("rustfmt", "cargo fmt --all --check"),
      command("rustfmt, fuzz", "cargo fmt --check --manifest-path fuzz/Cargo.toml"),
      command("rustfmt, tools", "cargo fmt --check --manifest-path scripts/wasm-bindgen/Cargo.toml"),
      command("prettier", "npx prettier --check --log-level=warn **/*.{js,ts,css}"),
      command("bundles", "node scripts/bundle.js --check"),
      command("oxlint", "npx oxlint --deny-warnings"),
      ...["worker", "page", "apps"].map((part) =>
        command(`tsc, ${part}`, `npx tsc --project www/tsconfig/${part}.json`),
      ),
      command("clippy", "cargo clippy --locked --workspace --all-targets -- --deny warnings"),
      command("clippy, fuzz", "cargo clippy --locked --manifest-path fuzz/Cargo.toml -- --deny warnings"),
      command(
        "clippy, wasm",
        "cargo clippy --locked -p tabwire-gateway --all-targets --target wasm32-unknown-unknown -- --deny warnings",
      ),
    ],
  },
  rust: {
    needs: ["debug", "redis"],
    checks: [command("cargo test", "cargo test --locked --workspace --no-fail-fast")],
  },
  wasm: {
    needs: ["npm", "wasm-pack", "chromium", "chromedriver"],
    checks: [command("wasm-pack test", "wasm-pack test --headless --chrome gateway-wasm")],
  },
};

/** Every folder of tests/ that holds a `*.test.js` is an area of black-box tests. */
const BLACK_BOX_AREAS = readdirSync(path.join(ROOT, "tests")).filter((folder) => testFiles(folder).length > 0);

/**
 * What those areas need beside the binary and npm's packages.
 * @type {Record<string, Need[]>}
 */
const AREA_NEEDS = {
  bridge: ["chromium", "nginx", "openssl", "ps"],
  cluster: ["openssl", "redis"],
  compat: [...BROWSERS, "nginx"],
  console: [...BROWSERS, "curl", "nginx", "openssl", "redis"],
  examples: ["chromium", "nginx"],
  gateway: [...BROWSERS, "openssl"],
  history: ["openssl", "redis"],
  link: [...BROWSERS, "nginx"],
  manual: ["chromium", "curl"],
  package: ["chromium"],
  page: BROWSERS,
  production: ["chromium", "nginx", "openssl", "redis"],
  proxy: [...BROWSERS, "nginx", "openssl", "python"],
  push: ["chromium", "firefox", "redis"],
  pusher: ["chromium", "nginx", "openssl", "python"],
  relay: ["openssl", "redis"],
  webhooks: ["openssl", "python", "redis"],
};

/** It installs and builds the project again from its package, which takes too long for every run. */
const ON_REQUEST = ["package"];

/** @param {string} area */
function testFiles(area) {
  const names = readdirSync(path.join(ROOT, "tests", area), { recursive: true, encoding: "utf8" });
  return names.filter((name) => name.endsWith(".test.js")).map((name) => path.join("tests", area, name));
}

/** @param {string[]} areas */
async function blackBoxTests(areas) {
  await writeDist(process.env.TABWIRE_BIN ?? binary("debug"));
  const options = [`--test-concurrency=${FILES_AT_ONCE}`, "--test-reporter=spec"];
  if (!areas.some((area) => ON_REQUEST.includes(area))) options.push(`--test-timeout=${FILE_TIMEOUT_MS}`);
  await run([process.execPath, "--test", ...options, ...areas.flatMap(testFiles)]);
}

/** @param {string[]} requested */
function plan(requested) {
  const known = [...Object.keys(SOURCE_AREAS), ...BLACK_BOX_AREAS];
  const unknown = requested.find((area) => !known.includes(area));
  if (unknown) throw new Failure(`There is no area "${unknown}". The areas are: ${known.join(", ")}.`);
  const areas = known.filter((area) => (requested.length > 0 ? requested.includes(area) : !ON_REQUEST.includes(area)));

  const needs = areas.flatMap((area) => SOURCE_AREAS[area]?.needs ?? AREA_NEEDS[area] ?? []);
  const checks = areas.flatMap((area) => SOURCE_AREAS[area]?.checks ?? []);
  const blackBox = areas.filter((area) => BLACK_BOX_AREAS.includes(area));
  if (blackBox.length > 0) {
    needs.push("npm");
    if (!process.env.TABWIRE_BIN) needs.push("debug");
    checks.push([`tests/{${blackBox}}`, () => blackBoxTests(blackBox)]);
  }
  return { needs, checks };
}

/** @param {Check} check */
async function attempt([name, check]) {
  console.log(`\n== ${name}`);
  const start = performance.now();
  let passed = true;
  try {
    await check();
  } catch (error) {
    console.error(error instanceof Failure ? error.message : error);
    passed = false;
  }
  return { name, passed, seconds: Math.round((performance.now() - start) / 1000) };
}

await main(async () => {
  const args = process.argv.slice(2);
  const { needs, checks } = plan(args.filter((arg) => arg !== "--setup-only"));
  const results = [await attempt(["set-up and build", () => provide(needs)])];
  if (results[0].passed && !args.includes("--setup-only")) {
    for (const check of checks) results.push(await attempt(check));
  }
  console.log();
  for (const { name, passed, seconds } of results) {
    console.log(`${passed ? "ok    " : "FAILED"} ${String(seconds).padStart(4)} s  ${name}`);
  }
  if (results.some(({ passed }) => !passed)) process.exitCode = 1;
});
