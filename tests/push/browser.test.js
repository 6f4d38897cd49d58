// Web Push in real browsers. No vendor's push service is reached: one on loopback stands in for it.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import http from "node:http";
import path from "node:path";
import { after, describe, test } from "node:test";
import { ROOT } from "../../scripts/programs.js";
import { BROWSERS, launch } from "../support/browser.js";
import { defer, listen } from "../support/scope.js";
import { until } from "../support/wait.js";
import { startFirefoxService } from "./firefox-service.js";
import { beams, drained, newKeys, notice, PushService, startPushBridge } from "./service.js";

const BEAMS_SDK = path.join(ROOT, "node_modules/@pusher/push-notifications-web/dist/push-notifications-cdn.js");

const SAFARI = "Mozilla/5.0 (Macintosh) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.0 Safari/605.1.15";

/** A site's own worker. It tells the site's server what happens in it, because no tab is there to be asked. */
function hostWorker(userAgent) {
  if (userAgent) Object.defineProperty(navigator, "userAgent", { value: userAgent });
  const tell = (fact) => fetch("/facts", { method: "POST", body: JSON.stringify(fact) });
  const show = registration.showNotification.bind(registration);
  registration.showNotification = async (title, options) => {
    await show(title, options);
    const [{ body }] = await registration.getNotifications({ tag: options.tag });
    await tell({ shown: title, body, tabs: (await clients.matchAll({ includeUncontrolled: true })).length });
  };
  importScripts("/sw.js");
  addEventListener("push", (event) => {
    const text = event.data.text();
    const showOwn = () => text.includes("shown by the site") && registration.showNotification("Site's", { tag: "own" });
    event.waitUntil(tell({ ownPush: text }).then(showOwn));
  });
  addEventListener("notificationclick", (event) => tell({ ownClick: event.notification.title }));

  // No driver can click a notification, and only a real click may open or focus a window.
  clients.openWindow = (url) => tell({ opened: url });
  WindowClient.prototype.focus = function () {
    return tell({ focused: this.url });
  };
  addEventListener("message", async ({ data: { click } }) => {
    const notification = (await registration.getNotifications()).find(({ title }) => title === click);
    dispatchEvent(Object.assign(new NotificationEvent("notificationclick", { notification }), { waitUntil() {} }));
  });
}

async function startSite(t, bridge, browser, userAgent) {
  const facts = [];
  const asset = async (name) => Buffer.from(await (await fetch(bridge.url + name)).arrayBuffer());
  const scripts = {
    "/sw.js": await asset("/sw.js"),
    "/tabwire.js": await asset("/tabwire.js"),
    "/host.js": `(${hostWorker})(${JSON.stringify(userAgent ?? null)})`,
    "/beams.js": await readFile(BEAMS_SDK),
  };
  const server = http.createServer(async (request, response) => {
    if (request.url === "/facts") facts.push(JSON.parse(Buffer.concat(await request.toArray())));
    response.setHeader("content-type", request.url in scripts ? "text/javascript" : "text/html");
    response.end(
      scripts[request.url] ??
        '<script src="/tabwire.js" data-worker="/host.js"></script><script src="/beams.js"></script>',
    );
  });
  defer(t, () => browser.closeTabs());
  const url = await listen(t, server);
  const fact = (name) =>
    until(
      () => facts.find((each) => name in each),
      () => `${name} in ${JSON.stringify(facts)}`,
    );
  return { url, facts, fact };
}

const subscribe = (tab, bridge, options) =>
  tab.evaluate((all) => tabwire.push.subscribe(all), { appId: bridge.app.id, bridge: bridge.url, ...options });
const shown = (tab) =>
  tab.evaluate(async () => (await (await navigator.serviceWorker.ready).getNotifications()).map(({ title }) => title));
const devices = async (bridge) => (await bridge.call("GET", "push/devices")).devices;

