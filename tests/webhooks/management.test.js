// The routes under /apps/{id}/webhooks.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { APP } from "../support/bridge.js";
import { serverSdk } from "../support/pusher.js";
import { until } from "../support/wait.js";
import { Receiver, startSender } from "./receiver.js";

async function refused(answer, status, cause) {
  const response = await answer;
  const { error, message } = await response.json();
  assert.equal(response.status, status, message);
  assert.match(error, /^[a-z_]+$/);
  assert.match(message, cause);
}

describe("webhook management", { concurrency: true }, () => {
  test("an endpoint is created, edited, kept across a restart and deleted; its secret is shown once", async (t) => {
    const bridge = await startSender(t);
    const receiver = await Receiver.of(t, bridge, { description: "billing", channels: ["a"] });
    const { secret, ...endpoint } = receiver.endpoint;
    assert.match(secret, /^whsec_[A-Za-z0-9+/]{43}=$/);
    assert.equal(endpoint.events.length, 7);
    assert.deepEqual(await bridge.call("GET", "webhooks"), { endpoints: [endpoint] });

    const changes = { url: `${receiver.url}/v2`, events: ["order"] };
    const edited = await bridge.call("PATCH", receiver.route, { ...changes, channels: null });
    assert.deepEqual(edited, { ...endpoint, ...changes, channels: [] });
    await bridge.restart();
    assert.deepEqual(await bridge.call("GET", receiver.route), edited);
    await bridge.publish("b", "order", "text");
    const [request] = await receiver.received(1);
    assert.deepEqual([request.path, receiver.verify(request).data], ["/v2", "text"]);

    assert.deepEqual(await bridge.call("DELETE", receiver.route), { id: endpoint.id, deleted: true });
    assert.deepEqual(await bridge.call("GET", "webhooks"), { endpoints: [] });
    await refused(bridge.api("GET", receiver.route), 404, /no such/);
    assert.ok(!bridge.logs.includes(secret.slice(6)));
  });

  test("the routes take a Pusher signature, and nothing without the app's own credentials", async (t) => {
    const second = { id: "2", key: "key-2", secret: "secret-2", api_token: `${APP.api_token}-2` };
    const bridge = await startSender(t, { apps: [APP, second] });
    const { url } = await Receiver.start(t);
    const sdk = serverSdk(bridge);
    const { id } = await (await sdk.post({ path: "/webhooks", body: { url, format: "pusher" } })).json();
    const page = await sdk.get({ path: `/webhooks/${id}/deliveries`, params: { limit: 5 } });
    assert.deepEqual(await page.json(), { deliveries: [], next: null });

    const headers = { authorization: `Bearer ${second.api_token}` };
    for (const route of ["GET ", "POST ", `PATCH /${id}`, `DELETE /${id}`, `POST /${id}/test`, `POST /${id}/rotate`]) {
      const [method, path] = route.split(" ");
      assert.equal((await fetch(`${bridge.url}/apps/1/webhooks${path}`, { method })).status, 401, route);
      assert.equal((await fetch(`${bridge.url}/apps/1/webhooks${path}`, { method, headers })).status, 401, route);
    }
    await refused(fetch(`${bridge.url}/apps/2/webhooks/${id}`, { method: "DELETE", headers }), 404, /no such/);
  });

  test("bad input is refused with its cause and changes nothing", async (t) => {
    const bridge = await startSender(t, { webhooks: { max_endpoints: 1 } });
    const receiver = await Receiver.of(t, bridge);
    const { url, route } = receiver;
    const before = await bridge.call("GET", "webhooks");
    const good = { url, format: "envelope" };
    for (const [body, cause] of [
      [undefined, /missing field `url`/],
      [[url, "pusher"], /JSON object/],
      [{ url }, /missing field `format`/],
      [{ url, format: "xml" }, /`pusher` or `envelope`/],
      [{ ...good, url: "nowhere" }, /url is not valid/],
      [{ ...good, event: ["a"] }, /unknown field `event`/],
      [{ url, format: "pusher", events: ["user.banned"] }, /needs format "envelope"/],
      [{ ...good, events: [""] }, /1 to 200 characters/],
      [{ ...good, events: ["member_added, member_removed"] }, /looks like a list/],
      [{ ...good, events: ["member_added,order"] }, /looks like a list/],
      [{ ...good, events: ["order.paid, order.sent"] }, /looks like a list/],
      [{ ...good, events: Array(101).fill("a") }, /the limit is 100/],
      [{ ...good, channels: ["a*b"] }, /only at its end/],
      [{ ...good, channels: ["a b"] }, /may not contain ' '/],
      [{ ...good, description: "x".repeat(201) }, /the limit is 200/],
      [good, /max_endpoints \(1\)/],
    ]) {
      await refused(bridge.api("POST", "webhooks", body), 400, cause);
    }
    await refused(bridge.api("PATCH", route, { format: "pusher" }), 400, /cannot change/);
    await refused(bridge.api("PATCH", route, { description: "new", channels: ["é"] }), 400, /may not contain/);
    await refused(bridge.api("POST", `${route}/rotate`, { overlap_seconds: 1e9 }), 400, /from 0 to 604800/);
    await refused(bridge.api("GET", `${route}/deliveries?limit=0`), 400, /from 1 to 200/);
    await refused(bridge.api("GET", `${route}/deliveries?before=x`), 400, /before/);
    await refused(bridge.api("POST", `${route}/deliveries/msg_0/redeliver`), 404, /no such delivery/);
    await refused(bridge.api("POST", `${route}/deliveries/%ff/redeliver`), 400, /UTF-8/);
    await refused(bridge.api("PUT", route, {}), 405, /method/);
    await refused(bridge.api("GET", `${route}/nothing`), 404, /./);
    assert.deepEqual(await bridge.call("GET", "webhooks"), before);
  });

  test("a test ping is signed, reports the answer and is logged", async (t) => {
    const bridge = await startSender(t);
    const receiver = await Receiver.of(t, bridge, { answer: 410 });
    const failure = await bridge.call("POST", `${receiver.route}/test`);
    assert.deepEqual([failure.outcome, failure.status, failure.response], ["failed", 410, "status 410"]);
    const { enabled, failed, consecutive_failures } = await bridge.call("GET", receiver.route);
    assert.deepEqual([enabled, failed, consecutive_failures], [true, 0, 0]);

    receiver.answer = 200;
    await bridge.call("PATCH", receiver.route, { enabled: false });
    const success = await bridge.call("POST", `${receiver.route}/test`);
    const { id, type, data } = receiver.verify(receiver.requests[1]);
    assert.deepEqual([id, type, data], [success.id, "endpoint.ping", { endpoint_id: receiver.endpoint.id }]);
    assert.deepEqual(await receiver.logged(bridge, 2), [success, failure]);
    assert.equal((await bridge.call("GET", receiver.route)).last_success_at, success.time);
  });

  test("the log is paged, and deliveries that ran out of retries can be sent again", async (t) => {
    const bridge = await startSender(t, { webhooks: { retry_seconds: [0.05] } });
    const receiver = await Receiver.of(t, bridge, { events: ["order"], answer: 503 });
    await bridge.publish(["a", "b", "c"], "order");
    assert.equal((await receiver.drained(bridge)).failed, 3);

    const first = await bridge.call("GET", `${receiver.route}/deliveries?limit=4`);
    const second = await bridge.call("GET", `${receiver.route}/deliveries?limit=2&before=${first.next}`);
    const log = [...first.deliveries, ...second.deliveries];
    assert.deepEqual([log, second.next], [await receiver.logged(bridge, 6), null]);
    for (const { attempt, outcome, status, time, duration_ms, next_attempt_at } of log) {
      assert.deepEqual([status, outcome], [503, attempt === 1 ? "retrying" : "failed"]);
      assert.ok(duration_ms >= 0 && (attempt === 1 ? next_attempt_at > time : next_attempt_at === null));
    }

    receiver.answer = 200;
    assert.deepEqual(await bridge.call("POST", `${receiver.route}/deliveries/${log[0].id}/redeliver`), { queued: 1 });
    assert.equal((await receiver.received(7))[6].json.id, log[0].id);
    assert.deepEqual(await bridge.call("POST", `${receiver.route}/redeliver`), { queued: 2 });
    assert.equal((await receiver.drained(bridge)).failed, 0);
    const ids = (requests) => new Set(requests.filter(({ json }) => json.type === "order").map(({ json }) => json.id));
    assert.deepEqual(ids(receiver.requests.slice(6)), ids(receiver.requests.slice(0, 6)));
  });

  test("the log is pruned", async (t) => {
    const bridge = await startSender(t, { webhooks: { log_entries: 2 } });
    const receiver = await Receiver.of(t, bridge);
    const pings = [];
    for (let n = 0; n < 5; n++) pings.unshift(await bridge.call("POST", `${receiver.route}/test`));
    await bridge.restart();
    await until(async () => (await receiver.logged(bridge, 1)).length === 2, "a log of two attempts");
    assert.deepEqual(await receiver.logged(bridge, 2), pings.slice(0, 2));
  });

  test("each old secret verifies through its overlap, however often it is rotated, and none without one", async (t) => {
    const bridge = await startSender(t);
    const receiver = await Receiver.of(t, bridge);
    const accepted = async (secrets) => {
      await bridge.call("POST", `${receiver.route}/test`);
      return secrets.map((secret) => {
        try {
          return Boolean(receiver.verify(receiver.requests.at(-1), secret));
        } catch {
          return false;
        }
      });
    };
    const second = await bridge.call("POST", `${receiver.route}/rotate`);
    assert.ok(Date.parse(second.previous_secret_expires_at) > Date.now() + 23 * 3600_000);
    assert.deepEqual(await accepted([receiver.endpoint.secret, second.secret]), [true, true]);
    const secrets = [receiver.endpoint.secret, second.secret];
    while (secrets.length < 5) secrets.push((await bridge.call("POST", `${receiver.route}/rotate`)).secret);
    await refused(bridge.api("POST", `${receiver.route}/rotate`), 409, /4 earlier secrets still sign/);
    assert.deepEqual(await accepted(secrets), Array(5).fill(true));
    const last = await bridge.call("POST", `${receiver.route}/rotate`, { overlap_seconds: 0 });
    assert.deepEqual(await accepted([...secrets, last.secret]), [...Array(5).fill(false), true]);
  });
});
