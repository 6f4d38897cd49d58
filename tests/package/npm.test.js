// Packs the npm package, installs it in an empty project, and uses it there.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readdir, symlink, writeFile } from "node:fs/promises";
import path from "node:path";
import { after, test } from "node:test";
import { promisify } from "node:util";
import { program, ROOT } from "../../scripts/programs.js";
import { tempDir } from "../support/scope.js";
import { checkSharing } from "./sharing.js";

const run = promisify(execFile);

const scope = { after };
const project = await tempDir(scope);
await run("npm", ["pack", "--pack-destination", project], { cwd: ROOT });
const [tarball] = await readdir(project);
await writeFile(path.join(project, "package.json"), '{ "private": true, "type": "module" }');

// Node is the only program on this PATH, so an install that needed Rust would fail.
const onlyNode = await tempDir(scope);
await symlink(process.execPath, path.join(onlyNode, "node"));
const env = { ...process.env, PATH: onlyNode };
await run(program("npm"), ["install", "--offline", "--no-audit", `./${tarball}`], { cwd: project, env });

test("the package holds the browser files and their types, and depends on nothing", async () => {
  const entries = await readdir(path.join(project, "node_modules"), { recursive: true, withFileTypes: true });
  const files = entries.filter((entry) => entry.isFile() && !entry.name.startsWith(".")).map((entry) => entry.name);
  const expected = ["LICENSE", "README.md", "package.json", "sw.js", "tabwire.d.ts", "tabwire.js", "tombstone.js"];
  const isModule = (name) => /\.(js|d\.ts)$/.test(name) && !expected.includes(name);
  assert.deepEqual(files.filter((name) => !isModule(name)).toSorted(), expected);
});

test("its types accept right use and refuse wrong use", async () => {
  const source = `/// <reference types="tabwire" />
    export const upstreams: number = (await tabwire.status()).upstreams;
    // @ts-expect-error
    tabwire.connect(7);`;
  await writeFile(path.join(project, "app.ts"), source);
  const tsc = path.join(ROOT, "node_modules/.bin/tsc");
  const options = ["--noEmit", "--strict", "--module", "nodenext", "--target", "es2022"];
  const { stdout } = await run(tsc, [...options, "app.ts"], { cwd: project }).catch((failure) => failure);
  assert.equal(stdout, "");
});

test("with its files, 20 tabs on two URLs of a plain server settle on two connections", async (t) => {
  await checkSharing(t, project);
});
