// Follows docs/quick-start.md: writes its files and runs its commands, with its ports moved to free ones.
import assert from "node:assert/strict";
import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import path from "node:path";
import { after, test } from "node:test";
import { ROOT } from "../../scripts/programs.js";
import { BINARY } from "../support/bridge.js";
import { launch } from "../support/browser.js";
import { Child } from "../support/process.js";
import { defer, freePort, tempDir } from "../support/scope.js";

const PAGE = await readFile(path.join(ROOT, "docs/quick-start.md"), "utf8");
const { devDependencies } = JSON.parse(await readFile(path.join(ROOT, "package.json"), "utf8"));
/** A block whose first line is a comment that names a file is that file. */
const FILE_NAME = /^(?:\/\/|#|<!--) ([\w/]+\.\w+)/;
/** A terminal is ready for the next step once its command has ended, or has printed one of these. */
const READY = /The app is at|tabwire listening on|Subscribed|subscription_succeeded/;

const browser = await launch({ after });

/** Gives the app's address, the terminals in the order of their blocks, and the blocks that are neither. */
async function follow(t, ...headings) {
  const [cwd, bin] = [await tempDir(t), await tempDir(t)];
  const ports = { 3000: await freePort(), 6001: await freePort() };
  const env = { PATH: `${bin}:${process.env.PATH}`, TABWIRE_LISTEN: `127.0.0.1:${ports[6001]}`, no_proxy: "127.0.0.1" };
  await symlink(BINARY, path.join(bin, "tabwire"));
  await symlink(path.join(ROOT, "node_modules"), path.join(cwd, "node_modules"));
  const [terminals, snippets] = [[], []];

  for (const [, language, written] of headings.flatMap(blocksUnder)) {
    const text = written.replace(/\b(3000|6001)\b/g, (port) => ports[port]);
    const file = FILE_NAME.exec(text)?.[1];
    if (file) {
      await mkdir(path.dirname(path.join(cwd, file)), { recursive: true });
      await writeFile(path.join(cwd, file), text);
    } else if (language === "sh") {
      terminals.push(await runInTerminal(t, withoutInstall(text), { cwd, env }));
    } else {
      snippets.push(text);
    }
  }
  defer(t, () => browser.closeTabs());
  return { app: `http://127.0.0.1:${ports[3000]}`, terminals, snippets };
}

function blocksUnder(heading) {
  const section = PAGE.split(/^## /m).find((text) => text.startsWith(`${heading}\n`));
  assert.ok(section, `the page has no section "${heading}"`);
  return [...section.matchAll(/^```(\w+)\n([^]*?)^```$/gm)];
}

/** The project's own copies of the packages stand in for a download. */
function withoutInstall(commands) {
  return commands.replace(/^npm install (.*)$/m, (line, names) => {
    for (const name of names.split(" ")) assert.ok(name in devDependencies, `${name} is not installed for the tests`);
    return "";
  });
}

async function runInTerminal(t, commands, options) {
  const terminal = new Child(t, "sh", ["-ec", commands], options);
  const ready = terminal.printed(READY).catch(async (error) => {
    if (terminal.running || (await terminal.exited).code !== 0) throw error;
  });
  await ready;
  return terminal;
}

async function openTabs(url) {
  const tabs = await browser.openMany(8, url);
  for (const tab of tabs) await tab.until(() => Date.parse(document.querySelector("output").value) > 0);
  return tabs;
}

test("an existing app behind the proxy serves eight tabs", async (t) => {
  const { terminals } = await follow(t, "An app to try it on", "An existing app behind the proxy");
  const [, address] = await terminals.at(-1).printed(/tabwire listening on (\S+)/);
  const tabs = await openTabs(address);
  await tabs.at(-1).until(async () => (await tabwire.status()).carried === 8);
});

test("the gateway in an existing site serves eight tabs from one connection", async (t) => {
  const { app, snippets } = await follow(t, "An app to try it on", "The gateway in an existing site");
  const tabs = await openTabs(app);
  const [expression, result] = snippets[0].trim().split("; // ");
  await tabs.at(-1).until(`${expression} === ${result}`);
});

test("after moving from Pusher, its SDK reaches pusher-js and curl", async (t) => {
  const { terminals } = await follow(t, "Moving from Pusher");
  const [, subscriber, curl] = terminals;
  await subscriber.printed(/Order 7 has shipped/);
  await curl.printed(/event: ?order-shipped/);
});
