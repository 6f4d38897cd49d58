// The address that `tabwire proxy` prints for its console, and what its token opens.
import assert from "node:assert/strict";
import test from "node:test";
import { tabwire } from "../bridge/helpers.js";
import { startTabwireProxy } from "../support/bridge.js";
import { until } from "../support/wait.js";
import { admin, ADMIN_TOKEN, startApp } from "./helpers.js";

async function consoleOf(proxy) {
  const [, address] = await until(() => /Console +(\S+)/.exec(proxy.logs));
  const { origin, hash } = new URL(address);
  return { address, url: `${origin}/_tabwire`, token: new URLSearchParams(hash.slice(1)).get("token") };
}

test("the printed token reads the proxy's status and works its switch, on a loopback port of its own and nowhere else", async (t) => {
  const app = await startApp(t);
  const proxy = await startTabwireProxy(t, app.url);
  const own = await consoleOf(proxy);
  assert.match(own.address, /^http:\/\/127\.0\.0\.1:\d+\/_tabwire\/console\/#token=\w{32}$/);
  assert.match(await (await fetch(own.address)).text(), /<title>/);
  await (await fetch(proxy.url)).text();

  const { status, body } = await admin(own, "GET", "proxy", undefined, own.token);
  assert.deepEqual([status, body.targets, body.requests], [200, [`${app.url}/`], 1]);
  assert.equal((await admin(own, "GET", "proxy", undefined, "wrong")).status, 401);
  for (const enabled of [false, true]) {
    await admin(own, "PUT", "fleet", { enabled }, own.token);
    const report = await fetch(`${proxy.url}/_tabwire/fleet`, { method: "POST", body: "{}" });
    assert.deepEqual(await report.json(), { enabled });
  }
  assert.equal((await admin({ url: `${proxy.url}/_tabwire` }, "GET", "proxy", undefined, own.token)).status, 403);
  assert.equal((await fetch(new URL("/page", own.url))).status, 404);
  assert.equal(app.requests.length, 1, "that port forwards nothing");
});

test("an admin_token is not printed, and works on both ports", async (t) => {
  const app = await startApp(t);
  const proxy = await startTabwireProxy(t, app.url, { env: { TABWIRE_ADMIN_TOKEN: ADMIN_TOKEN } });
  const own = await consoleOf(proxy);
  assert.equal(own.token, null);
  assert.ok(!proxy.logs.includes(ADMIN_TOKEN));
  for (const url of [own.url, `${proxy.url}/_tabwire`])
    assert.equal((await admin({ url }, "GET", "proxy")).status, 200);
});

test("a port that is taken names --listen", async (t) => {
  const taken = new URL((await startApp(t)).url).host;
  const { code, stderr } = await tabwire(["proxy", "--listen", taken, (await startApp(t)).url]);
  assert.equal(code, 1);
  assert.match(stderr, /in use.*Choose another with --listen/);
});
