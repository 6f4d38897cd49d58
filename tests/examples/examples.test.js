// Each example is copied, moved to free ports, and run by the commands in its README.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, afterEach, test } from "node:test";
import { program } from "../../scripts/programs.js";
import { BINARY } from "../support/bridge.js";
import { launch } from "../support/browser.js";
import { copyExample } from "../support/example.js";
import { Child } from "../support/process.js";

const browser = await launch({ after });
afterEach(() => browser.closeTabs());

test("an unchanged app behind nginx serves eight tabs from one stream", async (t) => {
  const files = ["nginx.conf", "app/package.json", "app/server.js", "app/index.html"];
  const { cwd, url } = await copyExample(t, "spa-behind-nginx", files);
  execFileSync(BINARY, ["assets", "tabwire"], { cwd });
  await new Child(t, process.execPath, ["app/server.js"], { cwd }).printed(/The app is at/);
  // Started by root, nginx would drop to a user who cannot read the folder.
  const user = process.getuid() === 0 ? ["-g", "user root;"] : [];
  const nginx = new Child(t, program("nginx"), ["-p", ".", "-c", "nginx.conf", "-e", "stderr", ...user], { cwd });
  await nginx.ready(async () => (await fetch(`${url(8080)}/sw.js`)).ok);

  for (const tab of await browser.openMany(8, url(8080))) {
    await tab.until(
      () => document.querySelector("#price").value > 0 && document.querySelector("#streams").value === "1",
    );
  }
  assert.equal(await (await fetch(`${url(3000)}/api/streams`)).json(), 1);
});

test("a private channel reaches its owner's tabs and nobody else", async (t) => {
  const files = ["package.json", "server.js", "tabwire.toml", "public/index.html", "public/inbox.js"];
  const { cwd, url } = await copyExample(t, "express-private-channel", files);
  execFileSync(BINARY, ["assets", "public"], { cwd });
  await new Child(t, BINARY, ["serve", "--config", "tabwire.toml"], { cwd }).printed(/tabwire listening/);
  await new Child(t, process.execPath, ["server.js"], { cwd }).printed(/The app is at/);
  const submit = (tab, index, values) =>
    tab.evaluate(
      (form, fields) => {
        for (const [name, value] of Object.entries(fields)) document.forms[form].elements[name].value = value;
        document.forms[form].requestSubmit();
      },
      index,
      values,
    );
  const says = (tab, selector, text) =>
    tab.until((...args) => document.querySelector(args[0])?.textContent === args[1], selector, text);

  const first = await browser.open(url(3000));
  await first.until(() => document.forms[0].onsubmit !== null);
  await submit(first, 0, { name: "buyer" });
  await says(first, "output", "Listening as buyer.");
  const second = await browser.open(url(3000));
  await says(second, "output", "Listening as buyer.");
  await submit(second, 1, { to: "seller", text: "not for the buyer" });
  await submit(second, 1, { to: "buyer", text: "hello" });
  for (const tab of [first, second]) await says(tab, "ul", "buyer: hello");

  const stranger = await fetch(`${url(6001)}/app/example-key/sse?channel=private-inbox-buyer`);
  assert.equal(stranger.status, 403);

  await submit(second, 0, { name: "seller" });
  await says(second, "output", "Listening as seller.");
  await says(first, "output", "Refused.");
});
