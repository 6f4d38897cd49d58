// Real, headless browsers. No debugger is attached to a worker, so workers live and die as they do for users.
//
//     const browser = await launch(t, "firefox");
//     const tab = await browser.open(`${site.url}/page.html`);
//     await tab.evaluate((url) => void (window.source = new EventSource(url)), "/events");
//     await tab.until(() => source.readyState === EventSource.OPEN);
import { writeFile } from "node:fs/promises";
import { after, afterEach, describe } from "node:test";
import { ENGINES } from "../../scripts/programs.js";
import { startChromium } from "./browser/chromium.js";
import { startFirefox } from "./browser/firefox.js";
import { startWebKit } from "./browser/webkit.js";
import { tempDir } from "./scope.js";
import { until } from "./wait.js";

const DRIVERS = { chromium: startChromium, firefox: startFirefox, webkit: startWebKit };

/** The browsers that a test should loop over. `TABWIRE_BROWSERS=firefox` narrows a run by hand. */
export const BROWSERS = process.env.TABWIRE_BROWSERS?.split(",") ?? ENGINES;

/**
 * Runs a browser until the scope `t` ends. Options: `args`, Firefox's `prefs`, a `profile` folder to use again, and
 * `acceptAnyCertificate`. Every `*.test` host is loopback, for pages that must not be a secure context.
 *
 * A launch costs seconds and a tab much less. Each port is its own origin, with its own worker and storage, so tests
 * can share a browser if each has its own server. Cookies ignore the port.
 */
export async function launch(t, name = "chromium", options = {}) {
  return new Browser(name, await DRIVERS[name](t, options.profile ?? (await tempDir(t)), options));
}

/** Defines the same tests for each of the engines in `names`. They share one browser, whose tabs close after each test. */
export function inEachBrowser(title, define, names = BROWSERS, options = {}) {
  for (const name of names.filter((one) => BROWSERS.includes(one))) {
    describe(`${title}, in ${name}`, async () => {
      const browser = await launch({ after }, name, options);
      afterEach(() => browser.closeTabs());
      define(browser);
    });
  }
}

class Browser {
  #driver;
  #tabs = new Set();

  constructor(name, driver) {
    this.name = name;
    this.pid = driver.child.pid;
    this.#driver = driver;
  }

  get tabs() {
    return [...this.#tabs];
  }

  /** Every console line so far, from pages and from workers. */
  get console() {
    return this.#driver.consoleLines();
  }

  /** Opens a tab, which hides the others except in WebKit. With `wait: false`, its page may never load. */
  async open(url, { wait = true } = {}) {
    const log = [];
    const tab = new Tab(await this.#driver.newPage(log), log, () => this.#tabs.delete(tab));
    this.#tabs.add(tab);
    await tab.navigate(url, { wait });
    return tab;
  }

  /** Opens `count` tabs, one after another. */
  async openMany(count, url) {
    const tabs = [];
    while (tabs.length < count) tabs.push(await this.open(url));
    return tabs;
  }

  async closeTabs() {
    for (const tab of this.tabs) await tab.close();
  }

  /** Stops every service worker by force. Chromium only. */
  stopWorkers() {
    return this.#driver.stopWorkers();
  }

  /** Quits as a user would, leaving the profile fit for another launch. */
  quit() {
    return this.#driver.quit();
  }

  /** A raw DevTools or BiDi command, for the browser or a DevTools session. */
  send(method, params, sessionId) {
    return this.#driver.send(method, params, sessionId);
  }
}

class Tab {
  #page;
  #forget;

  constructor(page, log, forget) {
    this.#page = page;
    this.#forget = forget;
    /** This tab's console lines and uncaught errors, across navigations. */
    this.console = log;
  }

  /** Runs a function (or an expression) in the page and awaits it. Arguments and the result travel as JSON. */
  async evaluate(code, ...args) {
    const call = typeof code === "function" ? `(${code})(...${JSON.stringify(args)})` : code;
    try {
      return JSON.parse(await this.#page.evaluate(`(async () => JSON.stringify({ value: await (${call}) }))()`)).value;
    } catch (error) {
      throw new Error(`${error.message}\nwhile evaluating ${call.slice(0, 300)}`, { cause: error });
    }
  }

  /** Evaluates until the result is truthy, and gives it. */
  until(code, ...args) {
    const what = () => `${code} with ${JSON.stringify(args)}; the tab's console: ${JSON.stringify(this.console)}`;
    return until(() => this.evaluate(code, ...args), what, { interval: 100 });
  }

  async navigate(url, { wait = true } = {}) {
    if (wait) return this.#load(() => this.#page.navigate(url));
    // A stalled navigation ends only with its tab.
    this.#page.navigate(url).catch(() => {});
  }

  /** A hard reload bypasses the service worker, as Shift+Reload does. */
  reload({ hard = false } = {}) {
    return this.#load(() => this.#page.reload(hard));
  }

  /** Starts to go back through the history. The page may be gone before it has answered. */
  async back(steps = 1) {
    await this.evaluate((delta) => history.go(delta), -steps).catch(() => {});
  }

  /** Brings the tab to the front, which hides the others. */
  activate() {
    return this.#page.activate();
  }

  async screenshot(file) {
    await this.activate();
    await writeFile(file, (await this.#page.screenshot()).data, "base64");
  }

  async close() {
    if (this.#forget()) await this.#page.close();
  }

  /** A raw DevTools or BiDi command for this tab. */
  send(method, params) {
    return this.#page.send(method, params);
  }

  async #load(start) {
    const mark = Math.random();
    await this.evaluate((value) => void (document.leaving = value), mark);
    await start();
    const loaded = (value) => document.leaving !== value && document.readyState === "complete";
    await until(() => this.evaluate(loaded, mark), "the page to load", { timeout: 60_000, interval: 50 });
  }
}
