// Receivers that are dead, gone or not to be trusted. Every target here is the test's own listener on loopback.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import path from "node:path";
import { describe, test } from "node:test";
import { startBridge } from "../support/bridge.js";
import { tempDir } from "../support/scope.js";
import { until } from "../support/wait.js";
import { Receiver, metric, startSender } from "./receiver.js";

async function selfSigned(t) {
  const folder = await tempDir(t);
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -days 1
    -subj /CN=receiver -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
    -addext extendedKeyUsage=serverAuth`;
  execFileSync("openssl", request.split(/\s+/), { cwd: folder, stdio: "pipe" });
  const [key, cert] = ["key.pem", "cert.pem"].map((name) => readFileSync(path.join(folder, name)));
  return { key, cert, file: path.join(folder, "cert.pem") };
}

describe("failing receivers", { concurrency: true }, () => {
  test("a 410 disables the endpoint and tells the owner three ways; enabling resumes it", async (t) => {
    const bridge = await startSender(t, { webhooks: { retry_seconds: [0] } });
    const gone = await Receiver.of(t, bridge, { events: ["order"], answer: 410 });
    const other = await Receiver.of(t, bridge);
    await bridge.publish("orders", "order", "before");

    const { id } = gone.endpoint;
    const { type, data } = other.verify((await other.received(1))[0]);
    assert.deepEqual([type, data], ["endpoint.disabled", { endpoint_id: id, reason: "gone" }]);
    await until(() => bridge.lines.some((line) => line.includes("endpoint disabled") && line.includes(id)));
    assert.equal(await metric(bridge, 'disabled_total{app="1"}'), 1);
    await until(async () => (await metric(bridge, 'disabled_endpoints{app="1"}')) === 1);
    const { enabled, disabled_reason, backlog } = await bridge.call("GET", gone.route);
    assert.deepEqual([enabled, disabled_reason, backlog], [false, "gone", 1]);

    gone.answer = 200;
    await bridge.publish("orders", "order", "while disabled");
    assert.equal((await bridge.call("PATCH", gone.route, { enabled: true })).consecutive_failures, 0);
    await bridge.publish("orders", "order", "after");
    const events = (await gone.heard(4)).map((event) => event.data.reasons ?? event.data);
    assert.deepEqual(events.toSorted(), [{ disabled: 1 }, "after", "before", "before"]);
  });

  test("a hanging endpoint holds up nothing, and its full backlog is loud", async (t) => {
    const bridge = await startSender(t, { webhooks: { max_backlog: 30, timeout_seconds: 120 } });
    const hanging = await Receiver.of(t, bridge, { events: ["order"], answer: null });
    const well = await Receiver.of(t, bridge, { events: ["order"] });
    for (let round = 1; round <= 4; round++) {
      await bridge.publish([..."abcdefghij"], "order");
      await well.drained(bridge);
    }
    assert.equal(well.requests.length, 40);

    const { backlog, dropped } = await bridge.call("GET", hanging.route);
    assert.deepEqual([backlog, dropped], [30, 10]);
    assert.equal(await metric(bridge, 'dropped_total{app="1"}'), 10);
    assert.equal(await metric(bridge, 'attempts_total{app="1",outcome="delivered"}'), 40);
    await until(async () => (await metric(bridge, 'backlog{app="1"}')) === 30);
    assert.deepEqual(await bridge.stop(), { code: 0, signal: null });
    assert.equal(bridge.lines.filter((line) => line.includes("backlog is full")).length, 1);
  });

  test("by default a private target is refused when it is entered and again when it is used", async (t) => {
    const server = http.createServer();
    let connections = 0;
    server.on("connection", () => connections++);
    const receiver = await Receiver.start(t, server);
    const { port } = new URL(receiver.url);

    const bridge = await startSender(t);
    await receiver.register(bridge, { events: ["order"] });
    await bridge.restart({ webhooks: {} });
    await bridge.publish("orders", "order");
    const [attempt] = await receiver.logged(bridge, 1);
    assert.deepEqual([attempt.outcome, attempt.status], ["retrying", null]);
    assert.match(attempt.error, /allow_private_targets/);

    for (const url of [receiver.url, `https://127.0.0.1:${port}`, `https://localhost:${port}`]) {
      const created = await bridge.api("POST", "webhooks", { url, format: "pusher" });
      const edited = await bridge.api("PATCH", receiver.route, { url });
      assert.deepEqual([created.status, edited.status], [400, 400], url);
      assert.match((await created.json()).message, /allow_private_targets/);
    }
    assert.equal(connections, 0);
  });

  test("HTTPS needs a certificate that the system trusts", { skip: onlyWhereCertFileCounts() }, async (t) => {
    const certificate = await selfSigned(t);
    const receiver = await Receiver.start(t, https.createServer(certificate));
    receiver.url = receiver.url.replace("http:", "https:");
    const ping = async (env) => {
      const bridge = await startBridge(t, { webhooks: { allow_private_targets: true } }, { env });
      await receiver.register(bridge);
      return bridge.call("POST", `${receiver.route}/test`);
    };
    assert.match((await ping({})).error, /certificate/);
    assert.equal((await ping({ SSL_CERT_FILE: certificate.file })).outcome, "delivered");
    assert.equal(receiver.requests.length, 1);
  });
});

function onlyWhereCertFileCounts() {
  return process.platform !== "linux" && "only on Linux does SSL_CERT_FILE add to the trusted roots";
}
