// A scope holds one worker. The page script registers ours where there is none, and never fights the app's.
import assert from "node:assert/strict";
import { readFile, symlink, writeFile } from "node:fs/promises";
import path from "node:path";
import { after, test } from "node:test";
import { build } from "vite";
import { VitePWA } from "vite-plugin-pwa";
import { ROOT } from "../../scripts/programs.js";
import { assertComplete, built, watch } from "../gateway/site.js";
import { inEachBrowser } from "../support/browser.js";
import { tempDir } from "../support/scope.js";
import { until, within } from "../support/wait.js";
import { TAG, script, startSite, tag } from "./site.js";

const FOLDER_TAG = `<script src="/_tabwire/tabwire.js?v=1" data-scope="/" data-hold="30000"></script>`;

/** Builds vite-plugin-pwa's stock app, which reloads whenever its worker is updated. Gives its files by URL. */
async function buildPwa() {
  const root = await tempDir({ after });
  await symlink(path.join(ROOT, "node_modules"), path.join(root, "node_modules"));
  await writeFile(path.join(root, "package.json"), `{ "name": "pwa", "type": "module" }`);
  await writeFile(
    path.join(root, "index.html"),
    `<!doctype html><html><head><link rel="icon" href="data:,"></head><body><script type="module" src="/main.js"></script></body></html>`,
  );
  await writeFile(
    path.join(root, "main.js"),
    `import { registerSW } from "virtual:pwa-register";
    sessionStorage.loads = Number(sessionStorage.loads ?? 0) + 1;
    registerSW({ immediate: true, onOfflineReady: () => (window.isInstalled = true) });`,
  );
  const workbox = { inlineWorkboxRuntime: true, mode: "development" };
  const plugins = [VitePWA({ registerType: "autoUpdate", filename: "service-worker.js", workbox })];
  const { output } = await build({ root, plugins, configFile: false, logLevel: "error" });
  const names = [...output.map(({ fileName }) => fileName), "service-worker.js"];
  const read = async (name) => [`/${name}`, await readFile(path.join(root, "dist", name), "utf8")];
  return Object.fromEntries(await Promise.all(names.map(read)));
}

const PWA = await buildPwa();

function servePwa(site, injected, workerPrefix = "") {
  for (const [url, text] of Object.entries(PWA)) site.routes[url] = script(text);
  site.routes["/service-worker.js"] = script(workerPrefix + PWA["/service-worker.js"]);
  site.routes["/index.html"] = (_, response) =>
    response.writeHead(200, { "content-type": "text/html" }).end(PWA["/index.html"].replace("<head>", `$&${injected}`));
}

/** Serves our files from a folder, and gives the list of requests for the worker. */
function serveFromFolder(site) {
  const requests = [];
  site.routes["/_tabwire/tabwire.js"] = script(built("tabwire.js"));
  site.routes["/_tabwire/sw.js"] = (request, response) => {
    requests.push(request);
    script(built("sw.js"), { "service-worker-allowed": "/" })(request, response);
  };
  return requests;
}

/** Makes the worker wait in an event. Once it does, this gives the function that lets it go on. */
function pauseWorker(site, type) {
  site.worker += `\naddEventListener("${type}", (event) => event.waitUntil(fetch("/${type}")));`;
  return new Promise((resolve) => (site.routes[`/${type}`] = (_, response) => resolve(() => response.end())));
}

/** Opens a page that runs the page script, and then blocks until `work` is done. */
function openBusyPage(browser, site, work) {
  const block = `const request = new XMLHttpRequest(); request.open("GET", "/work", false); request.send();`;
  site.routes["/busy"] = site.page(`${TAG}<script>${block}</script>`);
  site.routes["/work"] = (_, response) => work().finally(() => response.end());
  return browser.open(`${site.url}/busy`);
}

const status = (tab) => tab.evaluate(() => tabwire.status());
const controllerOf = (tab) => tab.evaluate(() => new URL(navigator.serviceWorker.controller.scriptURL).pathname);

