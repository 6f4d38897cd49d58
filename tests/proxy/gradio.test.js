// Unmodified Gradio, which holds a stream for each tab that waits for an answer.
import assert from "node:assert/strict";
import { test } from "node:test";
import { launch } from "../support/browser.js";
import { startProxy } from "../support/proxy.js";
import { startGradio } from "./apps.js";
import { runProxy } from "./setup.js";

async function submit(tab, word) {
  await tab.activate();
  await tab.until(() => document.querySelector("#in textarea") !== null);
  await tab.evaluate((text) => {
    const input = Object.assign(document.querySelector("#in textarea"), { value: text });
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }, word);
  await tab.evaluate(() => document.querySelector("button.primary").click());
}

async function shows(tab, text) {
  await tab.activate();
  await tab.until((value) => document.querySelector("#out textarea").value === value, text);
}

test("Gradio: eight tabs each read their own answer, on one connection", async (t) => {
  const browser = await launch(t);
  const network = await startProxy(t, (await runProxy(t, await startGradio(t))).url);
  const tabs = [];
  for (let number = 0; number < 8; number++) {
    tabs.push(await browser.open(network.url));
    if (number === 7) assert.equal(network.streams, 1);
    await submit(tabs[number], number < 7 ? `tab ${number}` : "finish");
    if (number < 7) await shows(tabs[number], `tab ${number} began`);
  }
  for (const [number, tab] of tabs.slice(0, 7).entries()) await shows(tab, `tab ${number} ended`);
});
