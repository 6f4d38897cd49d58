// examples/bank, moved to free ports and run by the commands in its README.
import assert from "node:assert/strict";
import { test } from "node:test";
import { program } from "../../scripts/programs.js";
import { BINARY } from "../support/bridge.js";
import { inEachBrowser } from "../support/browser.js";
import { copyExample } from "../support/example.js";
import { Child } from "../support/process.js";

const APPS = ["accounts", "cards", "payments", "loans", "savings", "markets", "messages", "settings"];
const shows = (app) => document.querySelector("output").value.startsWith(`Ann's ${app} at`);

function define(browser) {
  test("natively six apps freeze its API, and behind the proxy eight hold one connection", async (t) => {
    const { cwd, url } = await copyExample(t, "bank", ["package.json", "server.js", "tabwire.toml", "nginx.conf"]);
    await new Child(t, process.execPath, ["server.js"], { cwd }).printed(/The bank is at/);
    await new Child(t, BINARY, ["serve", "--config", "tabwire.toml"], { cwd }).printed(/tabwire listening/);
    // Started by root, nginx would drop to a user who cannot read the folder.
    const user = process.getuid() === 0 ? ["-g", "user root;"] : [];
    const nginx = new Child(t, program("nginx"), ["-p", ".", "-c", "nginx.conf", "-e", "stderr", ...user], { cwd });
    await nginx.ready(async () => (await fetch(`${url(8080)}/accounts/`)).ok);

    async function open(port, apps) {
      for (const app of apps) {
        const tab = await browser.open(`${url(port).replace("127.0.0.1", "www.bank.localhost")}/${app}/`);
        await tab.until(shows, app);
      }
      return browser.tabs.at(-1);
    }
    const isApiFrozen = () => {
      const login = `${location.origin.replace("www.", "api.")}/login`;
      return fetch(login, { credentials: "include", signal: AbortSignal.timeout(2000) }).then(() => false, Boolean);
    };
    assert.ok(await (await open(3000, APPS.slice(0, 6))).evaluate(isApiFrozen));
    await browser.closeTabs();

    const last = await open(8080, APPS);
    await last.until(async () => (await tabwire.status()).streams === 8);
    assert.equal((await last.evaluate(() => tabwire.status())).upstreams, 1);
    assert.equal(await last.evaluate(async () => (await navigator.serviceWorker.getRegistrations()).length), 4);
    assert.doesNotMatch(browser.console.join("\n"), /Content.Security.Policy/i);
  });
}

// Every other name stays unknown. WebKitGTK leaves `*.localhost` to the system's resolver, which need not know it.
inEachBrowser("the bank", define, ["chromium"], {
  args: ["--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND"],
});
inEachBrowser("the bank", define, ["firefox"]);