if (BROWSERS.includes("firefox")) {
  describe("Firefox, through its own push client", async () => {
    const service = await PushService.start({ after });
    const firefoxService = await startFirefoxService({ after }, service);
    const browser = await launch({ after }, "firefox", { prefs: firefoxService.prefs });

    async function start(t) {
      const bridge = await startPushBridge(t);
      const site = await startSite(t, bridge, browser);
      return { bridge, site, tab: await browser.open(site.url), token: beams(bridge).generateToken("ada").token };
    }

    test("with no tab open a push shows its notification, and a lost subscription is renewed", async (t) => {
      const { bridge, site, tab, token } = await start(t);
      const first = await subscribe(tab, bridge, { token, interests: ["news"] });
      assert.equal(await subscribe(tab, bridge), first);
      await tab.close();

      await beams(bridge).publishToUsers(["ada"], { web: { notification: { title: "<i>Hi</i>", body: "a & b" } } });
      assert.deepEqual(await site.fact("shown"), { shown: "<i>Hi</i>", body: "a & b", tabs: 0 });

      firefoxService.forgetBrowser();
      const [renewed] = await until(async () => {
        const all = await devices(bridge);
        return all.length === 1 && all[0].id !== first && all;
      });
      assert.deepEqual([renewed.user, renewed.interests], ["ada", ["news"]]);
      await beams(bridge).publishToUsers(["ada"], notice("Again"));
      await until(() => site.facts.some((fact) => fact.shown === "Again"));
      assert.ok(site.facts.every((fact) => !fact.ownPush));
    });

    test("signing out takes the device from the user, even while the bridge is down", async (t) => {
      const { bridge, site, tab, token } = await start(t);
      await subscribe(tab, bridge, { token, interests: ["news"] });
      await beams(bridge).publishToUsers(["ada"], notice("Private"));
      await site.fact("shown");
      await tab.evaluate(() => tabwire.push.signOut());
      await until(async () => (await shown(tab)).length === 0);
      assert.deepEqual(
        (await devices(bridge)).map(({ user, interests }) => [user, interests]),
        [[null, ["news"]]],
      );

      await subscribe(tab, bridge, { token });
      await bridge.stop();
      await tab.evaluate(() => tabwire.push.signOut());
      await bridge.start();
      await beams(bridge).publishToUsers(["ada"], notice("Too late"));
      await drained(bridge);
      assert.deepEqual(await devices(bridge), []);

      await subscribe(tab, bridge);
      assert.equal((await devices(bridge))[0].user, null);
      await tab.evaluate(() => tabwire.push.unsubscribe());
      assert.deepEqual(await devices(bridge), []);
    });

    test("a subscription that the site made with another key is left alone", async (t) => {
      const { bridge, tab } = await start(t);
      const endpoint = await tab.evaluate(async (applicationServerKey) => {
        window.pushManager = (await navigator.serviceWorker.ready).pushManager;
        return (await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey })).endpoint;
      }, newKeys().p256dh);
      await assert.rejects(subscribe(tab, bridge), /already subscribes with another key/);
      await tab.evaluate(() => tabwire.push.unsubscribe());
      assert.equal(await tab.evaluate(async () => (await pushManager.getSubscription()).endpoint), endpoint);
    });

    test("a later visit subscribes where, as in Safari, asking without a gesture is denied", async (t) => {
      const { bridge, tab } = await start(t);
      await tab.evaluate(() => void (Notification.requestPermission = async () => "denied"));
      assert.match(await subscribe(tab, bridge), /^web-/);
    });

    test("as in Safari, every push shows a notification, and only those that were asked for stay", async (t) => {
      const bridge = await startPushBridge(t);
      const site = await startSite(t, bridge, browser, SAFARI);
      const tab = await browser.open(site.url);
      await subscribe(tab, bridge, { interests: ["news"] });
      const webs = [
        { data: { is: "shown by the site" } },
        { data: { is: "silent" } },
        { notification: { title: "Plain" } },
        { data: { is: "silent too" } },
      ];
      const titles = () => site.facts.filter((fact) => fact.shown).map((fact) => fact.shown);
      for (const [index, web] of webs.entries()) {
        await beams(bridge).publishToInterests(["news"], { web });
        await until(() => titles().length > index, `a notification for push ${index}`);
      }
      const { hostname } = new URL(site.url);
      assert.deepEqual(titles(), ["Site's", hostname, "Plain", hostname]);
      await until(async () => (await shown(tab)).toSorted().join() === "Plain,Site's");
    });

    test("a browser that Beams registered moves to the bridge, though the site keeps its instance id", async (t) => {
      const { bridge, site, tab, token } = await start(t);
      await tab.evaluate(
        async (applicationServerKey, endpointOverride) => {
          const serviceWorkerRegistration = await navigator.serviceWorker.ready;
          await tabwire.ready;
          window.newClient = () =>
            new PusherPushNotifications.Client({ instanceId: "1", endpointOverride, serviceWorkerRegistration });
          // What Beams leaves behind: a subscription under its own key, and the SDK's record of it.
          const earlier = newClient();
          await earlier.getDeviceId();
          const options = { userVisibleOnly: true, applicationServerKey };
          const subscription = await serviceWorkerRegistration.pushManager.subscribe(options);
          await earlier["_deviceStateStore"].setToken(btoa(JSON.stringify(subscription)));
          await earlier["_deviceStateStore"].setDeviceId(`web-${crypto.randomUUID()}`);
        },
        newKeys().p256dh,
        bridge.url,
      );
      const nextVisitsId = await tab.evaluate(async (userToken) => {
        const client = await newClient().start();
        await client.setDeviceInterests(["news"]);
        await client.setUserId("ada", { fetchToken: async () => ({ token: userToken }) });
        return (await newClient().start()).getDeviceId();
      }, token);
      assert.deepEqual(
        (await devices(bridge)).map(({ id, user, interests }) => [id, user, interests]),
        [[nextVisitsId, "ada", ["news"]]],
      );
      await beams(bridge).publishToUsers(["ada"], notice("Moved"));
      assert.equal((await site.fact("shown")).shown, "Moved");
    });

    test("Beams' web SDK works by a change of host", async (t) => {
      const { bridge, site, tab, token } = await start(t);
      const interests = await tab.evaluate(
        async (endpointOverride, userToken) => {
          const serviceWorkerRegistration = await navigator.serviceWorker.ready;
          window.client = new PusherPushNotifications.Client({
            instanceId: "1",
            endpointOverride,
            serviceWorkerRegistration,
          });
          await client.start();
          await client.setDeviceInterests(["a", "b"]);
          await client.addDeviceInterest("c=d");
          await client.removeDeviceInterest("a");
          await client.setUserId("ada", { fetchToken: async () => ({ token: userToken }) });
          return client.getDeviceInterests();
        },
        bridge.url,
        token,
      );
      assert.deepEqual(interests, { interests: ["b", "c=d"] });
      await beams(bridge).publishToUsers(["ada"], notice("From Beams"));
      assert.equal((await site.fact("shown")).shown, "From Beams");
      const refused = tab.evaluate(() => client.setUserId("ada", { fetchToken: async () => ({ token: "x" }) }));
      await assert.rejects(refused, /401: unauthorized, the user token is not a JWT/);
      await tab.evaluate(() => client.stop());
      assert.deepEqual(await devices(bridge), []);
    });
  });
}

