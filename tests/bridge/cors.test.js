import assert from "node:assert/strict";
import test from "node:test";
import { startBridge } from "../support/bridge.js";
import { connect, openSocket } from "../support/socket.js";
import { listen, openStream, streamUrl } from "../support/sse.js";
import { refused } from "./helpers.js";

const LISTED = "https://app.example.com";
const LOOK_ALIKES = ["https://app.example.com.evil.test", "http://app.example.com", `${LISTED}:8443`, "null"];

const preflight = (bridge, route, origin, method, headers) =>
  fetch(`${bridge.url}/app/${bridge.app.key}/${route}`, {
    method: "OPTIONS",
    headers: { origin, "access-control-request-method": method, "access-control-request-headers": headers },
  });

for (const [name, app] of [
  ["unset", {}],
  ["*", { allowed_origins: ["*"] }],
]) {
  test(`with allowed_origins ${name}, any origin may read, never with credentials`, async (t) => {
    const bridge = await startBridge(t, { app });
    const { headers } = await listen(t, bridge, ["a"], { headers: { origin: LISTED } });
    assert.ok(["*", LISTED].includes(headers["access-control-allow-origin"]));
    assert.equal(headers["access-control-allow-credentials"], undefined);
    await connect(t, bridge, ["a"], { origin: LISTED });
  });
}

test("a listed origin may read streams and errors, with credentials", async (t) => {
  const bridge = await startBridge(t, { app: { allowed_origins: [LISTED] } });
  for (const channel of ["a", "not a channel"]) {
    const { headers } = await openStream(t, streamUrl(bridge, [channel]), { headers: { origin: LISTED } });
    assert.equal(headers["access-control-allow-origin"], LISTED);
    assert.equal(headers["access-control-allow-credentials"], "true");
    assert.match(headers.vary, /origin/i);
  }
  await connect(t, bridge, ["a"], { origin: LISTED });
});

test("preflights allow the headers that SSE clients and POSTs send", async (t) => {
  const bridge = await startBridge(t, { app: { allowed_origins: [LISTED] } });
  for (const [route, method, header] of [
    ["sse", "GET", "last-event-id"],
    ["sse", "GET", "authorization"],
    ["subscribe", "POST", "content-type"],
  ]) {
    const { ok, headers } = await preflight(bridge, route, LISTED, method, header);
    assert.ok(ok);
    assert.equal(headers.get("access-control-allow-origin"), LISTED);
    assert.match(headers.get("access-control-allow-headers"), new RegExp(header, "i"));
  }
});

test("with a list, every other origin is refused on every transport", async (t) => {
  const bridge = await startBridge(t, { app: { allowed_origins: [LISTED] } });
  const { token } = await listen(t, bridge);
  for (const origin of LOOK_ALIKES) {
    const stream = await openStream(t, streamUrl(bridge, ["a"]), { headers: { origin } });
    await refused(stream, 403, "forbidden");
    assert.equal(stream.headers["access-control-allow-credentials"], undefined);
    const post = { method: "POST", headers: { origin }, body: JSON.stringify({ token, channel: "a" }) };
    await refused(fetch(`${bridge.url}/app/${bridge.app.key}/subscribe`, post), 403, "forbidden");
    const socket = await openSocket(t, bridge, { origin });
    assert.equal((await socket.next()).json.code, 4009);
    assert.equal(await socket.closed(), 4009);
  }
});

test("a list does not shut out the bridge's own origin", async (t) => {
  const bridge = await startBridge(t, { app: { allowed_origins: [LISTED] } });
  await listen(t, bridge, ["a"], { headers: { origin: bridge.url } });
  await connect(t, bridge, ["a"], { origin: bridge.url });
});
