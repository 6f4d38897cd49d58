// Publishing from the demo's page, with no token.
import assert from "node:assert/strict";
import test from "node:test";
import { range, refused } from "../bridge/helpers.js";
import { startBridge } from "../support/bridge.js";
import { until } from "../support/wait.js";
import { button, control, inView, LAPTOP, MARKUP, openPage, PHONE, shows } from "./setup.js";

test("a newcomer publishes by typing, on the first screen of a laptop and of a phone", async (t) => {
  const bridge = await startBridge(t, {}, { args: ["--demo"] });
  const pages = [];
  for (const viewport of [LAPTOP, PHONE]) pages.push(await openPage(t, bridge.url, { viewport }));
  for (const page of pages) await shows(page.locator("#verdict"), "3 streams on 1 connection");

  for (const [index, page] of pages.entries()) {
    await inView(control(page, "Message"));
    await inView(button(page, "Publish"));
    await control(page, "Message").fill(`${index} ${MARKUP}`);
    await page.keyboard.press("Enter");
    for (const reader of pages) await shows(reader.locator("#messages"), `${index} ${MARKUP}`);
    await inView(page.locator("#messages p").first());
    await until(async () => (await control(page, "Message").inputValue()) === "", "the field to be emptied");
  }

  const [page] = pages;
  await bridge.kill();
  await control(page, "Message").fill("kept");
  await page.keyboard.press("Enter");
  await shows(page.locator("#publish"), "did not answer");
  assert.equal(await control(page, "Message").inputValue(), "kept");
});

test("the demo's messages are limited in size and rate, and another site's form cannot send one", async (t) => {
  const [demo, other] = await Promise.all([startBridge(t, {}, { args: ["--demo"] }), startBridge(t)]);
  function send({ url }, text, type = "application/json") {
    const init = { method: "POST", headers: { "content-type": type }, body: JSON.stringify({ text }) };
    return fetch(`${url}/demo/messages`, init);
  }
  assert.equal((await send(demo, "格".repeat(500))).status, 200);
  await refused(send(demo, "x".repeat(501)), 413, "too_large");
  await refused(send(demo, "hello", "text/plain"), 400, "bad_request");
  await refused(send(other, "hello"), 404, "not_found");
  const answers = await Promise.all(range(100).map(() => send(demo, "hello")));
  assert.ok(answers.some(({ status }) => status === 429));
});
