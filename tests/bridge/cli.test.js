import assert from "node:assert/strict";
import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import path from "node:path";
import test from "node:test";
import { parse } from "smol-toml";
import { APP, BINARY, startBridge } from "../support/bridge.js";
import { Child } from "../support/process.js";
import { tempDir } from "../support/scope.js";
import { listen } from "../support/sse.js";
import { until } from "../support/wait.js";
import { OTHER_APP, tabwire } from "./helpers.js";

test("--help lists the commands and --version gives a version", async () => {
  const help = await tabwire(["--help"]);
  assert.equal(help.code, 0);
  for (const command of ["serve", "init", "check", "publish", "tail", "assets", "webhooks"]) {
    assert.match(help.stdout, new RegExp(`^ +${command} +\\w`, "m"));
  }
  assert.match((await tabwire(["--version"])).stdout, /^tabwire \d+\.\d+\.\d+/);
});

test("bad usage and a missing config exit with 2", async (t) => {
  const cwd = await tempDir(t);
  for (const args of [[], ["nonsense"], ["serve", "--nonsense"], ["publish"], ["check", "--config", "absent.toml"]]) {
    const { code, stdout, stderr } = await tabwire(args, { cwd });
    assert.deepEqual([code, stdout], [2, ""], args.join(" "));
    assert.ok(stderr.includes(args.at(-1) ?? "Usage"), stderr);
  }
});

test("init writes a private, commented config with fresh secrets, and never overwrites one", async (t) => {
  const cwd = await tempDir(t);
  const read = (name) => readFile(path.join(cwd, name), "utf8");
  assert.equal((await tabwire(["init"], { cwd })).code, 0);
  assert.equal((await tabwire(["init", "other.toml"], { cwd })).code, 0);
  const text = await read("tabwire.toml");
  assert.match(text, /^# \w/m);
  assert.equal((await stat(path.join(cwd, "tabwire.toml"))).mode & 0o077, 0);
  const [[app], [other]] = [parse(text).apps, parse(await read("other.toml")).apps];
  for (const name of ["key", "secret", "api_token"]) assert.notEqual(app[name], other[name]);
  assert.ok(app.secret.length >= 22 && app.api_token.length >= 22);

  assert.equal((await tabwire(["check", "--config", "other.toml"], { cwd })).code, 0);
  assert.notEqual((await tabwire(["init"], { cwd })).code, 0);
  assert.equal(await read("tabwire.toml"), text);
  assert.deepEqual((await readdir(cwd)).toSorted(), ["other.toml", "tabwire.toml"]);
});

test("check leaves a running bridge's port and folder alone", async (t) => {
  const bridge = await startBridge(t);
  const { code, stdout, stderr } = await tabwire(["check", "--config", bridge.configFile]);
  assert.equal(code, 0, stderr);
  assert.ok(!(stdout + stderr).includes(APP.secret));
});

test("publish finds the bridge by its config or by a URL and token", async (t) => {
  const bridge = await startBridge(t, { apps: [APP, { ...OTHER_APP, api_token: undefined }] });
  const [first, second] = [await listen(t, bridge, ["a"]), await listen(t, bridge, ["a"], { key: OTHER_APP.key })];
  for (const [stream, args, data] of [
    [first, ["--config", bridge.configFile, "--app", APP.id], '{"n": 1}'],
    [first, ["--url", bridge.url, "--app", APP.id, "--token", APP.api_token], "two\nlines"],
    [second, ["--config", bridge.configFile, "--app", OTHER_APP.id], "signed, for want of a token"],
  ]) {
    const { code, stderr } = await tabwire(["publish", ...args, "a", "e", data]);
    assert.equal(code, 0, stderr);
    assert.equal((await stream.next("e")).data, data);
  }
});

test("a refusal, an absent bridge and a port in use exit with 1 and say why", async (t) => {
  const bridge = await startBridge(t);
  const fails = async (args, pattern, options) => {
    const { code, stderr } = await tabwire(args, options);
    assert.equal(code, 1, stderr);
    assert.match(stderr, pattern);
  };
  const config = ["--config", bridge.configFile];
  const port = new RegExp(bridge.port);
  await fails(["publish", ...config, "a", "pusher:x", "x"], /pusher:/);
  await fails(["publish", "--url", bridge.url, "--app", APP.id, "--token", "wrong", "a", "e", "x"], /token/i);
  await fails(["tail", "--url", bridge.url, "--app", APP.id, "--token", "wrong"], /token/i);
  await fails(["serve", ...config], port, { env: { TABWIRE_DATA_DIR: await tempDir(t) } });
  await bridge.stop();
  await fails(["publish", ...config, "a", "e", "x"], port);
});

test("tail prints one line for each event on the channels asked for", async (t) => {
  const bridge = await startBridge(t);
  const tail = new Child(t, BINARY, ["tail", "--config", bridge.configFile, "--channel", "orders"]);
  const lines = (word) => tail.lines.filter((line) => line.includes(word));
  await until(async () => (await bridge.publish("orders", "probe")) && lines("probe").length > 0);
  await bridge.publish("other", "hidden");
  await bridge.publish("orders.7", "shipped", "first\nsecond\x1b[2J");
  const [line] = await until(() => lines("second").length > 0 && lines("shipped"));
  for (const part of ["orders.7", "first", "second"]) assert.ok(line.includes(part), line);
  assert.ok(!line.includes("\x1b[2J"), "data cannot drive the terminal");
  assert.deepEqual(lines("hidden"), []);
});

test("assets writes the files that the bridge serves", async (t) => {
  const bridge = await startBridge(t);
  const folder = path.join(await tempDir(t), "new/public");
  assert.equal((await tabwire(["assets", folder])).code, 0);
  for (const name of ["sw.js", "tabwire.js"]) {
    const served = await (await fetch(`${bridge.url}/${name}`)).text();
    assert.equal(await readFile(path.join(folder, name), "utf8"), served);
  }
});

test("assets replaces its own files, and writes nothing beside a file of the site's own", async (t) => {
  const folder = await tempDir(t);
  const worker = path.join(folder, "sw.js");
  for (const own of ['addEventListener("push", notify);', "self.tabwireConfig = {};\n/*! Tabwire gateway 0.2.0 */"]) {
    await writeFile(worker, own);
    const { code, stderr } = await tabwire(["assets", folder]);
    assert.equal(code, 1);
    assert.match(stderr, /sw\.js is not Tabwire's.*importScripts/);
    assert.deepEqual([await readdir(folder), await readFile(worker, "utf8")], [["sw.js"], own]);
  }
  for (const ours of ["/*! Tabwire gateway 0.1.0, MIT licence */", "// Removes Tabwire from every browser"]) {
    await writeFile(worker, ours);
    assert.equal((await tabwire(["assets", folder])).code, 0);
    assert.notEqual(await readFile(worker, "utf8"), ours);
  }
});
