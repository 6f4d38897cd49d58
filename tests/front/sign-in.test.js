// NTLM signs in a connection, so that connection must be one visitor's alone.
import assert from "node:assert/strict";
import http from "node:http";
import { test } from "node:test";
import express from "express";
import ntlm from "express-ntlm";
import { inEachBrowser } from "../support/browser.js";
import { ask } from "../support/http.js";
import { sleep, until } from "../support/wait.js";
import { metric, PAGE, runProxy, startApp } from "./setup.js";

function startIntranet(t) {
  const app = express().use(ntlm());
  app.get("/me", (request, response) => response.send(request.ntlm.UserName));
  app.get("/", (_, response) => response.send(PAGE));
  app.get("/events", async ({ ntlm: { UserName }, query }, response) => {
    await sleep(Number(query.wait));
    response.writeHead(200, { "content-type": "text/event-stream" }).write(`data: ${UserName}\n\n`);
  });
  return startApp(t, app);
}

/** As much of NTLM's first and third messages as a server with no domain controller reads. */
function message(type, user = "") {
  const head = Buffer.alloc(64);
  head.write("NTLMSSP\0");
  head[8] = type;
  head.writeUInt16LE(user.length, 0x24);
  head.writeUInt32LE(head.length, 0x28);
  return `NTLM ${Buffer.concat([head, Buffer.from(user)]).toString("base64")}`;
}

/** One connection to the proxy. */
function connect(t, proxy) {
  const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
  t.after(() => agent.destroy());
  async function me(headers = {}) {
    const { statusCode, body } = await ask(`${proxy.url}/me`, { agent, headers });
    return statusCode === 200 ? String(body) : statusCode;
  }
  async function signIn(user, headers = {}) {
    assert.equal(await me({ ...headers, authorization: message(1) }), 401);
    return me({ ...headers, authorization: message(3, user) });
  }
  return { me, signIn, close: () => agent.destroy() };
}

test("a sign-in holds for its visitor's connection, for nobody else, and ends with it", async (t) => {
  const app = await startIntranet(t);
  app.server.keepAliveTimeout = 0;
  const proxy = await runProxy(t, app.url);
  const [ann, stranger, bob] = [connect(t, proxy), connect(t, proxy), connect(t, proxy)];
  assert.deepEqual([await ann.signIn("ann"), await stranger.me(), await bob.signIn("bob")], ["ann", 401, "bob"]);
  for (let round = 0; round < 50; round++) {
    assert.deepEqual(await Promise.all([ann.me(), stranger.me(), bob.me()]), ["ann", 401, "bob"]);
  }
  ann.close();
  await until(() => app.requests[0].socket.destroyed);
});

test("visitors that a proxy in front sends on one connection do not share a sign-in", async (t) => {
  const front = connect(t, await runProxy(t, (await startIntranet(t)).url));
  const ann = { "x-forwarded-for": "192.0.2.1" };
  assert.equal(await front.signIn("ann", ann), "ann");
  assert.deepEqual([await front.me({ "x-forwarded-for": "192.0.2.2" }), await front.me(ann)], [401, "ann"]);
});

test("a connection that has carried Negotiate is never lent to another visitor", async (t) => {
  const app = await startApp(t, ({ headers, socket }, response) => {
    socket.user ??= headers.authorization;
    response.end(socket.user ?? "nobody");
  });
  const proxy = await runProxy(t, app.url);
  const ann = connect(t, proxy);
  assert.equal(await ann.me({ authorization: "negotiate YII=" }), "negotiate YII=");
  assert.deepEqual([await connect(t, proxy).me(), await ann.me()], ["nobody", "negotiate YII="]);
});

// The other engines ask for the password in a dialog, which a test cannot answer.
inEachBrowser(
  "NTLM",
  (browser) => {
    test("a browser's streams are signed in and carried, whether their heads are prompt or late", async (t) => {
      const proxy = await runProxy(t, (await startIntranet(t)).url);
      const tab = await browser.open(proxy.url.replace("//", "//ann:password@"));
      await tab.navigate(`${proxy.url}/?signed-in`);
      await tab.evaluate(() => {
        window.names = [];
        for (const wait of [0, 1, 2, 3, 4, 5, 700, 701]) {
          new EventSource(`/events?wait=${wait}`).addEventListener("message", ({ data }) => names.push(data));
        }
      });
      await tab.until(() => names.length === 8);
      assert.deepEqual(await tab.evaluate("names"), Array(8).fill("ann"));
      await until(async () => (await metric(proxy, "streams")) === 8, "the streams to be carried");
      assert.equal(await tab.evaluate(() => fetch("/me").then((response) => response.text())), "ann");
      assert.equal(await connect(t, proxy).me(), 401);
    });
  },
  ["chromium"],
);
