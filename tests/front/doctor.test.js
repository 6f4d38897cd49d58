// `tabwire doctor`, before sites that each have one thing wrong.
import assert from "node:assert/strict";
import { test } from "node:test";
import { tabwire } from "../bridge/helpers.js";
import { startNginx } from "../support/nginx.js";
import { freePort } from "../support/scope.js";
import { HTML, PAGE, runProxy, startApp } from "./setup.js";

const doctor = (url, ...words) => tabwire(["doctor", url, ...words]);

/** Checks that the doctor finds exactly these problems. */
async function assertProblems(url, ...expected) {
  const { code, stdout, stderr } = await doctor(url);
  const problems = stdout.split("\n").filter((line) => line.startsWith("PROBLEM"));
  assert.deepEqual([code, problems.length], [expected.length > 0 ? 1 : 0, expected.length], stdout + stderr);
  expected.forEach((pattern, index) => assert.match(problems[index], pattern));
}

/** Its pages take their headers from the query, but for `page`, which is the body. */
async function startSite(t) {
  const app = await startApp(t, ({ url, headers }, response) => {
    const { page = PAGE, ...head } = Object.fromEntries(new URL(url, "http://app.test").searchParams);
    if (url.startsWith("/private") && headers.cookie !== "session=1") response.writeHead(401).end();
    else response.writeHead(head.location ? 302 : 200, { ...HTML, ...head }).end(page);
  });
  const proxy = await runProxy(t, app.url);
  return { app, proxy, at: (head) => `${proxy.url}/?${new URLSearchParams(head)}` };
}

test("a sound site passes, behind a redirect or a sign-in too", async (t) => {
  const { proxy, at } = await startSite(t);
  await assertProblems(at({ location: "/next" }));
  await assertProblems(at({ "content-security-policy": "default-src 'self'" }));
  await assertProblems(`${proxy.url}/private`, /401.*--header/);
  const { code, stdout } = await doctor(`${proxy.url}/private`, "--header", "Cookie: session=1");
  assert.equal(code, 0, stdout);
  assert.match(stdout, /Carried.*EventSource.*Not carried.*one connection/s);
});

test("it says why a page has no tag, or cannot use it", async (t) => {
  const { app, proxy, at } = await startSite(t);
  const policy = (text) => at({ "content-security-policy": text });
  await assertProblems(`http://127.0.0.1:${await freePort()}`, /no answer.*refused/);
  await assertProblems(app.url, /no tag.*does not pass through/, /Route \/_tabwire\//);
  await assertProblems(at({ "cache-control": "no-transform" }), /no tag.*no-transform/);
  await assertProblems(at({ location: "https://login.test/" }), /redirects to https:\/\/login.test/);
  await assertProblems(policy("script-src 'sha256-abc'; worker-src 'self'"), /no tag.*script-src/);
  await assertProblems(policy("connect-src https://api.test"), /connect-src/);
  await assertProblems(policy("script-src 'nonce-abc'"), /worker-src/);
  await assertProblems(at({ page: `<meta http-equiv=Content-Security-Policy content="worker-src 'none'">` }), /worker/);

  const byHand = { page: `<script src="${proxy.url}/_tabwire/tabwire.js"></script>` };
  await assertProblems(`${app.url}/?${new URLSearchParams(byHand)}`);
  const blocked = { ...byHand, "content-security-policy": "script-src 'self'; worker-src data:" };
  await assertProblems(`${app.url}/?${new URLSearchParams(blocked)}`, /blocks the tag/);
});

test("it finds a hop that buffers, compresses, drops the mark or splits a link", async (t) => {
  const { app, proxy } = await startSite(t);
  const servers = [proxy, await runProxy(t, app.url)].map(({ port }) => `server 127.0.0.1:${port};`).join(" ");
  const http = `upstream split { ${servers} } upstream hashed { hash $http_tabwire_link; ${servers} }`;
  async function assertBehind(directives, ...expected) {
    await assertProblems((await startNginx(t, `location / { ${directives} }`, { http })).url, ...expected);
  }
  const pass = `proxy_pass ${proxy.url};`;
  await Promise.all([
    assertBehind("proxy_pass http://hashed;"),
    assertBehind("proxy_pass http://split;", /several nodes.*Tabwire-Link/),
    assertBehind(`${pass} proxy_ignore_headers X-Accel-Buffering;`, /holds the link's bytes back/),
    assertBehind(`${pass} gzip on; gzip_types *;`, /compresses the link/),
    assertBehind(`${pass} proxy_set_header Tabwire-Link "";`, /with its mark/),
  ]);
});
