import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { Webhook } from "standardwebhooks";
import { certificate } from "../bridge/helpers.js";
import { startBridge } from "../support/bridge.js";
import { listen } from "../support/scope.js";
import { until } from "../support/wait.js";
import {
  button,
  control,
  fillIn,
  go,
  inView,
  LAPTOP,
  MARKUP,
  PHONE,
  nextReading,
  openConsole,
  press,
  shows,
  SIDE_BY_SIDE,
  watchChanges,
} from "./setup.js";

const SETTINGS = { webhooks: { allow_private_targets: true, retry_seconds: [] } };

/** Records each request, and answers with `status`, which may be a promise. */
async function startReceiver(t, server = http.createServer()) {
  const receiver = { requests: [], status: 200 };
  server.on("request", async (request, response) => {
    receiver.requests.push({ headers: request.headers, body: await text(request) });
    response.writeHead(await receiver.status).end(MARKUP);
  });
  receiver.url = await listen(t, server);
  return receiver;
}

/** A console that shows one endpoint. */
async function startWithEndpoint(t, fields) {
  const [bridge, receiver] = await Promise.all([startBridge(t, SETTINGS), startReceiver(t)]);
  const { id, secret } = await bridge.call("POST", "webhooks", {
    url: receiver.url,
    format: "envelope",
    events: ["user.*"],
    ...fields,
  });
  const page = await openConsole(t, bridge, "Webhooks");
  const route = `webhooks/${id}`;
  return { bridge, receiver, page, route, secret, main: page.getByRole("main"), dialog: page.getByRole("dialog") };
}

async function takeSecret(dialog) {
  const secret = await control(dialog, "Secret").inputValue();
  await press(dialog, "Done");
  return new Webhook(secret);
}

const linuxOnly = { skip: process.platform !== "linux" && "only on Linux does SSL_CERT_FILE name the trusted roots" };

