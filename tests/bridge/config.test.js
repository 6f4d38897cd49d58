import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import path from "node:path";
import test from "node:test";
import { BINARY, startBridge } from "../support/bridge.js";
import { Child } from "../support/process.js";
import { serverSdk } from "../support/pusher.js";
import { freePort, tempDir } from "../support/scope.js";
import { tabwire } from "./helpers.js";

const APP = '[[apps]]\nid = "1"\nkey = "k"\nsecret = "hunter2-secret"\n';

async function configFile(t, text) {
  const file = path.join(await tempDir(t), "tabwire.toml");
  await writeFile(file, text);
  return file;
}

for (const [name, text] of [
  ["only an app's id, key and secret", APP],
  ["a BOM", `\ufeff${APP}`],
  ["CRLF line ends", APP.replaceAll("\n", "\r\n")],
  ["a number for an id", APP.replace('"1"', "1")],
]) {
  test(`a config with ${name} works`, async (t) => {
    const file = await configFile(t, text);
    const options = { cwd: path.dirname(file), env: { TABWIRE_LISTEN: "127.0.0.1:0" } };
    const [, url] = await new Child(t, BINARY, ["serve", "--config", file], options).printed(/listening on (\S+)/);
    const sdk = serverSdk({ url, app: { id: "1", key: "k", secret: "hunter2-secret" } });
    assert.equal((await sdk.trigger("a", "e", "x")).status, 200);
  });
}

for (const [name, text, ...expected] of [
  ["an unknown key", `\n\nlisen = "x"\n${APP}`, /lisen/, /line 3|:3\b/],
  ["an unknown key in an app", `${APP}client_event = true\n`, /client_event\b/, /line 5|:5\b/],
  ["a misspelt secret", APP.replace("secret =", "secert ="), /secert/, /line 4|:4\b/],
  ["an unclosed secret", APP.replace('-secret"', "-secret"), /line 4|:4\b/],
  ["a value of the wrong type", `[history]\nevents = "many"\n${APP}`, /line 2|:2\b/],
  ["an app with no secret", APP.replace(/secret.*/, ""), /secret/],
  ["an empty secret", APP.replace("hunter2-secret", ""), /secret/],
  ["an empty api_token", `${APP}api_token = ""\n`, /api_token/],
  ["two apps with one id", APP + APP.replace('"k"', '"k2"'), /\bid\b/],
  ["two apps with one key", APP + APP.replace('"1"', '"2"'), /\bkey\b/],
  ["an origin with a path", `${APP}allowed_origins = ["https://a.example/app"]\n`, /origin/],
  ["an auth_endpoint that is no URL", `${APP}auth_endpoint = "/auth"\n`, /auth_endpoint|line 5|:5\b/],
  ["a redis_url that is not Redis's", `redis_url = "http://:hunter2@127.0.0.1:1"\n${APP}`, /redis_url/],
  ["a heartbeat of zero", `heartbeat_seconds = 0\n${APP}`, /heartbeat_seconds|line 1|:1\b/],
]) {
  test(`${name} is named, with exit code 2 and no secret shown`, async (t) => {
    const file = await configFile(t, text);
    for (const command of ["check", "serve"]) {
      const options = { cwd: path.dirname(file), env: { TABWIRE_LISTEN: "127.0.0.1:0" } };
      const { code, stderr } = await tabwire([command, "--config", file], options);
      assert.equal(code, 2, `${command}: ${stderr}`);
      for (const pattern of expected) assert.match(stderr, pattern);
      assert.doesNotMatch(stderr, /hunter2/);
    }
  });
}

test("a variable overrides the file, and a flag overrides both", async (t) => {
  const [fromVariable, fromFlag] = [await freePort(), await freePort()];
  const env = { TABWIRE_LISTEN: `127.0.0.1:${fromVariable}` };
  assert.equal((await startBridge(t, {}, { env })).port, fromVariable);
  assert.equal((await startBridge(t, {}, { env, args: ["--listen", `127.0.0.1:${fromFlag}`] })).port, fromFlag);
});

test("a missing file is named as the cause", async (t) => {
  const { code, stderr } = await tabwire(["publish", "orders", "shipped"], { cwd: await tempDir(t) });
  assert.equal(code, 2);
  assert.match(stderr, /no tabwire\.toml here, and no --config/);
});
