import assert from "node:assert/strict";
import http from "node:http";
import { text } from "node:stream/consumers";
import test from "node:test";
import { APP, startBridge } from "../support/bridge.js";
import { launch } from "../support/browser.js";
import { channelAuth } from "../support/pusher.js";
import { listen as serve } from "../support/scope.js";
import { listen, openStream, streamUrl } from "../support/sse.js";
import { askedToRetry, fence, payloads, refused } from "./helpers.js";

const LISTED = "https://app.example.com";
const ADA = { user_id: "ada", user_info: { name: "Ada" } };
const VIEWER = { cookie: "session=ada; XSRF-TOKEN=a%2Bb%3D", authorization: "Bearer ada", referer: `${LISTED}/page` };

const sign = ({ socket_id, channel_name }) =>
  channelAuth(APP, socket_id, channel_name, channel_name.startsWith("presence-") ? ADA : undefined);

/** An app whose auth endpoint records its requests. `answer` gives `[status, body, headers]`; by default it signs. */
async function startApp(t) {
  const app = { requests: [], answer: (form) => [200, sign(form)] };
  const server = http.createServer(async (request, response) => {
    if (request.method === "GET" && request.url !== "/auth") {
      return response.writeHead(200, { "content-type": "text/html" }).end("<title>app</title>");
    }
    const form = Object.fromEntries(new URLSearchParams(await text(request)));
    app.requests.push({ url: request.url, headers: request.headers, form });
    const [status, body = "", headers] = app.answer(form, request.headers);
    if (!status) return request.socket.destroy();
    response.writeHead(status, headers).end(typeof body === "string" ? body : JSON.stringify(body));
  });
  return Object.assign(app, { url: await serve(t, server) });
}

async function start(t, settings) {
  const app = await startApp(t);
  return { app, bridge: await startBridge(t, { app: { auth_endpoint: `${app.url}/auth`, ...settings } }) };
}

test("private and presence channels in the URL are signed by the app's own endpoint", async (t) => {
  const { app, bridge } = await start(t);
  const stream = await listen(t, bridge, ["a", "private-a", "presence-a"]);
  assert.deepEqual(
    new Set(app.requests.map(({ form }) => form)),
    new Set(["private-a", "presence-a"].map((channel_name) => ({ socket_id: stream.socketId, channel_name }))),
  );
  assert.match(app.requests[0].headers["content-type"], /^application\/x-www-form-urlencoded/);
  assert.deepEqual(stream.confirmed[2].json.me, { id: "ada", info: { name: "Ada" } });
  await fence(bridge, "private-a", stream);
});

test("a resume is authorised afresh: a cursor grants no access", async (t) => {
  const { app, bridge } = await start(t);
  const { cursor } = await listen(t, bridge, ["private-a"]);
  await bridge.publish("private-a", "e", "secret");
  assert.deepEqual(payloads(await (await listen(t, bridge, ["private-a"], { cursor })).take(1)), ["secret"]);
  app.answer = () => [403];
  const headers = { "last-event-id": cursor };
  await refused(openStream(t, streamUrl(bridge, ["private-a"]), { headers }), 403, "forbidden");
});

test("one denied channel refuses the whole URL, and no redirect is followed", async (t) => {
  const { app, bridge } = await start(t);
  const watcher = await listen(t, bridge, ["a"]);
  for (const status of [302, 307, 401, 403, 419]) {
    app.answer = (form) => (form.channel_name === "private-no" ? [status, "", { location: "/x" }] : [200, sign(form)]);
    const stream = openStream(t, streamUrl(bridge, ["presence-a", "private-no"]));
    assert.match(await refused(stream, 403, "forbidden"), /private-no/);
  }
  assert.ok(app.requests.every(({ url }) => url === "/auth"));
  await fence(bridge, "a", watcher);
  assert.deepEqual(await bridge.call("GET", "channels"), { channels: { a: {} } });
});

