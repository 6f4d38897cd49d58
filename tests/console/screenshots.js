// `node tests/console/screenshots.js FOLDER [NAME…]` pictures each panel and the demo, with made-up traffic.
// docs/images holds four of them: proxy, console, find and demo.
import { createServer } from "node:http";
import path from "node:path";
import { chromium } from "playwright-core";
import { program } from "../../scripts/programs.js";
import { beams, notice, PushService, startPushBridge } from "../push/service.js";
import { startBridge, startTabwireProxy } from "../support/bridge.js";
import { QUIET_FLAGS } from "../support/browser/chromium.js";
import { channelAuth } from "../support/pusher.js";
import { defer, listen as serve, withScope } from "../support/scope.js";
import { connect } from "../support/socket.js";
import { listen } from "../support/sse.js";
import { sleep } from "../support/wait.js";
import { printedConsole, startSite } from "./site.js";

const ADMIN_TOKEN = "admin-token-for-screenshots-0123456789";
const CHANNELS = ["orders", "cache-rates", "announcements", "builds"];
const [folder, ...names] = process.argv.slice(2);
const isWanted = (name) => names.length === 0 || names.includes(name);

async function save(page, name) {
  await page.mouse.move(0, 0);
  await page.evaluate(() => scrollTo(0, 0));
  if (isWanted(name)) await page.screenshot({ path: path.join(folder, `${name}.png`) });
}

async function startBusyBridge(t) {
  const bridge = await startPushBridge(t, { admin_token: ADMIN_TOKEN, webhooks: { retry_seconds: [] } });
  for (const [index, channel] of CHANNELS.entries()) {
    for (let reader = 0; reader < 24 >> index; reader++) await listen(t, bridge, [channel]);
  }
  for (const id of ["ada", "grace", "edsger"]) {
    const socket = await connect(t, bridge, ["orders"]);
    await socket.signin({ id });
    await socket.subscribe("presence-support", { user_id: id });
    const outdated = { ...bridge.app, secret: "an-old-secret" };
    if (id === "ada") socket.send("pusher:subscribe", channelAuth(outdated, socket.socketId, "private-inbox-7"));
  }

  let requests = 0;
  const receiver = createServer((request, response) => response.writeHead(++requests % 3 ? 200 : 503).end());
  const url = `${await serve(t, receiver)}/hooks`;
  await bridge.call("POST", "webhooks", { url, format: "envelope", events: ["user.*"], description: "Billing" });
  for (const name of ["user.created", "user.renamed", "user.banned"]) await bridge.publish("accounts", name);

  const service = await PushService.start(t);
  await service.register(bridge, { user: "ada", interests: ["rates", "statements"] });
  await service.register(bridge, { interests: ["rates"] });
  await beams(bridge).publishToInterests(["rates"], notice("The rate has changed"));
  await fetch(`${bridge.url}/fleet`, {
    method: "POST",
    body: JSON.stringify({ id: "one", streams: 14, connections: 1 }),
  });

  let id = 0;
  const traffic = setInterval(() => {
    const channels = CHANNELS.filter(() => Math.random() < 0.5 + 0.3 * Math.sin(id / 40));
    bridge.publish(["orders", ...channels], "updated", { id: ++id }).catch(() => {});
  }, 100);
  defer(t, () => clearInterval(traffic));
  return bridge;
}

async function pictureConsole(t, page) {
  const { url, app } = await startBusyBridge(t);
  const press = (name) => page.getByRole("button", { name }).first().click();
  await page.goto(`${url}/console/#app=${app.id}&token=${app.api_token}`);
  await press("presence-support");
  // The chart takes a minute to fill.
  await sleep(isWanted("console") ? 62_000 : 2000);
  await save(page, "console");

  const steps = {
    events() {},
    "find/ada"() {},
    async tester() {
      await press("Connect");
      await page.getByLabel("Channel", { exact: true }).filter({ visible: true }).fill("presence-support");
      await press("Send");
    },
    webhooks() {},
    push() {},
    async fleet() {
      await page.getByLabel("Admin token").fill(ADMIN_TOKEN);
      await press("Open the fleet");
    },
    async gateway() {
      await press("Install in this browser");
      await page.waitForFunction(() => navigator.serviceWorker.controller);
      await page.evaluate((key) => void new EventSource(`/app/${key}/sse?channel=builds`), app.key);
    },
  };
  for (const [address, step] of Object.entries(steps)) {
    await page.goto(`${url}/console/#${address}`);
    await step();
    await sleep(2500);
    await save(page, address.split("/")[0]);
  }
}

async function pictureDemo(t, context) {
  const bridge = await startBridge(t, {}, { args: ["--demo"] });
  let page;
  for (let tab = 0; tab < 20; tab++) {
    page = await context.newPage();
    await page.goto(`${bridge.url}/demo/#token=${bridge.app.api_token}`);
  }
  await page.getByText("60 streams on 1 connection").waitFor();
  await bridge.publish("demo", "message", "Hello, tabs");
  await sleep(2500);
  await save(page, "demo");

  await page.goto(`${bridge.url}/demo/proxied`);
  await page.getByRole("button", { name: "Ask" }).click();
  await sleep(4000);
  await save(page, "plain");
}

async function pictureProxy(t, context) {
  const proxy = await startTabwireProxy(t, (await startSite(t)).url);
  for (let tab = 0; tab < 8; tab++) await (await context.newPage()).goto(proxy.url);
  const bare = await context.newPage();
  await bare.goto(`${proxy.url}/bare`);
  await bare.evaluate(() => void new EventSource("/feed"));
  await fetch(`${proxy.url}/broken`);
  const page = await context.newPage();
  await page.goto(await printedConsole(proxy));
  await sleep(4000);
  await save(page, "proxy");
  await page.setViewportSize({ width: 375, height: 1100 });
  await save(page, "proxy-phone");
}

await withScope(async (t) => {
  const browser = await chromium.launch({ executablePath: program("chromium"), args: QUIET_FLAGS });
  defer(t, () => browser.close());
  const context = await browser.newContext({ viewport: { width: 1360, height: 860 } });
  if (names.length === 0 || names.some((name) => !["demo", "plain", "proxy", "proxy-phone"].includes(name))) {
    await pictureConsole(t, await context.newPage());
  }
  if (isWanted("proxy")) await pictureProxy(t, context);
  if (isWanted("demo") || isWanted("plain")) await pictureDemo(t, context);
});
