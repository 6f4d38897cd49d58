import assert from "node:assert/strict";
import test from "node:test";
import { chaos, SCENARIOS } from "./chaos.js";
import { check } from "./checker.js";

for (const [name, scenario] of Object.entries(SCENARIOS)) {
  test(`the promise holds while ${name}`, async (t) => {
    const { breaches, ...counts } = await chaos(t, scenario, { seed: 1, seconds: 0 });
    t.diagnostic(JSON.stringify(counts));
    assert.deepEqual(breaches, []);
    assert.ok(counts.acknowledged > 20 && counts.resumes >= 6, "the faults met real traffic");
    assert.equal(counts.gaps > 0, scenario.gapsAllowed);
  });
}

test("the checker finds each kind of breach", () => {
  const attempts = (text) => [...text].map((data) => ({ channel: "a", data, acknowledged: data !== "?" }));
  const entry = (data) => ({ "-": { gap: ["a"] }, _: { gap: ["b"] } })[data] ?? { channel: "a", data };
  const judge = (logs, gapsAllowed = true) => {
    const subscribers = logs.map((log) => ({ channels: ["a"], log: [...log].map(entry) }));
    return check({ publishers: [attempts("12?3"), attempts("x")], subscribers, gapsAllowed }).join();
  };
  for (const sound of ["123x", "x123?", "1-3x", "-"]) assert.equal(judge([sound]), "", sound);
  for (const unexcused of ["13x", "-13x", "13-x", "1_3x", "12x"]) assert.match(judge([unexcused]), /no gap/, unexcused);
  assert.match(judge(["1223x"]), /2 twice/);
  assert.match(judge(["132x"]), /out of order/);
  assert.match(judge(["123xy"]), /not meant/);
  assert.match(judge(["123x", "12x3"]), /unlike another/);
  assert.match(judge(["123x-"], false), /needless gap/);
});
