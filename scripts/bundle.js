// `npm run bundle`: builds www/bundles from the modules in www/src. With `--check`, it only compares.
//
// The bundles are committed, so that building the binary needs no Node.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { build } from "esbuild";
import { ROOT } from "./programs.js";
import { Failure, main } from "./run.js";

/** @type {(entryPoints: Record<string, string>, minify: boolean) => Promise<import("esbuild").OutputFile[]>} */
async function bundle(entryPoints, minify) {
  const { outputFiles } = await build({
    absWorkingDir: ROOT,
    entryPoints,
    minify,
    outdir: "www/bundles",
    bundle: true,
    format: "iife",
    target: "es2022",
    banner: { js: "// Generated from www/src by `npm run bundle`." },
    write: false,
  });
  return outputFiles;
}

await main(async () => {
  const outputFiles = [
    ...(await bundle({ page: "www/src/page/main.js" }, false)),
    // The worker shares a limit on its size with the WebAssembly.
    ...(await bundle({ worker: "www/src/worker/boot.js" }, true)),
  ];
  // An unchanged file is left alone, or Cargo would build the binary again.
  const stale = outputFiles.filter(({ path: file, text }) => !existsSync(file) || readFileSync(file, "utf8") !== text);
  for (const { path: file, text } of stale) {
    if (process.argv.includes("--check")) {
      throw new Failure(`${path.relative(ROOT, file)} is out of date. Run \`npm run bundle\`, and commit it.`);
    }
    writeFileSync(file, text);
  }
});
