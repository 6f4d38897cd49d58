// What a command may need before it can run. Each step does nothing if its result is there already.
import { existsSync, readFileSync, rmSync } from "node:fs";
import path from "node:path";
import { ENGINES, findProgram, PYTHON, ROOT, TARGET, TOOLS } from "./programs.js";
import { ask, Failure, run } from "./run.js";
import { installPrograms, SYSTEM_PROGRAMS } from "./system.js";

const WASM_TARGET = "wasm32-unknown-unknown";
const WASM_PACK = "0.15.1";
const PYTHON_PACKAGES = ["gradio==6.34.0", "pusher==3.3.4"];

/** @typedef {"npm" | "python" | "linters" | "wasm-pack" | "debug" | "release"} Step */
/** @typedef {Step | "chromium" | "chromedriver" | "firefox" | "webkit" | "nginx" | "redis" | "openssl"} Need */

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
function cargo(args) {
  if (!findProgram("cargo")) throw new Failure("Rust is not installed, or cargo is not on PATH: see https://rustup.rs");
  return run(["cargo", ...args]);
}

async function npmPackages() {
  if (ask(["npm", "ls", "--include=dev"]) === undefined) await run(["npm", "install", "--include=dev"], { held: true });
}

async function pythonPackages() {
  const installed = ask([PYTHON, "-m", "pip", "freeze"])?.split("\n");
  if (PYTHON_PACKAGES.every((pinned) => installed?.includes(pinned))) return;
  if (!installed) await run(["python3", "-m", "venv", "--clear", path.join(TOOLS, "python")], { held: true });
  await run([PYTHON, "-m", "pip", "install", "--quiet", "--no-compile", ...PYTHON_PACKAGES], { held: true });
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
  if (!ask(["wasm-pack", "--version"])) await cargo([...install, `wasm-pack@${WASM_PACK}`]);
  rmSync(scratch, { recursive: true, force: true });
}