test("a 200 is not enough: the signature must be right", async (t) => {
  const { app, bridge } = await start(t);
  for (const forge of [
    () => "<html>Please log in</html>",
    (form) => sign({ ...form, socket_id: "1.1" }),
    (form) => sign({ ...form, channel_name: "presence-other" }),
    (form) => ({ ...sign(form), channel_data: '{"user_id":"admin"}' }),
  ]) {
    app.answer = (form) => [200, forge(form)];
    await refused(openStream(t, streamUrl(bridge, ["presence-a"])), 403, "forbidden");
  }
});

test("an endpoint in trouble is a temporary error, so that EventSource comes back", async (t) => {
  const { app, bridge } = await start(t);
  for (const answer of [[500], [503], [429], [], [200, " ".repeat(8 << 20)]]) {
    app.answer = () => answer;
    await askedToRetry(await openStream(t, streamUrl(bridge, ["private-a"])));
  }
});

for (const [who, allowed_origins, headers, forwarded] of [
  ["a same-origin page", undefined, { "sec-fetch-site": "same-origin" }, true],
  ["a listed origin", [LISTED], { origin: LISTED, "sec-fetch-site": "cross-site" }, true],
  ["another origin, with no list", undefined, { origin: LISTED, "sec-fetch-site": "cross-site" }, false],
  ["another origin, with *", ["*"], { origin: LISTED, "sec-fetch-site": "cross-site" }, false],
  ["a sibling subdomain", undefined, { origin: LISTED, "sec-fetch-site": "same-site" }, false],
  ["an opaque origin", undefined, { origin: "null" }, false],
  ["a cross-site tag, which sends no Origin", undefined, { "sec-fetch-site": "cross-site" }, false],
  ["the same on plain HTTP, where only the Referer tells", undefined, {}, false],
]) {
  test(`the viewer's credentials are ${forwarded ? "forwarded" : "withheld"} for ${who}`, async (t) => {
    const { app, bridge } = await start(t, allowed_origins && { allowed_origins });
    await listen(t, bridge, ["private-a"], { headers: { ...VIEWER, ...headers, "x-other": "1" } });
    const expected = { ...VIEWER, origin: headers.origin, "x-xsrf-token": "a+b=" };
    for (const [name, value] of Object.entries(expected)) {
      assert.equal(app.requests[0].headers[name], forwarded ? value : undefined, name);
    }
    assert.equal(app.requests[0].headers["x-other"], undefined);
  });
}

test("in a browser, the viewer's cookie works for the app's page and for no other", async (t) => {
  const [app, stranger] = [await startApp(t), await startApp(t)];
  app.answer = (form, { cookie }) => (cookie === "session=ada" ? [200, sign(form)] : [403]);
  const auth_endpoint = `${app.url}/auth`;
  const listing = await startBridge(t, { app: { auth_endpoint, allowed_origins: [app.url] } });
  const open = await startBridge(t, { app: { auth_endpoint } });
  const browser = await launch(t);
  const outcome = (tab, bridge) =>
    tab.evaluate(
      (url) =>
        new Promise((resolve) => {
          const source = new EventSource(url, { withCredentials: true });
          source.addEventListener("pusher:subscription_succeeded", () => resolve("subscribed"));
          source.addEventListener("error", () => resolve(source.readyState === EventSource.CLOSED && "refused"));
        }),
      streamUrl(bridge, ["private-a"]),
    );

  const own = await browser.open(app.url);
  await own.evaluate(() => void (document.cookie = "session=ada"));
  assert.equal(await outcome(own, listing), "subscribed");
  assert.equal(await outcome(await browser.open(`${open.url}/healthz`), open), "subscribed");

  // Cookies ignore the port, so the browser does send this one to the bridge on the stranger's behalf.
  app.requests.length = 0;
  const foreign = await browser.open(stranger.url);
  assert.equal(await outcome(foreign, listing), "refused");
  assert.equal(await outcome(foreign, open), "refused");
  const blind = (url) => fetch(url, { mode: "no-cors", credentials: "include" }).then(() => {});
  await foreign.evaluate(blind, streamUrl(open, ["presence-a"]));
  assert.deepEqual(
    app.requests.map(({ headers }) => headers.cookie),
    [undefined, undefined],
  );
});
