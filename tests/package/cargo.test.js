// Installs the committed source with Cargo alone, outside the checkout, and runs the demo with that binary.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdir } from "node:fs/promises";
import path from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { ROOT } from "../../scripts/programs.js";
import { launch } from "../support/browser.js";
import { Child } from "../support/process.js";
import { startProxy } from "../support/proxy.js";
import { freePort, tempDir } from "../support/scope.js";

test("`cargo install --git` gives a binary that serves 20 tabs on one connection", async (t) => {
  const cwd = await tempDir(t);
  // Cargo keeps a checkout for each URL it has seen, so this one stays the same from run to run.
  const source = pathToFileURL(ROOT).href;
  const { TABWIRE_DIST: _prebuilt, CARGO_TARGET_DIR: _target, ...env } = process.env;
  const quick = ["--debug", "--config", "profile.dev.debug=false"];
  execFileSync("cargo", ["install", "--git", source, "--locked", "--root", cwd, ...quick, "tabwire"], { cwd, env });

  const binary = path.join(cwd, "bin/tabwire");
  const listen = { TABWIRE_LISTEN: `127.0.0.1:${await freePort()}` };
  const tabwire = (...args) => execFileSync(binary, args, { cwd, env: { ...env, ...listen } });
  tabwire("assets", "public");
  const assets = await readdir(path.join(cwd, "public"));
  assert.ok(assets.includes("sw.js") && assets.includes("tabwire.js"), String(assets));

  tabwire("init", "tabwire.toml");
  const bridge = new Child(t, binary, ["serve", "--config", "tabwire.toml", "--demo"], { cwd, env: listen });
  const [, url] = await bridge.printed(/tabwire listening on (\S+)/);
  const wire = await startProxy(t, url);
  const browser = await launch(t);
  const says = (tab, text) => tab.until((wanted) => document.body.textContent.includes(wanted), text);
  const tabs = await browser.openMany(20, wire.url);
  await says(tabs.at(-1), "60 streams on 1 connection");
  assert.equal(wire.streams, 1);

  tabwire("publish", "--config", "tabwire.toml", "demo", "message", "Installed from git");
  for (const tab of tabs) await says(tab, "Installed from git");
  await says(await browser.open(`${url}/console`), "Sign in to the console");
});
