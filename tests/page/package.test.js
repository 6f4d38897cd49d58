// The packed tarball, installed in a project of its own, as a user would use it. It packs www/dist as it stands.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdir, readdir, readFile, symlink, writeFile } from "node:fs/promises";
import path from "node:path";
import { after, test } from "node:test";
import { promisify } from "node:util";
import { build, createServer } from "vite";
import { program, ROOT } from "../../scripts/programs.js";
import { launch } from "../support/browser.js";
import { defer, freePort, tempDir } from "../support/scope.js";
import { becomes, startBridgeSite } from "./bridge-site.js";
import { script } from "./site.js";

const run = promisify(execFile);
const project = await tempDir({ after });
const write = (name, text) => writeFile(path.join(project, name), text);

await run("npm", ["pack", "--ignore-scripts", "--pack-destination", project], { cwd: ROOT });
const [tarball] = await readdir(project);
await write("package.json", '{ "private": true, "type": "module" }');

// Node is the only program on this PATH, so an install that needed Rust would fail.
const onlyNode = await tempDir({ after });
await symlink(process.execPath, path.join(onlyNode, "node"));
const env = { ...process.env, PATH: onlyNode };
await run(program("npm"), ["install", "--offline", "--no-audit", `./${tarball}`], { cwd: project, env });
const installed = (await readdir(path.join(project, "node_modules"))).filter((name) => !name.startsWith("."));

await mkdir(path.join(project, "node_modules/@types"));
for (const name of ["react", "react-dom", "pusher-js", "vite", "@types/react", "@types/node"]) {
  await symlink(path.join(ROOT, "node_modules", name), path.join(project, "node_modules", name));
}

await write(
  "vite.config.js",
  `import tabwire from "tabwire/vite";
  export default { plugins: [tabwire({ config: { rules: [{ path: "/alone", mode: "direct" }] } })] };`,
);

test("it depends on nothing", () => assert.deepEqual(installed, ["tabwire"]));

test("its types accept right use and refuse wrong use", async () => {
  await write(
    "released.ts",
    `/// <reference types="tabwire" />
    export const upstreams: number = (await tabwire.status()).upstreams;
    // @ts-expect-error
    tabwire.connect(7);`,
  );
  await write(
    "modules.ts",
    `import { connect, register, type ConnectionState } from "tabwire";
    import { withTabwire } from "tabwire/pusher";
    import { useChannel, useConnectionState } from "tabwire/react";
    import plugin from "tabwire/vite";
    import Pusher from "pusher-js";
    import { defineConfig } from "vite";

    export const ready: boolean = await register({ pusher: true }).ready;
    const connection = connect("/app/key");
    export const state: ConnectionState = useConnectionState(connection);
    useChannel(connection, "news", ({ data }) => data.length).error?.status;
    new (withTabwire(Pusher))("key", { cluster: "" }).subscribe("news");
    defineConfig({ plugins: [plugin({ config: { mode: "auto" } })] });
    // @ts-expect-error
    plugin({ config: { mode: "drect" } });
    // @ts-expect-error
    useChannel(connection, "news", ({ missing }) => missing);`,
  );
  const tsc = path.join(ROOT, "node_modules/.bin/tsc");
  const strict = ["--noEmit", "--strict", "--target", "es2022"];
  const bundler = ["--module", "esnext", "--moduleResolution", "bundler", "--skipLibCheck"];
  for (const args of [
    ["--module", "nodenext", "released.ts"],
    [...bundler, "modules.ts"],
  ]) {
    const { stdout, code } = await run(tsc, [...strict, ...args], { cwd: project }).catch((failure) => failure);
    assert.deepEqual([stdout, code], ["", undefined]);
  }
});

test("on a server it imports, renders, opens nothing and lets the process end", async () => {
  await write(
    "render.js",
    `import { connect, register } from "tabwire";
    import { withTabwire } from "tabwire/pusher";
    import { useChannel, useConnectionState } from "tabwire/react";
    import { createElement } from "react";
    import { renderToString } from "react-dom/server";

    const connection = connect("/app/key");
    function Status() {
      useChannel(connection, "news", () => {});
      return useConnectionState(connection);
    }
    const files = ["sw.js", "tabwire.js", "tombstone.js"].map((name) => import.meta.resolve("tabwire/" + name));
    const sizes = files.map((url) => process.getBuiltinModule("fs").statSync(new URL(url)).size);
    console.log(renderToString(createElement(Status)), await register().ready, withTabwire(Map) === Map, sizes.every(Boolean));`,
  );
  const { stdout } = await run(process.execPath, ["render.js"], { cwd: project, timeout: 30_000 });
  assert.equal(stdout, "connecting false true true\n");
});

