// Neither systemd nor a container engine is needed here. The files' own commands and variables are run directly.
import assert from "node:assert/strict";
import { appendFile, readFile, rm, symlink, writeFile } from "node:fs/promises";
import path from "node:path";
import test from "node:test";
import { program, ROOT } from "../../scripts/programs.js";
import { run, tabwire } from "../bridge/helpers.js";
import { BINARY, startBridge } from "../support/bridge.js";
import { Child } from "../support/process.js";
import { startRedis } from "../support/redis.js";
import { tempDir } from "../support/scope.js";
import { until } from "../support/wait.js";
import { OUTLIVED } from "./helpers.js";

const read = (file) => readFile(path.join(ROOT, file), "utf8");
const ANY_PORT = { TABWIRE_LISTEN: "127.0.0.1:0" };

test("the systemd unit's commands start a node and reload it, and a bad file fails the reload", async (t) => {
  const [unit, folder] = [await read("deploy/tabwire.service"), await tempDir(t)];
  assert.doesNotMatch(unit, /%/, "systemd 249 lacks some specifiers");
  const local = unit.replaceAll("/usr/local/bin/tabwire", BINARY).replace(/\/(etc|var\/lib)\/tabwire/g, folder);
  const values = (key) => [...local.matchAll(new RegExp(`^${key}=(.*)`, "gm"))].map(([, value]) => value);
  const env = { ...Object.fromEntries(values("Environment").map((pair) => pair.split("="))), ...ANY_PORT };
  const configFile = path.join(folder, "tabwire.toml");
  await tabwire(["init", configFile]);

  const [command, ...words] = values("ExecStart")[0].split(" ");
  const node = new Child(t, command, words, { env });
  await node.printed(/listening on/);
  const reload = () => run("sh", ["-ec", values("ExecReload").join("\n")], { env: { ...env, MAINPID: node.pid } });
  assert.equal((await reload()).code, 0);
  await node.printed(/reloaded/);

  await appendFile(configFile, "typo = 1\n");
  const { code, stderr } = await reload();
  assert.equal(code, Number(values("RestartPreventExitStatus")[0]));
  assert.match(stderr, /unknown field `typo`/);
  assert.equal((await node.stop()).code, 0);
});

/** Prints what a service tells systemd. */
const SUPERVISOR = `
import socket, sys
notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
notices.bind(sys.argv[1])
print("bound", flush=True)
while True:
    print(*notices.recv(4096).decode().split(), flush=True)
`;

test("a node tells systemd that it is ready, and after an upgrade runs the new file under a new id", async (t) => {
  const folder = await tempDir(t);
  const [notices, binary] = [path.join(folder, "notify"), path.join(folder, "tabwire")];
  const systemd = new Child(t, program("python3"), ["-c", SUPERVISOR, notices]);
  await systemd.printed(/bound/);
  await symlink(BINARY, binary);
  const node = await startBridge(t, {}, { binary, prefix: OUTLIVED, env: { NOTIFY_SOCKET: notices } });
  const announced = () => systemd.lines.flatMap((line) => /^MAINPID=(\d+) READY=1$/.exec(line)?.[1] ?? []).map(Number);
  const first = await until(() => announced()[0]);

  await rm(binary);
  await writeFile(binary, `#!/bin/sh\necho the new file\nexec "${BINARY}" "$@"\n`, { mode: 0o755 });
  process.kill(first, "SIGUSR2");
  const second = await until(() => announced()[1]);
  assert.notEqual(second, first);
  await until(() => node.logs.includes(`pid=${second}`) && node.logs.includes("stopped"));
  assert.match(node.logs, /the new file/);
  assert.doesNotMatch(node.logs, /ignored/);
  await node.publish("a", "e");
});

test("the units and the compose file fit the defaults of listen and drain_seconds", async (t) => {
  const file = path.join(await tempDir(t), "tabwire.toml");
  await tabwire(["init", file]);
  const defaults = await readFile(file, "utf8");
  assert.equal(/^ListenStream=(.*)/m.exec(await read("deploy/tabwire.socket"))[1], /listen = "(.*)"/.exec(defaults)[1]);
  const drain = Number(/drain_seconds = (\d+)/.exec(defaults)[1]);
  assert.ok(/^TimeoutStopSec=(\d+)$/m.exec(await read("deploy/tabwire.service"))[1] > drain + 3);
  assert.ok(/stop_grace_period: (\d+)s/.exec(await read("deploy/compose.yaml"))[1] > drain + 3);
});

test("the compose file's variables and Redis make a node that is ready, with no warning", async (t) => {
  const compose = await read("deploy/compose.yaml");
  const flags = /redis-server (.*)/.exec(compose)[1].matchAll(/--(\S+) (\S+)/g);
  const redis = await startRedis(t, Object.fromEntries([...flags].map(([, name, value]) => [name, value])));
  const given = [...compose.matchAll(/^ +(TABWIRE_\w+): /gm)].map(([, name]) => [name, `${name}-0123456789`]);
  const variables = { ...Object.fromEntries(given), TABWIRE_REDIS_URL: redis.url, ...ANY_PORT };
  const assignments = Object.entries(variables).map((pair) => pair.join("="));

  const node = new Child(t, "env", ["-i", ...assignments, BINARY, "serve"], { cwd: await tempDir(t) });
  const [, url] = await node.printed(/listening on (\S+)/);
  await until(async () => (await fetch(`${url}/readyz`)).ok);
  assert.doesNotMatch(node.lines.join("\n"), /WARN|ERROR/);
});

test("a misspelt variable is an error, and a short secret draws a warning", async (t) => {
  const cwd = await tempDir(t);
  const env = { TABWIRE_APP_ID: "1", TABWIRE_APP_KEY: "key", TABWIRE_APP_SECRET: "s" };
  const short = await tabwire(["check"], { cwd, env });
  assert.equal(short.code, 0);
  assert.match(short.stderr, /warning: the secret of app 1 can be guessed/);

  const misspelt = await tabwire(["serve"], { cwd, env: { ...env, TABWIRE_REDIS_URI: "redis://127.0.0.1:1" } });
  assert.equal(misspelt.code, 2);
  assert.match(misspelt.stderr, /TABWIRE_REDIS_URI.*nearest is TABWIRE_REDIS_URL/);
});
