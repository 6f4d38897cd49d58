import assert from "node:assert/strict";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { program } from "../../scripts/programs.js";
import { QUIET_FLAGS } from "../support/browser/chromium.js";
import { defer } from "../support/scope.js";
import { until } from "../support/wait.js";

/** Text that would add an element if it were ever taken for markup. */
export const MARKUP = '<img id="injected" src="data:,"><b>bold</b>';

export const LAPTOP = { width: 1280, height: 640 };
export const PHONE = { width: 375, height: 667 };

/** For a suite whose tests mostly wait for the console's next reading. */
export const SIDE_BY_SIDE = { concurrency: 3 };

// Playwright would turn the back/forward cache off.
const ignoreDefaultArgs = ["--disable-back-forward-cache"];
const browser = await chromium.launch({ executablePath: program("chromium"), args: QUIET_FLAGS, ignoreDefaultArgs });
after(() => browser.close());

/**
 * Opens a page in a fresh profile. The test fails if a page throws, breaks its CSP, turns `MARKUP` into elements
 * or asks anything of an origin other than its own and `allowed`.
 */
export async function openPage(t, url, { allowed, ...options } = {}) {
  const origins = [new URL(url).origin, allowed];
  const context = await browser.newContext(options);
  const faults = [];
  context.on("weberror", (error) => faults.push(error.error().stack));
  context.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
  context.on("request", (request) => origins.includes(new URL(request.url()).origin) || faults.push(request.url()));
  const page = await context.newPage();
  defer(t, async () => {
    const injected = await page.locator("#injected").count();
    await context.close();
    assert.deepEqual({ faults, injected }, { faults: [], injected: 0 });
  });
  await page.goto(url);
  return page;
}

/** Signs in by link, as `npm start` offers, and goes to a panel. `url` is where the browser finds the bridge. */
export async function openConsole(t, { url, app }, panel, options) {
  const page = await openPage(t, `${url}/console/#app=${app.id}&token=${app.api_token}`, options);
  await go(page, panel);
  return page;
}

export async function go(page, panel) {
  await page.getByRole("navigation").getByRole("link", { name: panel }).click();
  await page.getByRole("heading", { name: panel, level: 1 }).waitFor();
}

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const press = (scope, name) => button(scope, name).click();
export const control = (scope, label) => scope.getByLabel(label, { exact: true }).filter({ visible: true });

export async function fillIn(scope, values) {
  for (const [label, value] of Object.entries(values)) await control(scope, label).fill(value);
}

/** Collects the page's requests that would change something, as `{method, path, body}`. */
export function watchChanges(page) {
  const changes = [];
  page.on("request", (request) => {
    const { pathname: path } = new URL(request.url());
    if (request.method() !== "GET") changes.push({ method: request.method(), path, body: request.postDataJSON() });
  });
  return changes;
}

/** Waits until the console has drawn a reading that began after this call. */
export async function nextReading(page) {
  for (let reading = 0; reading < 2; reading++) await page.waitForRequest(/\/stats$/);
}

/** Waits until all of an element is on screen, with nothing over its middle. */
export function inView(locator) {
  const isSeen = (element) => {
    const { top, bottom, left, width, height } = element.getBoundingClientRect();
    const topmost = document.elementFromPoint(left + width / 2, top + height / 2);
    return height > 0 && top >= 0 && bottom <= innerHeight && element.contains(topmost);
  };
  return until(() => locator.evaluate(isSeen), `${locator} to be in view`, { interval: 100 });
}

/** Waits until the visible text of `locator` holds a string or matches a pattern. */
export function shows(locator, wanted) {
  const holds = (text) => (typeof wanted === "string" ? text.includes(wanted) : wanted.test(text));
  const found = async () => (await locator.allInnerTexts()).join("\n");
  return until(
    async () => holds(await found()),
    async () => `${wanted} in:\n${await found()}`,
    { interval: 100 },
  );
}
