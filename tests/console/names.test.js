// Whatever the API accepts as a name or an id, the console does too.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { control, fillIn, go, nextReading, openConsole, press, shows, SIDE_BY_SIDE } from "./setup.js";

describe("names and ids", SIDE_BY_SIDE, () => {
  test("a user with any id is found, also after a reload, and is published to", async (t) => {
    const bridge = await startBridge(t);
    const page = await openConsole(t, bridge, "Find");
    const main = page.getByRole("main");
    for (const id of ["auth0|5f7c", "a+b&c=d/e%41#?", "Zoë 格", "Ada Lovelace "]) {
      const socket = await connect(t, bridge);
      await socket.signin({ id });
      await socket.subscribe(`#server-to-user-${id}`);
      await go(page, "Events");
      await fillIn(page, { Channel: `#server-to-user-${id}`, Event: " an event " });
      await press(page, "Publish");
      assert.equal((await socket.next(" an event ")).channel, `#server-to-user-${id}`);

      await go(page, "Find");
      await fillIn(page, { "User ID, socket ID or channel": id });
      await press(page, "Find");
      await shows(main, `“${id}” has 1 open connection`);
      await page.reload();
      await shows(main, `“${id}” has 1 open connection`);
    }
    await page.getByRole("link", { name: "Search without the spaces" }).click();
    await shows(main, "“Ada Lovelace” has 0 open connections");
  });

  test("a channel whose name a URL's path cannot hold shows its subscribers", async (t) => {
    const bridge = await startBridge(t);
    await listen(t, bridge, [".."]);
    const page = await openConsole(t, bridge, "Overview");
    await page.locator(".choices:visible button").click();
    await shows(page.getByRole("main"), /Occupied\s+Subscribers\s+1\s/);
  });

  test("a search that the node refuses is sent once, and the console stays live", async (t) => {
    const bridge = await startBridge(t);
    const page = await openConsole(t, bridge, "Find");
    let searches = 0;
    page.on("response", (response) => (searches += Number(!response.ok())));
    await fillIn(page, { "User ID, socket ID or channel": "x".repeat(20_000) });
    await press(page, "Find");
    await shows(page.locator(".verdict:visible"), "The node refused");
    await nextReading(page);
    const before = searches;
    await nextReading(page);
    assert.equal(searches, before);
    await shows(page.getByRole("main"), /^Find\s+Live/);
  });

  test("an endpoint's lists are read as typed, and an edit keeps a name that holds a comma", async (t) => {
    const bridge = await startBridge(t, { webhooks: { allow_private_targets: true } });
    const page = await openConsole(t, bridge, "Webhooks");
    const dialog = page.getByRole("dialog");
    const saved = async () => (await bridge.call("GET", "webhooks")).endpoints[0];
    await press(page, "Add endpoint");
    await fillIn(dialog, {
      URL: bridge.url,
      Events: 'member_added, member_removed,order shipped\n"a,b"',
      Channels: "orders, private-geo,eu",
    });
    await press(dialog, "Add");
    await press(dialog, "Done");
    const events = ["member_added", "member_removed", "order shipped", "a,b"];
    assert.deepEqual((await saved()).events, events);
    assert.deepEqual((await saved()).channels, ["orders", "private-geo,eu"]);

    await press(page, "Edit");
    await control(dialog, "Events").press("Control+End");
    await page.keyboard.type("\nuser.*");
    await press(dialog, "Save");
    await shows(page.getByRole("main"), "Saved the endpoint’s events.");
    assert.deepEqual((await saved()).events, [...events, "user.*"]);
  });
});
