// The scenarios of `npm run chaos` that are quick, with a small crowd.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { check, checkWebhooks } from "./chaos/checker.js";
import { chaos } from "./chaos/run.js";
import { SCENARIOS } from "./chaos/scenarios.js";

const QUICK = [
  "nodes die",
  "nodes and a durable Redis die",
  "nodes die and Redis forgets",
  "nodes die and Sentinel fails over",
  "streams of many channels are cut at once",
];

describe("the promise holds when", { concurrency: 2 }, () => {
  for (const name of QUICK) {
    test(name, async (t) => {
      const scenario = { ...SCENARIOS[name], streams: 12 };
      const { breaches, ...counts } = await chaos(t, scenario, { seed: 1, seconds: 0 });
      t.diagnostic(JSON.stringify(counts));
      assert.deepEqual(breaches, []);
      assert.ok(counts.acknowledged > 5 && counts.resumes >= 6, "the faults met real traffic");
      if (!scenario.sparesNodes) assert.ok(counts.retried > 0, "a publisher had to retry");
      assert.equal(counts.gaps > 0, scenario.gaps !== "none");
    });
  }
});

test("the checker finds each kind of breach", () => {
  const attempt = (data) => ({ channel: "a", data, at: 1, acknowledged: data !== "?", retried: data === "x" });
  const entry = (data) =>
    ({ "-": { gap: ["a"], at: 2 }, "<": { gap: ["a"], at: 0 }, _: { gap: ["b"] } })[data] ?? { channel: "a", data };
  const judge = (logs, gaps = "in place") => {
    const subscribers = logs.map((log) => ({ channels: ["a"], log: [...log].map(entry) }));
    return check({ publishers: [[..."12?3"].map(attempt), [attempt("x")]], subscribers, gaps }).join();
  };
  for (const sound of ["123x", "x123?", "1-3x", "-", "x-123x"]) assert.equal(judge([sound]), "", sound);
  for (const unexcused of ["13x", "-13x", "13-x", "1_3x", "12x"]) assert.match(judge([unexcused]), /no gap/, unexcused);
  assert.equal(judge(["13-x"], "late"), "");
  for (const early of ["-13x", "1<3x"]) assert.match(judge([early], "late"), /no gap/, early);
  for (const repeat of ["1223x", "12-23x", "x123x"]) assert.match(judge([repeat]), /twice/, repeat);
  assert.match(judge(["132x"]), /out of order/);
  assert.match(judge(["123xy"]), /not meant/);
  assert.match(judge(["123x", "12x3"], "none"), /unlike another/);
  assert.match(judge(["123x-"], "none"), /needless gap/);
});

test("the checker lets a webhook come again, but only under its own id", () => {
  const judge = (...ids) =>
    checkWebhooks(
      ["x"],
      ids.map((id) => ({ id, type: "e", data: "x" })),
    ).length;
  assert.deepEqual([judge(1), judge(1, 1), judge(), judge(1, 2)], [0, 0, 1, 1]);
});
