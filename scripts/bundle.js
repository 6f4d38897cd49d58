// `npm run bundle`: builds www/bundles from the modules in www/src. With `--check`, it only compares.
//
// The bundles are committed, so that building the binary needs no Node.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { build } from "esbuild";
import { ROOT } from "./programs.js";
import { Failure, main } from "./run.js";

/** The scripts that the console's and the demo's pages load. Each is served at this path. */
const PAGES = ["console/main", "demo/main", "demo/plain/app", "demo/plain/meters"];

/** What the proxy serves: classic scripts, and the modules that they import. */
const PROXY_SCRIPTS = {
  "proxy/page": "www/src/proxy/main.js",
  "proxy/with-gateway": "www/src/proxy/with-gateway.js",
  "proxy/prefix": "www/src/proxy/service-worker/prefix.js",
  "proxy/push-only": "www/src/proxy/service-worker/push-only.js",
};
const PROXY_GLOBALS = "www/src/proxy/globals.js";
const PROXY_MODULES = { "proxy/link": "www/src/proxy/link/main.js", "proxy/extras": "www/src/proxy/extras.js" };

/**
 * @param {Record<string, string>} entryPoints
 * @param {boolean} minify
 * @param {import("esbuild").Format} [format]
 * @param {string[]} [inject] Modules whose exports stand for the globals of their names.
 */
async function bundle(entryPoints, minify, format = "iife", inject = []) {
  const { outputFiles } = await build({
    absWorkingDir: ROOT,
    entryPoints,
    minify,
    outdir: "www/bundles",
    bundle: true,
    format,
    inject,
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
    ...(await bundle(Object.fromEntries(PAGES.map((page) => [page, `www/src/${page}.js`])), true, "esm")),
    ...(await bundle(PROXY_SCRIPTS, true, "iife", [PROXY_GLOBALS])),
    ...(await bundle(PROXY_MODULES, true, "esm")),
  ];
  // An unchanged file is left alone, or Cargo would build the binary again.
  const stale = outputFiles.filter(({ path: file, text }) => !existsSync(file) || readFileSync(file, "utf8") !== text);
  for (const { path: file, text } of stale) {
    if (process.argv.includes("--check")) {
      throw new Failure(`${path.relative(ROOT, file)} is out of date. Run \`npm run bundle\`, and commit it.`);
    }
    mkdirSync(path.dirname(file), { recursive: true });
    writeFileSync(file, text);
  }
});
