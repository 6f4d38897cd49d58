// Installs the committed source with npm from a git URL, which has to build the browser files.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import path from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { program, ROOT } from "../../scripts/programs.js";
import { tempDir } from "../support/scope.js";
import { checkSharing } from "./sharing.js";

async function install(t, PATH) {
  const cwd = await tempDir(t);
  await writeFile(path.join(cwd, "package.json"), '{ "private": true }');
  // `npm run --silent` hands its log level down.
  const args = ["install", "--no-audit", "--loglevel=error", `git+${pathToFileURL(ROOT).href}`];
  await promisify(execFile)(program("npm"), args, { cwd, env: { ...process.env, PATH } });
  return cwd;
}

test("without Rust, `npm install` from git fails and says why", async (t) => {
  const folders = process.env.PATH.split(path.delimiter).filter((folder) => !existsSync(path.join(folder, "cargo")));
  await assert.rejects(install(t, folders.join(path.delimiter)), /Tabwire is built with Rust/);
});

test("with the files that `npm install` from git gives, 20 tabs on two URLs settle on two connections", async (t) => {
  await checkSharing(t, await install(t, process.env.PATH));
});
