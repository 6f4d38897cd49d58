// Beams' publish routes, through its own server SDK, on SQLite and in a cluster.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startRedis } from "../support/redis.js";
import { connect } from "../support/socket.js";
import { until } from "../support/wait.js";
import { attempts, beams, deviceApi, drained, newKeys, notice, publicKey } from "./service.js";
import { PushService, startPushBridge } from "./service.js";

/** Each gives the node that browsers use, and the node that the app's server uses. */
const ENGINES = {
  async SQLite(t) {
    const bridge = await startPushBridge(t);
    return [bridge, bridge];
  },
  async "two nodes on Redis"(t) {
    const { url } = await startRedis(t);
    return Promise.all([0, 1].map(() => startPushBridge(t, { redis_url: url })));
  },
};

for (const [engine, start] of Object.entries(ENGINES)) {
  describe(`Web Push on ${engine}`, { concurrency: true }, () => {
    test("a publish reaches each device of its interests or users once, and no other", async (t) => {
      const [[front, back], service] = await Promise.all([start(t), PushService.start(t)]);
      const both = await service.register(front, { interests: ["news", "sport"] });
      const laptop = await service.register(front, { user: "ada/é 1", interests: ["sport"] });
      const phone = await service.register(front, { user: "ada/é 1" });
      const other = await service.register(front, { user: "news", interests: ["weather"] });

      const notification = { title: "<b>Goal</b> 😀", body: "1:0", deep_link: "https://app.example/match?id=1" };
      const web = { notification, data: { match: 1 }, time_to_live: 600, urgency: "high" };
      const { publishId } = await beams(back).publishToInterests(["news", "sport"], { web });
      await drained(back);
      await beams(back).publishToUsers(["ada/é 1", "nobody"], notice("For Ada"));
      await drained(back);
      await beams(back).deleteUser("ada/é 1");
      await beams(back).publishToUsers(["ada/é 1"], notice("Too late"));
      await drained(back);

      assert.deepEqual(
        [both, laptop, phone, other].map((device) => device.titles),
        [[notification.title], [notification.title, "For Ada"], ["For Ada"], []],
      );
      const [{ message, headers }] = both.requests;
      assert.deepEqual(message, { tabwire: publishId, notification, data: { match: 1, pusher: { publishId } } });
      assert.ok(headers.ttl > 500 && headers.ttl <= 600);
      assert.equal(headers.urgency, "high");
      assert.equal((await back.call("GET", "push")).devices, 2);
    });

    test("Retry-After is obeyed, 404 and 410 remove the device, and a retry stops at a sign-out", async (t) => {
      const [[front, back], service] = await Promise.all([start(t), PushService.start(t)]);
      const [busy, missing, gone, left] = await Promise.all(
        [0, 1, 2, 3].map(() => service.register(front, { user: "7" })),
      );
      const signOut = deviceApi.bind(null, front, "DELETE", `devices/web/${left.id}/user`);
      busy.answers = [{ status: 429, headers: { "retry-after": "3" } }];
      missing.answers = [{ status: 404 }];
      gone.answers = [{ status: 410 }];
      let answerLate;
      left.answers = [new Promise((resolve) => (answerLate = resolve))];
      await beams(back).publishToUsers(["7"], notice("Balance"));
      await left.received(1);
      await signOut();
      answerLate({ status: 503 });
      await drained(back);

      assert.ok(busy.requests[1].time - busy.requests[0].time >= 2990);
      assert.deepEqual(
        [busy, missing, gone, left].map((device) => device.requests.length),
        [2, 1, 1, 1],
      );
      const { devices } = await back.call("GET", "push/devices");
      assert.deepEqual(Object.fromEntries(devices.map(({ id, user }) => [id, user])), {
        [busy.id]: "7",
        [left.id]: null,
      });
      assert.deepEqual((await attempts(back, "?outcome=failed")).map(({ error }) => error).toSorted(), [
        "answered 404, so the device was removed",
        "answered 410, so the device was removed",
        "answered 429",
        "answered 503",
        "not sent: the user signed out",
      ]);
    });

    test("live goes to a user's open streams, and only a user with none is pushed to", async (t) => {
      const [[front, back], service] = await Promise.all([start(t), PushService.start(t)]);
      const [ada, bob] = [
        await service.register(front, { user: "ada" }),
        await service.register(front, { user: "bob" }),
      ];
      const socket = await connect(t, front, ["private-inbox-bob"]);
      await socket.signin({ id: "ada" });
      await socket.subscribe("#server-to-user-ada");
      const subscribers = async () =>
        (await back.call("GET", "channels/%23server-to-user-ada?info=subscription_count")).subscription_count;
      await until(async () => (await subscribers()) === 1);
      const publish = async (title, fields) => {
        const live = { name: "note", data: { title }, ...fields };
        const answer = await beams(back).publishToUsers(["ada", "bob"], { ...notice(title), live });
        await drained(back);
        return answer.live;
      };

      assert.deepEqual(await publish("signed in"), ["ada"]);
      assert.deepEqual(await publish("own channel", { channel: "private-inbox-{user}" }), ["bob"]);
      const channels = (await socket.take(2, "note")).map(({ channel }) => channel);
      assert.deepEqual(channels, ["#server-to-user-ada", "private-inbox-bob"]);
      socket.close();
      await until(async () => (await subscribers()) === 0);
      assert.deepEqual(await publish("away"), []);
      assert.deepEqual(ada.titles, ["own channel", "away"]);
      assert.deepEqual(bob.titles, ["signed in", "away"]);
    });
  });
}

