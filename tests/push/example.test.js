// examples/push-notifications, run by the commands in its README.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { appendFile } from "node:fs/promises";
import path from "node:path";
import { test } from "node:test";
import { BINARY } from "../support/bridge.js";
import { launch } from "../support/browser.js";
import { copyExample } from "../support/example.js";
import { Child } from "../support/process.js";
import { until } from "../support/wait.js";
import { startFirefoxService } from "./firefox-service.js";
import { PushService } from "./service.js";

test("the example's note goes to an open tab, and is pushed when there is none", async (t) => {
  const files = ["package.json", "server.js", "tabwire.toml", "public/index.html", "public/notes.js"];
  const { cwd, url } = await copyExample(t, "push-notifications", files);
  await appendFile(path.join(cwd, "tabwire.toml"), "[webhooks]\nallow_private_targets = true\n");
  execFileSync(BINARY, ["assets", "public"], { cwd });
  await new Child(t, BINARY, ["serve", "--config", "tabwire.toml"], { cwd }).printed(/tabwire listening/);
  await new Child(t, process.execPath, ["server.js"], { cwd }).printed(/The app is at/);
  const service = await PushService.start(t, { subject: "mailto:you@example.com" });
  const browser = await launch(t, "firefox", { prefs: (await startFirefoxService(t, service)).prefs });
  const send = async (text) => {
    const request = { method: "POST", headers: { "content-type": "application/json" } };
    return (await fetch(`${url(3000)}/notes`, { ...request, body: JSON.stringify({ to: "buyer", text }) })).text();
  };

  const tab = await browser.open(url(3000));
  await tab.until(async () => (await tabwire.ready) && document.forms[0].onsubmit !== null);
  await tab.evaluate(() => {
    document.forms[0].elements.name.value = "buyer";
    document.forms[0].requestSubmit();
  });
  // This profile has already allowed notifications, so the page subscribes with no click.
  await tab.until(() => document.querySelector("output").value === "Notifications are on for buyer.");
  assert.equal(await send("first"), "Sent to an open tab.\n");
  await tab.until(() => document.querySelector("ul").textContent === "first");
  assert.equal(service.accepted, 0);

  await tab.close();
  await until(async () => (await send("second")) === "Pushed.\n");
  await until(() => service.accepted === 1);
  const later = await browser.open(url(3000));
  const bodies = async () => (await (await navigator.serviceWorker.ready).getNotifications()).map(({ body }) => body);
  await until(async () => (await later.evaluate(bodies)).join() === "second");

  await later.until(() => document.querySelector("output").value === "Notifications are on for buyer.");
  await later.evaluate(() => document.querySelector("#logout").click());
  await later.until(() => !document.forms[0].hidden && document.forms[0].onsubmit !== null);
  assert.deepEqual(await later.evaluate(bodies), []);
});
