// The Laravel Echo example, run by the commands in its README: React under StrictMode, in eight tabs.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import path from "node:path";
import { test } from "node:test";
import { BINARY } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { copyExample } from "../support/example.js";
import { Child } from "../support/process.js";
import { startProxy } from "../support/proxy.js";
import { until } from "../support/wait.js";
import { becomes } from "./bridge-site.js";

const FILES = ["package.json", "server.js", "tabwire.toml", "index.html", "src/main.jsx", "src/chat.jsx"];
const NAMES = ["ann", "ann", "bob", "bob", "cy", "cy", "dee", "eve"];

const LINES = () => [...document.querySelectorAll("li")].map((item) => item.textContent);
const HERE = () => document.querySelector("#here").value;
const UPSTREAMS_AND_TABS = async () => {
  const { upstreams, keys } = await tabwire.status();
  return [upstreams, keys.find(({ mode }) => mode === "link").tabs];
};

async function startExample(t) {
  const { cwd, url } = await copyExample(t, "laravel-echo", FILES);
  const edit = async (file, change) =>
    writeFile(path.join(cwd, file), change(await readFile(path.join(cwd, file), "utf8")));
  // The tabs reach the bridge through a proxy that can be cut, and wait for the worker however busy the machine is.
  const wire = await startProxy(t, url(6001));
  await edit("src/main.jsx", (text) => text.replaceAll(new URL(url(6001)).port, wire.port));
  await edit("index.html", (text) => text.replace("data-pusher", `$& data-hold="30000"`));

  execFileSync(BINARY, ["assets", "public"], { cwd });
  // StrictMode mounts each component twice, but only in a development build.
  const env = { ...process.env, NODE_ENV: "development" };
  execFileSync("node_modules/.bin/vite", ["build", "--logLevel", "error"], { cwd, env });
  async function startBridge() {
    const bridge = new Child(t, BINARY, ["serve", "--config", "tabwire.toml"], { cwd });
    await bridge.printed(/tabwire listening/);
    return bridge;
  }
  const bridge = await startBridge();
  await new Child(t, process.execPath, ["server.js"], { cwd }).printed(/The app is at/);
  return { app: url(3000), wire, bridge, startBridge };
}

inEachBrowser(
  "a Laravel Echo app",
  (browser) => {
    test("holds one connection in eight tabs, and loses and repeats nothing over an outage and a restart", async (t) => {
      const { app, wire, bridge, startBridge } = await startExample(t);
      const tabs = [];
      for (const name of NAMES) tabs.push(await browser.open(`${app}/?name=${name}`));
      const said = [];
      async function say(text) {
        const headers = { "content-type": "application/json" };
        const body = JSON.stringify({ name: "server", text });
        assert.equal((await fetch(`${app}/messages`, { method: "POST", headers, body })).status, 200);
        said.push(`server: ${text}`);
      }
      async function allAgree(present) {
        for (const tab of tabs) {
          await becomes(tab, HERE, present);
          await becomes(tab, LINES, said);
        }
        await until(() => wire.streams === 1, "one connection");
        // The gateway may take until its next sweep to notice a tab that has closed.
        await becomes(tabs[0], UPSTREAMS_AND_TABS, [1, tabs.length]);
      }
      await allAgree("ann, bob, cy, dee, eve");

      await tabs[0].evaluate(() => {
        document.querySelector("input").value = "to the others";
        document.forms[0].requestSubmit();
      });
      said.push("ann: to the others");
      await allAgree("ann, bob, cy, dee, eve");

      wire.refusing = true;
      wire.cut();
      await say("in the outage");
      await tabs.pop().close();
      wire.refusing = false;
      await allAgree("ann, bob, cy, dee");

      await say("before the restart");
      wire.refusing = true;
      await bridge.kill();
      await startBridge();
      await say("after the restart");
      wire.refusing = false;
      await say("while they return");
      await allAgree("ann, bob, cy, dee");
    });
  },
  ["chromium"],
);