describe("Beams' publish routes", { concurrency: true }, () => {
  test("a bad publish is refused with its cause, and mobile parts are reported as not sent", async (t) => {
    const bridge = await startPushBridge(t);
    const device = await (await PushService.start(t)).register(bridge, { user: "7" });
    const publish = (body) => beams(bridge).publishToUsers(["7"], body);
    for (const [body, expected] of [
      [{}, /400 .* needs a web part/],
      [{ web: {} }, /400 .* a notification, or data/],
      [{ web: { notification: { deep_link: "javascript:alert(1)" } } }, /400 .*deep_link must be .* http or https/],
      [{ web: { notification: { icon: "data:image/png," } } }, /400 .*icon must be/],
      [{ web: { notification: { title: 7 } } }, /400 .*expected a string/],
      [notice("x", { time_to_live: 2_419_201 }), /400 .*time_to_live/],
      [notice("x", { data: { pusher: 1 } }), /400 .*reserved/],
      [notice("é".repeat(2000)), /413 .*Web Push carries 3993/],
      [{ ...notice("x"), live: { name: "pusher:x" } }, /400 .*reserved/],
      [{ ...notice("x"), live: { name: "x", channel: "everyone" } }, /400 .*must hold \{user\}/],
    ]) {
      await assert.rejects(publish(body), expected);
    }
    for (const secret of ["wrong", bridge.app.api_token]) {
      await assert.rejects(beams(bridge, secret).publishToUsers(["7"], notice("x")), /401 .*the app's secret/);
      await assert.rejects(beams(bridge, secret).deleteUser("7"), /401/);
    }

    assert.deepEqual((await publish({ fcm: {} })).notSent, ["fcm"]);
    const longest = "x".repeat(3850);
    assert.deepEqual((await publish({ ...notice(longest), apns: {}, fcm: {} })).notSent, ["apns", "fcm"]);
    await drained(bridge);
    assert.deepEqual(device.titles, [longest]);
  });

  test("the key is generated once or imported, and a reload turns push on and rotates the secret", async (t) => {
    const bridge = await startPushBridge(t);
    const { push } = bridge.app;
    const generated = await publicKey(bridge);
    await bridge.kill();
    await bridge.start({ app: {} });
    assert.deepEqual(await bridge.call("GET", "push"), { enabled: false });
    await assert.rejects(beams(bridge).publishToUsers(["7"], notice("x")), /404 .*Web Push is off/);
    await bridge.reload({ app: { push } });
    assert.equal(await publicKey(bridge), generated);

    const { privateKey, p256dh } = newKeys();
    const imported = Buffer.from(privateKey.getPrivateKey("hex").padStart(64, "0"), "hex").toString("base64url");
    const old = beams(bridge);
    const secrets = { secret: "new-secret", previous_secret: bridge.app.secret };
    await bridge.reload({ app: { ...secrets, push: { ...push, vapid_private_key: imported } } });
    assert.equal(await publicKey(bridge), p256dh);
    const device = await (await PushService.start(t)).register(bridge);
    await deviceApi(bridge, "PUT", `devices/web/${device.id}/user`, undefined, old.generateToken("7").token);
    for (const sdk of [old, beams(bridge)]) await sdk.publishToUsers(["7"], notice("x"));
    await device.received(2);

    assert.match(await bridge.reload({ app: { push: { subject: "ops@example.com" } } }), /push\.subject must be/);
    assert.match(await bridge.reload({ app: { push: { ...push, vapid_private_key: "c2hvcnQ" } } }), /P-256/);
    assert.ok(!bridge.logs.includes(imported) && !bridge.logs.includes(device.id));
  });
});
