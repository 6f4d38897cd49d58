// Under any policy that admits the tag, streams are carried and nothing is reported.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { until } from "../support/wait.js";
import { HELPERS, metric, runProxy, startApp, streamInEach } from "./setup.js";

const CSP = "content-security-policy";
const TRUSTED_TYPES = "require-trusted-types-for 'script'";
const INTEGRITY = { "integrity-policy": "blocked-destinations=(script)" };
const CODE = `${HELPERS}; window.violations = []; addEventListener("securitypolicyviolation", (event) => violations.push(event.violatedDirective));`;
const HASH = `sha256-${createHash("sha256").update(CODE).digest("base64")}`;

/** A page's headers, or its `meta`, and who is to hold its link. */
const CASES = [
  [{ [CSP]: "default-src 'self'" }, "worker"],
  [{ [CSP]: "worker-src 'none'" }, "tab"],
  [{ [`${CSP}-report-only`]: "worker-src 'none'" }, "tab"],
  [{ meta: "worker-src 'none'" }, "tab"],
  // The page can load no more of our code, and its worker can.
  [{ meta: "script-src 'nonce-abc'; worker-src 'self'" }, "worker"],
  [{ [CSP]: "script-src 'nonce-abc'" }, "tab"],
  [{ [CSP]: "script-src 'nonce-abc' 'strict-dynamic'" }, "worker"],
  [{ [CSP]: TRUSTED_TYPES }, "worker"],
  [{ [CSP]: `${TRUSTED_TYPES}; trusted-types app tabwire` }, "worker"],
  [{ [CSP]: `${TRUSTED_TYPES}; trusted-types app` }, "trusted types"],
  [INTEGRITY, "worker"],
  [{ ...INTEGRITY, [CSP]: "script-src 'nonce-abc'" }, "tab"],
  [{ "cross-origin-embedder-policy": "require-corp", "cross-origin-opener-policy": "same-origin" }, "worker"],
];

inEachBrowser("policies", (browser) => {
  async function visit(t, { meta, ...headers }) {
    const html = `<!doctype html><head>${meta ? `<meta http-equiv="${CSP}" content="${meta}">` : ""}
      <script nonce="abc" src="/code.js" integrity="${HASH}" crossorigin></script>`;
    const reporting = Object.entries(headers).map(([name, value]) => [
      name,
      name.startsWith(CSP) ? `${value}; report-uri /report` : value,
    ]);
    const app = await startApp(t, {
      "/": (_, response) =>
        response.writeHead(200, { "content-type": "text/html", ...Object.fromEntries(reporting) }).end(html),
      "/code.js": (_, response) => response.setHeader("content-type", "text/javascript").end(CODE),
    });
    const proxy = await runProxy(t, app.url);
    const tab = await browser.open(proxy.url);
    await streamInEach(app, [tab]);
    const assertUnreported = async () =>
      assert.deepEqual([await tab.evaluate(() => violations), app.requestsFor("/report")], [[], []]);
    return { proxy, tab, assertUnreported };
  }

  for (const [headers, expected] of CASES) {
    test(JSON.stringify(headers), async (t) => {
      const { proxy, tab, assertUnreported } = await visit(t, headers);
      const ifEnforced = (await tab.evaluate(() => "trustedTypes" in window)) ? "tab" : "worker";
      const { streams, proxy: link } = await tab.evaluate(() => tabwire.status());
      assert.deepEqual([streams, link.holder], [1, expected === "trusted types" ? ifEnforced : expected]);
      assert.equal(await metric(proxy, "links"), 1);
      await assertUnreported();
      await tab.close();
      await until(async () => (await metric(proxy, "streams")) === 0, "the stream to end with its tab");
    });
  }

  test("where the link's path is not allowed, streams are native", async (t) => {
    const { proxy, tab, assertUnreported } = await visit(t, { [CSP]: "connect-src 127.0.0.1:*/stream/" });
    assert.deepEqual([await tab.evaluate(() => tabwire.ready), await metric(proxy, "links")], [false, 0]);
    await assertUnreported();
  });
});