describe("webhooks", SIDE_BY_SIDE, () => {
  test("an HTTPS endpoint is added, pinged, redelivered to, enabled, rotated and deleted", linuxOnly, async (t) => {
    const { cert, key, caFile } = await certificate(t);
    const receiver = await startReceiver(
      t,
      https.createServer({ cert: await readFile(cert), key: await readFile(key) }),
    );
    const { requests } = receiver;
    const bridge = await startBridge(
      t,
      { webhooks: { allow_private_targets: true } },
      { env: { SSL_CERT_FILE: caFile } },
    );
    const page = await openConsole(t, bridge, "Webhooks");
    const main = page.getByRole("main");
    const dialog = page.getByRole("dialog");

    await press(page, "Add endpoint");
    await fillIn(dialog, { URL: "ftp://127.0.0.1/", Description: MARKUP, Events: "user.*", Headers: "X-Tenant 7" });
    await press(dialog, "Add");
    await shows(dialog.getByRole("status"), "The URL must start with https://");
    await fillIn(dialog, { URL: receiver.url.replace("http:", "https:") });
    await press(dialog, "Add");
    await shows(dialog.getByRole("status"), "Line 1 of the headers must have the form Name: value.");
    await fillIn(dialog, { Headers: "X-Tenant: 7" });
    await press(dialog, "Add");
    const verifier = await takeSecret(dialog);
    await shows(page.locator(":focus"), /^Add endpoint$/);

    receiver.status = 500;
    await press(page, "Send test ping");
    // The log holds still under the pointer, and a message that comes or goes can move it there.
    await page.mouse.move(0, 0);
    await shows(main, "The ping failed: status 500");
    await shows(page.getByRole("row"), MARKUP);
    assert.equal(verifier.verify(requests[0].body, requests[0].headers).type, "endpoint.ping");
    assert.equal(requests[0].headers["x-tenant"], "7");

    receiver.status = 410;
    await bridge.publish("accounts", "user.banned", "7");
    await shows(main, "the receiver answered 410 Gone");
    receiver.status = 200;
    await press(page, "Enable");
    await page.mouse.move(0, 0);
    await shows(main, "The endpoint is enabled");
    await press(page.getByRole("row").filter({ hasText: "410" }).last(), "Redeliver");
    await page.mouse.move(0, 0);
    await shows(page.getByRole("row").filter({ hasText: "Delivered" }), "user.banned");
    assert.equal(requests.at(-1).headers["webhook-id"], requests[1].headers["webhook-id"]);

    await press(page, "Rotate secret");
    await press(dialog, "Rotate");
    const rotated = await takeSecret(dialog);
    for (let event = 0; event < 20; event++) await bridge.publish("accounts", "user.renamed");
    await until(() => requests.filter(({ body }) => body.includes("user.renamed")).length === 20, "20 deliveries");
    assert.equal(rotated.verify(requests.at(-1).body, requests.at(-1).headers).type, "user.renamed");
    await press(page, "Older");
    await shows(page.getByRole("row"), "endpoint.ping");

    await press(page, "Delete");
    await press(dialog, "Delete endpoint");
    await shows(main, "No endpoints yet");
    await shows(page.locator(":focus"), /^Add endpoint$/);
  });

  test("a refusal is in view on a laptop and on a phone, and Back closes its dialog", async (t) => {
    const bridge = await startBridge(t);
    const page = await openConsole(t, bridge, "Overview");
    const dialog = page.getByRole("dialog");
    for (const viewport of [LAPTOP, PHONE]) {
      await page.setViewportSize(viewport);
      await go(page, "Webhooks");
      await press(page, "Add endpoint");
      await fillIn(dialog, { URL: bridge.url.replace("http:", "https:") });
      await page.keyboard.press("Enter");
      await shows(dialog.getByRole("status"), "allow_private_targets");
      for (const part of [dialog.getByRole("status"), button(dialog, "Add"), control(dialog, "URL")])
        await inView(part);

      await page.goBack();
      await shows(page.locator("h1"), "Overview");
      await dialog.waitFor({ state: "detached" });
    }
  });

  test("a ping counts as a success, and two rotations leave the receiver's secret working", async (t) => {
    const { receiver, page, main, dialog, secret } = await startWithEndpoint(t);
    await press(page, "Rotate secret");
    await press(dialog, "Rotate");
    await takeSecret(dialog);
    await press(page, "Rotate secret");
    await press(dialog, "Rotate");
    await control(dialog, "Secret").waitFor();
    await page.goBack();
    await takeSecret(dialog);

    await page.goForward();
    await press(page, "Send test ping");
    await shows(main, /The ping was delivered[^]*Last success\s+\w+ \d/);
    const [{ body, headers }] = receiver.requests;
    assert.equal(new Webhook(secret).verify(body, headers).type, "endpoint.ping");
  });

  test("a double click or a double Enter acts once, and leaves a new secret on screen", async (t) => {
    const { bridge, receiver, page, route, main, dialog } = await startWithEndpoint(t);
    receiver.status = 500;
    await bridge.publish("accounts", "user.banned");
    await go(page, "Overview");
    await shows(main, new RegExp(`Failing webhooks\\s+1\\s+${receiver.url}`));
    await go(page, "Webhooks");
    await shows(main, "1 out of retries");
    receiver.status = 200;
    const changes = watchChanges(page);

    await button(page, "Redeliver failed").dblclick({ delay: 60 });
    await shows(main, /Queued 1 delivery[^]*0 out of retries/);

    await press(page, "Rotate secret");
    await button(dialog, "Rotate").dblclick({ delay: 60 });
    await page.keyboard.press("Escape");
    await takeSecret(dialog);

    await press(page, "Add endpoint");
    await fillIn(dialog, { URL: `${receiver.url}/second` });
    await page.keyboard.press("Enter");
    await control(dialog, "Secret").waitFor();
    await page.keyboard.press("Enter");
    await takeSecret(dialog);

    const paths = [`${route}/redeliver`, `${route}/rotate`, "webhooks"].map((path) => `/apps/1/${path}`);
    assert.deepEqual(
      changes.map(({ path }) => path),
      paths,
    );
  });

  test("the log holds still under the pointer, pauses, and shows failures alone", async (t) => {
    const { bridge, receiver, page, main } = await startWithEndpoint(t);
    const rows = page.locator("tbody tr:visible");
    const received = (name) => until(() => receiver.requests.some(({ body }) => body.includes(name)), name);
    async function deliver(name) {
      await bridge.publish("accounts", name);
      await received(name);
    }
    receiver.status = 500;
    await deliver("user.first");
    await shows(rows, "Failed");
    receiver.status = 200;

    await button(rows, "Redeliver").hover();
    await deliver("user.second");
    await received("tabwire.dropped");
    await shows(main, "Held while you are on it");
    await page.mouse.down();
    await page.mouse.up();
    await until(() => receiver.requests.length === 4, "the redelivery");
    assert.match(receiver.requests[3].body, /user\.first/);
    await page.mouse.move(0, 0);
    await until(async () => (await rows.count()) === 4, "four rows");

    await press(page, "Pause");
    await nextReading(page);
    await deliver("user.third");
    await nextReading(page);
    assert.equal(await rows.count(), 4);
    await press(page, "Pause");
    await shows(rows, "user.third");

    await press(page, "Failed only");
    await until(async () => (await rows.count()) === 1, "one row");
    await shows(rows, /user\.first[^]*Failed/);
  });

  test("an edit sends only what changed, and an endpoint that another admin deletes is not swapped", async (t) => {
    const { bridge, receiver, page, route, main, dialog } = await startWithEndpoint(t, {
      channels: ["private-geo,eu"],
    });
    const changes = watchChanges(page);
    await press(page, "Edit");
    await bridge.call("PATCH", route, { events: ["order.*"] });
    await fillIn(dialog, { Description: "Billing" });
    await press(dialog, "Save");
    await shows(main, "Saved the endpoint’s description.");
    await shows(main, /Events\s+order\.\*/);

    await press(page, "Edit");
    await control(dialog, "Channels").press("Control+End");
    await page.keyboard.type("\nprivate-*");
    await press(dialog, "Save");
    await shows(main, "Saved the endpoint’s channels.");
    assert.deepEqual(
      changes.map(({ body }) => body),
      [{ description: "Billing" }, { channels: ["private-geo,eu", "private-*"] }],
    );

    await bridge.call("POST", "webhooks", { url: `${receiver.url}/other`, format: "envelope" });
    await bridge.call("DELETE", route);
    await shows(main, "That endpoint has been deleted.");
    assert.equal(await button(page, "Delete").count(), 0);
  });

  test("a slow action shows that it is busy and cannot be cancelled, and a lost secret is explained", async (t) => {
    const { receiver, page, main, dialog } = await startWithEndpoint(t);
    let release;
    const hold = () => new Promise((resolve) => (release = resolve));

    receiver.status = hold();
    await press(page, "Send test ping");
    await shows(main, "Send test ping: waiting for the answer…");
    assert.ok(await button(page, "Send test ping").isDisabled());
    await button(page, "Send test ping").click({ force: true });
    release(200);
    await shows(main, "The ping was delivered");
    assert.equal(receiver.requests.length, 1);

    const held = hold();
    await page.route(/rotate$/, async (route) => {
      await route.fetch();
      await held;
      await route.abort();
    });
    await press(page, "Rotate secret");
    await press(dialog, "Rotate");
    await shows(dialog, "Rotate: waiting for the answer…");
    await button(dialog, "Cancel").click({ force: true });
    await page.keyboard.press("Escape");
    release();
    await shows(dialog, "may or may not have been done. If it was, the new secret is lost");
    await press(dialog, "Cancel");
    await shows(main, /Old secret\s+Valid until/);
  });
});
