// The device routes, which anyone can call, and the console's routes.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { SignJWT, UnsecuredJWT } from "jose";
import { attempts, beams, deviceApi, drained, notice, publicKey, PushService, startPushBridge } from "./service.js";

const register = (bridge, body, token) => deviceApi(bridge, "POST", "devices/web", body, token);

function assertRefused({ status, description }, expectedStatus, pattern) {
  assert.equal(status, expectedStatus, description);
  assert.match(description, pattern);
}

describe("devices", { concurrency: true }, () => {
  test("a subscription is one device, and its successor takes over its user and interests", async (t) => {
    const [bridge, service] = await Promise.all([startPushBridge(t), PushService.start(t)]);
    const old = await service.register(bridge, { user: "7", interests: ["news"] });
    assert.equal((await register(bridge, { token: old.token })).id, old.id);
    const renewed = service.subscribe(await publicKey(bridge));
    const { id } = await register(bridge, { token: renewed.token, replaces: old.id });

    const { devices } = await bridge.call("GET", "push/devices");
    assert.deepEqual(
      devices.map((device) => [device.id, device.user, device.interests]),
      [[id, "7", ["news"]]],
    );
    assertRefused(await deviceApi(bridge, "GET", `devices/web/${old.id}/interests`), 404, /no such device/);
  });

  test("interests that are changed at once all hold, and are read in pages", async (t) => {
    const [bridge, service] = await Promise.all([startPushBridge(t), PushService.start(t)]);
    const route = `devices/web/${(await service.register(bridge)).id}/interests`;
    await Promise.all([..."abcdef"].map((name) => deviceApi(bridge, "POST", `${route}/${name}`)));
    await deviceApi(bridge, "DELETE", `${route}/c`);
    const first = await deviceApi(bridge, "GET", `${route}?limit=3`);
    const second = await deviceApi(bridge, "GET", `${route}?limit=3&cursor=${first.responseMetadata.nextCursor}`);
    assert.deepEqual([first.interests, second.interests, second.responseMetadata], [[..."abd"], [..."ef"], {}]);

    const many = (count) => ({ interests: Array.from({ length: count }, (_, n) => `topic-${n}`) });
    assert.equal((await deviceApi(bridge, "PUT", route, many(5000))).status, 200);
    assertRefused(await deviceApi(bridge, "POST", `${route}/one-more`), 400, /5000 interests/);
    assertRefused(await deviceApi(bridge, "PUT", route, { interests: ["a b"] }), 400, /only ASCII letters/);
    assertRefused(await deviceApi(bridge, "PUT", route, { interests: ["a".repeat(165)] }), 400, /1 to 164/);
  });

  test("only a current token from the app's own server gives a device to a user", async (t) => {
    const [bridge, service] = await Promise.all([startPushBridge(t), PushService.start(t)]);
    const route = `devices/web/${(await service.register(bridge)).id}/user`;
    const claims = {
      sub: "7",
      iss: "https://1.pushnotifications.pusher.com",
      exp: Math.floor(Date.now() / 1000) + 600,
    };
    const sign = (changes, secret = bridge.app.secret) =>
      new SignJWT({ ...claims, ...changes }).setProtectedHeader({ alg: "HS256" }).sign(Buffer.from(secret));
    for (const [token, pattern] of [
      [undefined, /give a user token/],
      [await sign({}, "another secret"), /not a JWT signed/],
      [new UnsecuredJWT(claims).encode(), /not a JWT signed/],
      [await sign({ exp: 1 }), /expired/],
      [await sign({ exp: undefined }), /lacks the claim exp/],
      [await sign({ iss: "https://2.pushnotifications.pusher.com" }), /must have the issuer/],
    ]) {
      assertRefused(await deviceApi(bridge, "PUT", route, undefined, token), 401, pattern);
    }
    assert.equal((await bridge.call("GET", "push")).anonymous_devices, 1);
    assert.equal((await deviceApi(bridge, "PUT", route, undefined, await sign({}))).status, 200);
    assert.equal((await bridge.call("GET", "push")).anonymous_devices, 0);
  });

  test("anonymous devices are bounded, and cannot keep a user from registering or signing out", async (t) => {
    const service = await PushService.start(t);
    const bridge = await startPushBridge(t, { push: { max_anonymous_devices: 2, max_user_devices: 1 } });
    const another = () => ({ token: service.subscribe("").token });
    await service.register(bridge);
    const interests = Array.from({ length: 21 }, (_, n) => `topic-${n}`);
    assertRefused(await register(bridge, { ...another(), interests }), 429, /20 interests in all/);
    await service.register(bridge);
    assertRefused(await register(bridge, another()), 429, /max_anonymous_devices \(2\)/);

    const { id } = await service.register(bridge, { user: "7" });
    assertRefused(await register(bridge, another(), beams(bridge).generateToken("8").token), 429, /max_user_devices/);
    assert.equal((await deviceApi(bridge, "DELETE", `devices/web/${id}/user`)).status, 200);
    assert.deepEqual((await bridge.call("GET", "push/devices?user=7")).devices, []);

    await bridge.reload({ app: { push: { subject: bridge.app.push.subject, anonymous_registrations_per_second: 0 } } });
    assertRefused(await register(bridge, another()), 429, /anonymous_registrations_per_second/);
    await service.register(bridge, { user: "7" });
  });

  test("an endpoint must pass the address guard, when it is registered and when it is used", async (t) => {
    const [bridge, service] = await Promise.all([startPushBridge(t), PushService.start(t)]);
    const device = await service.register(bridge, { user: "7" });
    const altered = (changes) => ({ token: btoa(JSON.stringify({ ...device.subscription, ...changes })) });
    assertRefused(await register(bridge, { token: "{}" }), 400, /in base64/);
    assertRefused(await register(bridge, altered({ keys: { p256dh: "AAAA", auth: "AAAA" } })), 400, /P-256/);
    assertRefused(await register(bridge, altered({ endpoint: service.url.replace("http", "ftp") })), 400, /HTTP or/);

    await bridge.reload({ webhooks: {} });
    for (const endpoint of [service.url, service.url.replace("http", "https")]) {
      assertRefused(await register(bridge, altered({ endpoint })), 400, /allow_private_targets/);
    }
    await beams(bridge).publishToUsers(["7"], notice("x", { time_to_live: 0 }));
    await drained(bridge);
    assert.match((await attempts(bridge))[0].error, /allow_private_targets/);
    assert.deepEqual(device.requests, []);
  });

  test("only the app's allowed origins may use the device routes", async (t) => {
    const bridge = await startPushBridge(t, { app: { allowed_origins: ["https://app.example"] } });
    const ask = (origin) =>
      fetch(`${bridge.url}/device_api/v1/instances/1/devices/web/a/user`, { method: "OPTIONS", headers: { origin } });
    assert.match((await ask("https://app.example")).headers.get("access-control-allow-methods"), /PUT, DELETE/);
    assert.equal((await ask("https://other.example")).status, 403);
  });

  test("the console lists, tests and deletes devices", async (t) => {
    const [bridge, service] = await Promise.all([startPushBridge(t), PushService.start(t)]);
    const devices = await Promise.all([0, 1, 2].map(() => service.register(bridge, { interests: ["news"] })));
    const first = await bridge.call("GET", "push/devices?interest=news&limit=2");
    const second = await bridge.call("GET", `push/devices?interest=news&limit=2&after=${first.next}`);
    const listed = [...first.devices, ...second.devices];
    assert.deepEqual(
      listed.map(({ id }) => id),
      devices.map(({ id }) => id).toSorted(),
    );
    assert.equal(second.next, null);
    assert.ok(devices.every(({ endpoint }) => !JSON.stringify(listed).includes(new URL(endpoint).pathname)));

    const [device] = devices;
    const attempt = await bridge.call("POST", `push/devices/${device.id}/test`, { title: "Ping" });
    assert.deepEqual([attempt.outcome, attempt.device, device.titles], ["delivered", device.id, ["Ping"]]);
    assert.deepEqual(await attempts(bridge), [attempt]);
    await bridge.call("DELETE", `push/devices/${device.id}`);
    assert.equal((await bridge.api("POST", `push/devices/${device.id}/test`)).status, 404);
    assert.equal((await fetch(`${bridge.url}/apps/1/push/devices`)).status, 401);
  });
});
