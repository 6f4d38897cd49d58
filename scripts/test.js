// `npm test`: every linter and every test. `npm test -- link compat` runs those areas; `npm run setup` only installs.
import { BLACK_BOX_AREAS, runBlackBox } from "./black-box.js";
import { binary, provide, writeDist } from "./needs.js";
import { Failure, main, report, run } from "./run.js";

/** @typedef {import("./needs.js").Need} Need */
/** @typedef {[name: string, run: () => Promise<unknown>]} Check */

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
      ...["worker", "page", "proxy", "apps"].map((part) =>
        command(`tsc, ${part}`, `npx tsc --project www/tsconfig/${part}.json`),
      ),
      command("clippy", "cargo clippy --locked --workspace --all-targets -- --deny warnings"),
      command(
        "clippy, fuzz",
        "cargo clippy --locked --manifest-path fuzz/Cargo.toml --no-default-features -- --deny warnings",
      ),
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

/**
 * What black-box tests need beside the binary.
 * @type {Need[]}
 */
const BLACK_BOX_NEEDS = [
  "npm",
  "python",
  "chromium",
  "firefox",
  "webkit",
  "curl",
  "nginx",
  "openssl",
  "ps",
  "redis",
  "wrk",
];

/** It installs and builds the project again from its package, which takes too long for every run. */
const ON_REQUEST = ["package"];

/** These mostly compile. Beside black-box tests, they run at low priority and take the time in which those wait. */
const IN_BACKGROUND = ["lint", "wasm"];

/** @param {string[]} requested */
function choose(requested) {
  const known = [...Object.keys(SOURCE_AREAS), ...BLACK_BOX_AREAS];
  const unknown = requested.find((area) => !known.includes(area));
  if (unknown) throw new Failure(`There is no area "${unknown}". The areas are: ${known.join(", ")}.`);
  return known.filter((area) => (requested.length > 0 ? requested.includes(area) : !ON_REQUEST.includes(area)));
}

/** @param {string[]} areas */
function plan(areas) {
  const needs = areas.flatMap((area) => SOURCE_AREAS[area]?.needs ?? BLACK_BOX_NEEDS);
  const checks = areas.flatMap((area) => SOURCE_AREAS[area]?.checks ?? []);
  const blackBox = areas.filter((area) => BLACK_BOX_AREAS.includes(area));
  if (blackBox.length > 0) {
    if (!process.env.TABWIRE_BIN) needs.push("debug");
    checks.push([
      `tests/{${blackBox}}`,
      async () => {
        await writeDist(process.env.TABWIRE_BIN ?? binary("debug"));
        await runBlackBox(blackBox);
      },
    ]);
  }
  return { needs, checks };
}

/**
 * @param {string[]} areas
 * @returns {Check}
 */
function inBackground(areas) {
  const line = ["nice", "-n", "19", process.execPath, "scripts/test.js", ...areas];
  return [`${areas.join(" and ")}, in the background`, () => run(line, { held: true })];
}

/** @param {Check} check */
async function attempt([name, check]) {
  console.log(`\n== ${name}`);
  const start = performance.now();
  /** @type {unknown} */
  const error = await check().then(
    () => undefined,
    (cause) => cause,
  );
  return { name, error, seconds: Math.round((performance.now() - start) / 1000) };
}

await main(async () => {
  const args = process.argv.slice(2);
  const areas = choose(args.filter((arg) => arg !== "--setup-only"));
  if (args.includes("--setup-only")) return provide(plan(areas).needs);

  const hasBlackBox = areas.some((area) => BLACK_BOX_AREAS.includes(area));
  const background = areas.filter((area) => hasBlackBox && IN_BACKGROUND.includes(area));
  const { needs, checks } = plan(areas.filter((area) => !background.includes(area)));
  const results = [await attempt(["set-up and build", () => provide(needs)])];
  if (!results[0].error) {
    const beside = background.length > 0 && attempt(inBackground(background));
    for (const check of checks) results.push(await attempt(check));
    if (beside) results.push(await beside);
  }
  console.log();
  for (const { name, error, seconds } of results) {
    console.log(`${error ? "FAILED" : "ok    "} ${String(seconds).padStart(4)} s  ${name}`);
  }
  // The causes come last, where a reader of a long log looks first.
  for (const { error } of results) if (error) report(error);
});