test("Vite's development server serves the worker, with its config", async (t) => {
  const port = await freePort();
  const server = await createServer({ root: project, logLevel: "error", server: { host: "127.0.0.1", port } });
  defer(t, () => server.close());
  await server.listen();
  const worker = await (await fetch(`http://127.0.0.1:${port}/sw.js`)).text();
  assert.match(worker, /^self\.tabwireConfig = .*"\/alone".*\n\/\*! Tabwire gateway/);
});

test("Vite's plugin refuses to replace a worker of the site's own", async () => {
  const { default: tabwire } = await import(path.join(project, "node_modules/tabwire/www/src/package/vite.js"));
  const own = {
    name: "own",
    buildStart() {
      this.emitFile({ type: "asset", fileName: "sw.js", source: "// own" });
    },
  };
  for (const [place, options] of [
    ["public", {}],
    ["dist", { build: { emptyOutDir: false } }],
    ["unused", { plugins: [own, tabwire()] }],
  ]) {
    const root = await tempDir({ after });
    await mkdir(path.join(root, place));
    await writeFile(path.join(root, "index.html"), "<!doctype html>");
    await writeFile(path.join(root, place, "sw.js"), "// own");
    const building = build({ root, configFile: false, logLevel: "silent", plugins: [tabwire()], ...options });
    await assert.rejects(building, /sw\.js is in .* already/, place);
    assert.equal(await readFile(path.join(root, place, "sw.js"), "utf8"), "// own");
  }
});

test("built by Vite, React's hooks and pusher-js share one link, and miss nothing", async (t) => {
  const site = await startBridgeSite(t);
  await write("index.html", `<link rel="icon" href="data:,"><div></div><script type="module" src="/app.jsx"></script>`);
  await write(
    "app.jsx",
    `import Pusher from "pusher-js";
    import { StrictMode, useState } from "react";
    import { createRoot } from "react-dom/client";
    import { connect, register } from "tabwire";
    import { withTabwire } from "tabwire/pusher";
    import { useChannel, useConnectionState } from "tabwire/react";

    register({ hold: 30000 });
    const connection = connect("${site.appUrl}");
    const address = { wsHost: "127.0.0.1", wsPort: ${site.wire.port}, wssPort: ${site.wire.port} };
    const options = { ...address, cluster: "", forceTLS: false, enabledTransports: ["ws"] };
    window.heard = [];
    window.news = new (withTabwire(Pusher))("${site.bridge.app.key}", options).subscribe("news");
    news.bind("said", (word) => heard.push(word));

    function Words({ channel }) {
      const [words, setWords] = useState("");
      const { error } = useChannel(connection, channel, ({ event, data }) => {
        setWords((earlier) => earlier + (event === "said" ? data : "+"));
      });
      return <p>{error?.code ?? words}</p>;
    }
    function App() {
      const [both, setBoth] = useState(true);
      window.unmountOne = () => setBoth(false);
      return <>
        <p>{useConnectionState(connection)}</p>
        <Words channel="news" />{both && <Words channel="news" />}<Words channel="private-unsigned" />
      </>;
    }
    createRoot(document.querySelector("div")).render(<StrictMode><App /></StrictMode>);`,
  );
  // StrictMode mounts each component twice, but only in a development build.
  process.env.NODE_ENV = "development";
  const { output } = await build({ root: project, logLevel: "error" });
  for (const { fileName } of output) {
    const type = fileName.endsWith(".html") ? { "content-type": "text/html" } : {};
    site.routes[`/${fileName}`] = script(await readFile(path.join(project, "dist", fileName)), type);
  }
  assert.ok(output.some(({ fileName }) => fileName === "sw.js"));

  const tabs = await (await launch(t)).openMany(2, `${site.url}/index.html`);
  const shown = () => [...document.querySelectorAll("p")].map((line) => line.textContent);
  for (const tab of tabs) {
    await becomes(tab, shown, ["connected", "+", "+", "forbidden"]);
    await tab.until(() => news.subscribed);
  }
  await site.onOneLink(4);
  await tabs[1].evaluate(() => unmountOne());
  await site.outage(async () => {
    await becomes(tabs[0], shown, ["reconnecting", "+", "+", "forbidden"]);
    await site.bridge.publish("news", "said", "a");
  });
  await becomes(tabs[0], shown, ["connected", "++a", "++a", "forbidden"]);
  await becomes(tabs[1], shown, ["connected", "++a", "forbidden"]);
  for (const tab of tabs) await becomes(tab, "heard", ["a"]);
});
