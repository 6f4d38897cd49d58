// Nothing that was acknowledged is lost to kill -9.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { connect } from "../support/socket.js";
import { Receiver, startSender } from "./receiver.js";

const EVENTS = 2000;
const BATCH = 10;
const PUBLISHERS = 4;
const KILLS = 4;

/** A seeded coin (the Park-Miller generator). */
function coin(state) {
  return () => (state = (state * 48271) % 2147483647) > 2 ** 30;
}

describe("a killed bridge", { concurrency: true }, () => {
  test("2,000 events reach a receiver that fails half the time", async (t) => {
    // With 60 tries, the chance that any of the events fails them all is below 1e-14.
    const bridge = await startSender(t, { webhooks: { retry_seconds: Array(59).fill(0.05) } });
    const fails = coin(20_260_101);
    const receiver = await Receiver.of(t, bridge, { events: ["order"], answer: () => (fails() ? 500 : 200) });

    let running = Promise.resolve();
    const backlogsAtKill = [];
    const crash = async () => {
      backlogsAtKill.push((await bridge.call("GET", receiver.route)).backlog);
      await bridge.kill();
      await bridge.start();
    };

    // A publish that a kill cuts off is given up, never repeated, so that no second copy can cover for a lost one.
    const acknowledged = [];
    let next = 0;
    const publisher = async () => {
      while (acknowledged.length < EVENTS) {
        await running;
        const numbers = Array.from({ length: BATCH }, () => next++);
        const batch = numbers.map((n) => ({ channel: `orders-${n % 7}`, name: "order", data: JSON.stringify({ n }) }));
        const response = await bridge.api("POST", "batch_events", { batch }).catch(() => undefined);
        if (!response) continue;
        assert.equal(response.status, 200);
        acknowledged.push(...numbers);
        if (acknowledged.length % (EVENTS / KILLS) === 0) running = running.then(crash);
      }
    };
    await Promise.all(Array.from({ length: PUBLISHERS }, publisher));
    await running;
    const { failed, dropped } = await receiver.drained(bridge, 300_000);

    const accepted = receiver.requests.filter(({ status }) => status === 200);
    const arrived = new Set(accepted.map(({ json }) => json.data.n));
    assert.deepEqual(
      { missing: acknowledged.filter((n) => !arrived.has(n)), failed, dropped },
      { missing: [], failed: 0, dropped: 0 },
    );
    assert.equal(backlogsAtKill.length, KILLS);
    assert.ok(Math.min(...backlogsAtKill) > 0, "each kill found deliveries waiting");
    assert.ok(Math.abs(accepted.length / receiver.requests.length - 0.5) < 0.04);

    const ids = new Map();
    for (const request of receiver.requests) {
      const { id, data } = receiver.verify(request);
      assert.equal(ids.get(data.n) ?? id, id, "an event keeps its id");
      ids.set(data.n, id);
    }
    assert.equal(new Set(ids.values()).size, ids.size, "no two events share an id");
    t.diagnostic(
      `${acknowledged.length} acknowledged, ${receiver.requests.length} requests, ` +
        `${accepted.length - arrived.size} accepted twice, backlogs at the kills: ${backlogsAtKill}`,
    );
  });

  test("members who were present are reported gone unless they return", async (t) => {
    const bridge = await startSender(t);
    const receiver = await Receiver.of(t, bridge, { events: ["member_added", "member_removed"] });
    await (await connect(t, bridge)).subscribe("presence-room", { user_id: "ada" });
    await receiver.logged(bridge, 1);
    await bridge.kill();
    await bridge.start();
    const events = (await receiver.heard(2)).map(({ type, data }) => `${type} ${data.user_id}`);
    assert.deepEqual(events, ["member_added ada", "member_removed ada"]);
  });
});