if (BROWSERS.includes("chromium")) {
  // Chromium subscribes only with Google's service. So the test is the device, and DevTools hands its text to the worker.
  test("Chromium shows a push with no tab open, follows a click, and leaves the site's own pushes alone", async (t) => {
    const [bridge, service, browser] = await Promise.all([startPushBridge(t), PushService.start(t), launch(t)]);
    const site = await startSite(t, bridge, browser);
    const device = await service.register(bridge, { user: "ada" });
    await browser.send("Browser.grantPermissions", { origin: site.url, permissions: ["notifications"] });
    const first = await browser.open(site.url);
    assert.equal(await first.evaluate(() => tabwire.ready), true);
    await first.close();
    await browser.stopWorkers();

    const blank = await browser.open("about:blank");
    await blank.send("ServiceWorker.enable");
    // A new profile numbers its registrations from 0.
    const deliver = (data) =>
      blank.send("ServiceWorker.deliverPushMessage", { origin: site.url, registrationId: "0", data });
    const push = async (web) => {
      const count = device.requests.length;
      await beams(bridge).publishToUsers(["ada"], { web });
      await deliver((await device.received(count + 1))[count].text);
    };
    await push({ notification: { title: "Open", body: "a", deep_link: `${site.url}/inbox` } });
    assert.deepEqual(await site.fact("shown"), { shown: "Open", body: "a", tabs: 0 });
    await deliver(device.requests[0].text);
    await push({ notification: { title: "Focus", deep_link: site.url } });
    await push({ data: { only: "data" } });
    for (const text of ["not JSON", '{"notification":{"title":"own"}}']) await deliver(text);
    await until(() => site.facts.filter((fact) => fact.ownPush).length === 3 && site.facts.length === 6);

    const tab = await browser.open(site.url);
    assert.deepEqual((await shown(tab)).toSorted(), ["Focus", "Open"]);
    await tab.evaluate(async () => (await navigator.serviceWorker.ready).showNotification("Own"));
    for (const click of ["Open", "Focus", "Own"]) {
      await tab.evaluate((title) => navigator.serviceWorker.controller.postMessage({ click: title }), click);
    }
    assert.deepEqual(await Promise.all(["opened", "focused", "ownClick"].map(site.fact)), [
      { opened: `${site.url}/inbox` },
      { focused: `${site.url}/` },
      { ownClick: "Own" },
    ]);
    await until(async () => (await shown(tab)).join() === "Own");
  });
}