inEachBrowser("the page script and the site's workers", (browser) => {
  test("it stands aside, with a message, from a stock vite-plugin-pwa app, which loads once", async (t) => {
    const site = await startSite(t);
    // The script waits 10 s for a worker's answer.
    const hurry = `<script>{ const wait = setTimeout; setTimeout = (f, ms, ...a) => wait(f, ms === 10000 ? 1000 : ms, ...a) }</script>`;
    servePwa(site, hurry + TAG);
    const tab = await browser.open(`${site.url}/index.html`);
    assert.equal(await tab.evaluate(() => tabwire.ready), false);
    await tab.until(() => window.isInstalled && navigator.serviceWorker.controller);
    assert.equal(await controllerOf(tab), "/service-worker.js");
    assert.equal(await tab.evaluate(() => sessionStorage.loads), "1");
    await until(() => tab.console.some((line) => /service-worker\.js is not Tabwire's/.test(line)));
    assert.match(await tab.evaluate(async () => (await tabwire.status()).reason), /is not Tabwire's/);
  });

  test("an app's worker that holds the gateway is used, and ours is never fetched", async (t) => {
    const site = await startSite(t);
    const requests = serveFromFolder(site);
    servePwa(site, FOLDER_TAG, built("sw.js"));
    const tab = await browser.open(`${site.url}/index.html`);
    assert.equal(await tab.evaluate(() => tabwire.ready), true);
    await tab.until(() => window.isInstalled);
    assert.equal(await controllerOf(tab), "/service-worker.js");
    assert.deepEqual([await tab.evaluate(() => sessionStorage.loads), requests.length], ["1", 0]);
  });

  for (const moment of ["while ours is on its way", "later"]) {
    test(`a worker that the app registers ${moment} takes the scope as soon as the browser allows, and stays`, async (t) => {
      const site = await startSite(t);
      site.routes["/own.js"] = script(`onmessage = ({ ports }) => ports[0].postMessage("who?");`);
      const serve = site.routes["/sw.js"];
      const asked = new Promise((resolve) => (site.routes["/sw.js"] = (...exchange) => resolve(exchange)));
      let tab = await browser.open(`${site.url}/scripted`);
      const exchange = await asked;
      site.routes["/sw.js"] = serve;
      const registerOwn = () => tab.evaluate(() => void (window.own = navigator.serviceWorker.register("/own.js")));
      if (moment !== "later") await registerOwn();
      serve(...exchange);
      if (moment === "later") await tab.evaluate(() => tabwire.ready).then(registerOwn);
      if (moment === "later" && browser.name === "chromium") {
        // Chromium revives a removed registration that still controls a page, so the app's waits for that page to leave.
        await tab.until(async () => (await own).waiting?.scriptURL.endsWith("/own.js"));
        await until(async () => {
          await tab.close();
          tab = await browser.open(`${site.url}/scripted`);
          return !(await tab.evaluate(() => tabwire.ready));
        });
      } else {
        await tab.until(async () => (await own).active?.scriptURL.endsWith("/own.js"));
        await tab.reload();
      }
      assert.equal(await tab.evaluate(() => tabwire.ready), false);
      const workers = await tab.evaluate(async () => {
        const { installing, waiting, active } = await navigator.serviceWorker.getRegistration();
        return [installing, waiting, new URL(active.scriptURL).pathname];
      });
      assert.deepEqual(workers, [null, null, "/own.js"]);
    });
  }

  test("a page that loads while the worker is being fetched gets the gateway too", async (t) => {
    const site = await startSite(t);
    const serve = site.routes["/sw.js"];
    const asked = new Promise((resolve) => (site.routes["/sw.js"] = (...exchange) => resolve(exchange)));
    const tabs = [await browser.open(`${site.url}/scripted`)];
    const exchange = await asked;
    tabs.push(await browser.open(`${site.url}/scripted`));
    await tabs[1].evaluate(async () => void (await fetch("/ping")));
    site.routes["/sw.js"] = serve;
    serve(...exchange);
    for (const tab of tabs) assert.equal(await tab.evaluate(() => tabwire.ready), true);
  });

  test("a page that is busy until another's worker has been activated gets the gateway too", async (t) => {
    const site = await startSite(t);
    const installing = pauseWorker(site, "install");
    const first = await browser.open(`${site.url}/scripted`);
    const finishInstall = await installing;
    const tab = await openBusyPage(browser, site, async () => {
      finishInstall();
      await first.evaluate(() => tabwire.ready);
    });
    assert.equal(await within(tab.evaluate("tabwire.ready"), "the busy page to be ready"), true);
  });

  test("a page that is busy until another's worker is being activated does not freeze", async (t) => {
    const site = await startSite(t);
    const [installing, activating] = [pauseWorker(site, "install"), pauseWorker(site, "activate")];
    await browser.open(`${site.url}/scripted`);
    const finishInstall = await installing;
    const tab = await openBusyPage(browser, site, async () => {
      finishInstall();
      await activating;
    });
    await tab.until(() => navigator.serviceWorker.controller !== null);
    (await activating)();
    const activated = tab.until(() => navigator.serviceWorker.controller.state === "activated");
    await within(activated, "the busy page to see the activation");
    assert.equal(await tab.evaluate(() => tabwire.ready), true);
  });

  test("data-worker replaces a gateway that has another URL", async (t) => {
    const site = await startSite(t);
    site.routes["/named.js"] = script(`importScripts("/sw.js");`);
    site.routes["/named"] = site.page(tag(`data-worker="/named.js"`));
    await site.openScripted(browser);
    const tab = await browser.open(`${site.url}/named`);
    await tab.until(() => navigator.serviceWorker.controller.scriptURL.endsWith("/named.js"));
    assert.equal(await tab.evaluate(() => tabwire.ready), true);
  });

  test("it shares the streams of a first visit, and of a hard reload", async (t) => {
    const site = await startSite(t, { config: { mode: "live" } });
    const feed = site.feed("/a");
    const start = `<script>addEventListener("DOMContentLoaded", () => (watch("/a"), read("fetched", "/a")))</script>`;
    site.routes["/app"] = site.page(TAG + start);
    const isReading = () => seen["/a"].states.includes("open") && seen.fetched.text;
    const first = await browser.open(`${site.url}/app`);
    await first.until(isReading);
    assert.equal((await status(first)).keys[0].tabs, 2);

    const second = await browser.open(`${site.url}/app`);
    await second.reload({ hard: true });
    await second.until(isReading);
    feed.send();
    await assertComplete([first, second], "/a", feed, 1);
    assert.equal(feed.requests.length, 1);
  });

  test("it says once why there is no worker on plain HTTP, and leaves the page native", async (t) => {
    const site = await startSite(t);
    site.feed("/a");
    const tab = await browser.open(`${site.url.replace("127.0.0.1", "insecure.test")}/scripted`);
    await watch(tab, "/a");
    assert.equal(await tab.evaluate(() => tabwire.reset().then(() => tabwire.ready)), false);
    assert.match(await tab.evaluate(() => String(EventSource)), /native code/);
    assert.match((await status(tab)).reason, /HTTPS/);
    assert.deepEqual(
      tab.console.map((line) => /^Tabwire: .*HTTPS/.test(line)),
      [true],
    );
  });

  // The engines do not differ in what follows.
  if (browser.name !== "chromium") return;

  test("with data-scope, a worker in a folder controls the whole site on a first visit", async (t) => {
    const site = await startSite(t, {});
    const feed = site.feed("/a");
    serveFromFolder(site);
    site.routes["/deep/page"] = site.page(FOLDER_TAG);
    const tab = await browser.open(`${site.url}/deep/page`);
    await watch(tab, "/a");
    feed.send();
    await assertComplete(tab, "/a", feed, 1);
    assert.equal(await controllerOf(tab), "/_tabwire/sw.js");
    assert.equal(await tab.evaluate(async () => (await tabwire.status()).upstreams), 1);
  });

  test("it says why a worker could not be registered", async (t) => {
    const site = await startSite(t);
    site.feed("/a");
    site.routes["/named"] = site.page(`<script src="/tabwire.js" data-worker="missing.js"></script>`);
    const tab = await browser.open(`${site.url}/named`);
    await watch(tab, "/a");
    assert.equal(await tab.evaluate(() => tabwire.ready), false);
    assert.match((await status(tab)).reason, /missing\.js could not be registered/);
  });
});
