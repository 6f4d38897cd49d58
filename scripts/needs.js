// What a command may need before it can run. Each step does nothing if its result is there already.
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import path from "node:path";
import { ENGINES, findProgram, program, PYTHON, ROOT, TARGET, TOOLS } from "./programs.js";
import { ask, Failure, run } from "./run.js";
import { installPrograms, SYSTEM_PROGRAMS } from "./system.js";

const WASM_TARGET = "wasm32-unknown-unknown";
const WASM_PACK = "0.15.1";
const PYTHON_PACKAGES = ["gradio==6.34.0", "pusher==3.3.4"];

/** @typedef {"npm" | "python" | "linters" | "wasm-pack" | "debug" | "release"} Step */
/** @typedef {"curl" | "haproxy" | "nginx" | "openssl" | "ps" | "redis" | "wrk"} Tool */
/** @typedef {Step | "chromium" | "chromedriver" | "firefox" | "webkit" | Tool} Need */

/**
 * Provides the needs. Downloads wait on the network and builds on the processor, so they run side by side.
 * @param {Iterable<Need>} list
 */
export async function provide(list) {
  const needs = new Set(list);
  if (!ENGINES.includes("webkit")) needs.delete("webkit");
  /** @type {Record<string, Need>} */
  const partOf = { "redis-server": "redis", "redis-cli": "redis", python3: "python", Xvfb: "webkit" };
  const programs = SYSTEM_PROGRAMS.filter((name) => needs.has(partOf[name] ?? name));

  async function downloads() {
    if (needs.has("npm")) await npmPackages();
    await installPrograms(programs);
    if (needs.has("python")) await pythonPackages();
    if (needs.has("chromedriver")) await writeCapabilities();
  }
  async function builds() {
    if (needs.has("linters")) await rustLinters();
    // The same selection as `cargo test --workspace`, so that nothing is compiled twice.
    if (needs.has("debug")) await cargo(["build", "--locked", "--workspace", "--all-targets"]);
    if (needs.has("release")) await cargo(["build", "--locked", "--release", "--package", "tabwire"]);
    if (needs.has("wasm-pack")) await wasmPack();
  }
  for (const outcome of await Promise.allSettled([downloads(), builds()])) {
    if (outcome.status === "rejected") throw outcome.reason;
  }
}

/** @param {"debug" | "release"} profile */
export function binary(profile) {
  return path.join(TARGET, profile, "tabwire");
}

/**
 * Writes www/dist from the files that a binary embeds.
 * @param {string} tabwire
 */
export function writeDist(tabwire) {
  return run([tabwire, "assets", "www/dist"], { quiet: true });
}

/** @param {string[]} args */
export function cargo(args) {
  if (!findProgram("cargo")) {
    throw new Failure("Tabwire is built with Rust, and cargo is not on PATH. Install Rust from https://rustup.rs");
  }
  return run(["cargo", ...args]);
}

async function npmPackages() {
  if (ask(["npm", "ls", "--include=dev"]) !== undefined) return;
  // No package needs its install script, and our own `prepare` would wait for the build that is under way.
  await run(["npm", "install", "--include=dev", "--ignore-scripts"], { held: true });
}

async function pythonPackages() {
  const installed = ask([PYTHON, "-m", "pip", "freeze"])?.split("\n");
  if (PYTHON_PACKAGES.every((pinned) => installed?.includes(pinned))) return;
  if (!installed) await run(["python3", "-m", "venv", "--clear", path.join(TOOLS, "python")], { held: true });
  await run([PYTHON, "-m", "pip", "install", "--quiet", "--no-compile", ...PYTHON_PACKAGES], { held: true });
}

/** Tells wasm-pack's test runner which browser to start, and how. */
async function writeCapabilities() {
  // It imports npm's packages, which may have only just been installed.
  const { QUIET_FLAGS } = await import("../tests/support/browser/chromium.js");
  const capabilities = { "goog:chromeOptions": { binary: program("chromium"), args: QUIET_FLAGS } };
  writeFileSync(path.join(ROOT, "gateway-wasm/webdriver.json"), JSON.stringify(capabilities));
}

async function wasmTarget() {
  const libraries = ask(["rustc", "--print", "target-libdir", "--target", WASM_TARGET]);
  if (!libraries || !existsSync(libraries)) await run(["rustup", "target", "add", WASM_TARGET]);
}

async function rustLinters() {
  await wasmTarget();
  if (!ask(["cargo", "fmt", "--version"])) await run(["rustup", "component", "add", "rustfmt"]);
  if (!ask(["cargo", "clippy", "--version"])) await run(["rustup", "component", "add", "clippy"]);
}

/** Builds wasm-pack, and the wasm-bindgen that the lock file names. They run for seconds, so they are not optimised. */
async function wasmPack() {
  await wasmTarget();
  const lock = readFileSync(path.join(ROOT, "Cargo.lock"), "utf8");
  const version = /name = "wasm-bindgen"\s+version = "(.+)"/.exec(lock)?.[1];
  const scratch = path.join(TOOLS, "build");
  const unoptimised = ["--debug", "--config", "profile.dev.debug=false"];
  const install = ["install", "--locked", ...unoptimised, "--root", TOOLS, "--target-dir", scratch];
  if (ask(["wasm-bindgen", "--version"])?.split(" ")[1] !== version) {
    await cargo([...install, "--force", "--path", "scripts/wasm-bindgen"]);
  }
  // With an empty stamp beside it, wasm-pack does not look online for a newer version of itself.
  mkdirSync(path.join(TOOLS, "bin"), { recursive: true });
  writeFileSync(path.join(TOOLS, "bin/wasm-pack.stamp"), "");
  if (!ask(["wasm-pack", "--version"])) await cargo([...install, `wasm-pack@${WASM_PACK}`]);
  rmSync(scratch, { recursive: true, force: true });
}
