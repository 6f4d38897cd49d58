import assert from "node:assert/strict";
import { test } from "node:test";
import { beams, notice, PushService, startPushBridge } from "../push/service.js";
import { button, fillIn, MARKUP, openConsole, press, shows } from "./setup.js";

test("the push panel pages through devices, finds a user's, sends a test, shows failures and removes one", async (t) => {
  const [bridge, service] = await Promise.all([startPushBridge(t), PushService.start(t)]);
  const device = await service.register(bridge, { user: MARKUP, interests: ["rates"] });
  for (let visitor = 0; visitor < 11; visitor++) await service.register(bridge);
  const page = await openConsole(t, bridge, "Push");
  const [main, dialog] = [page.getByRole("main"), page.getByRole("dialog")];
  const devices = page.getByRole("row").filter({ has: button(page, "Remove") });
  const deliveries = page.getByRole("row").filter({ hasText: "Attempt" });
  await shows(main, /Devices\s+12\s[^]*With no user\s+11\s[^]*Page 1/);
  assert.equal(await devices.count(), 10);
  await press(page, "Next");
  await shows(main, "Page 2");
  assert.equal(await devices.count(), 2);

  await fillIn(page, { "User ID": MARKUP });
  await page.getByText("Page 2").waitFor({ state: "hidden" });
  await shows(devices, new RegExp(`^${device.id}[^]*rates`));
  await press(devices, "Send a test");
  await fillIn(dialog, { Title: "Is this on?" });
  await button(dialog, "Send").dblclick({ delay: 60 });
  await shows(main, "The test push was delivered: status 201");
  assert.deepEqual(device.titles, ["Is this on?"]);

  device.answers.push({ status: 403 });
  await beams(bridge).publishToUsers([MARKUP], notice("Your statement is ready"));
  await press(page, "Failed only");
  await shows(deliveries, /^[^]*To <img[^]*Failed[^]*403(?![^]*Delivered)/);

  await press(devices, "Remove");
  await press(dialog, "Remove device");
  await shows(main, `Removed the device ${device.id}.`);
  await shows(main, /Devices\s+11\s[^]*The user “.*” has no device/);
  assert.equal(await page.locator(":focus").getAttribute("aria-label"), "User ID");
});
