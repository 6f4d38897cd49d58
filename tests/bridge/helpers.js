// What the bridge's, Pusher's and the cluster's tests share.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import net from "node:net";
import path from "node:path";
import { program } from "../../scripts/programs.js";
import { BINARY } from "../support/bridge.js";
import { Child } from "../support/process.js";
import { tempDir } from "../support/scope.js";
import { Inbox, openStream, parsed, streamUrl } from "../support/sse.js";

export const METRICS_TOKEN = "test-metrics-token-0123456789abcdef";
export const OTHER_APP = {
  id: "2",
  key: "other-key",
  secret: "other-secret",
  api_token: "other-token-0123456789abcdef",
};

export const range = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index);
export const names = (events) => events.map(({ event }) => event);
export const payloads = (events) => events.map(({ data }) => data);

/** Publishes a marker and waits for it, so that a test can say what did not arrive before it. */
export async function fence(bridge, channel, ...inboxes) {
  await bridge.publish(channel, "fence");
  await Promise.all(inboxes.map((inbox) => inbox.next("fence")));
}

/** Publishes each value in turn as an event named `e`. */
export async function publishEach(bridge, channel, values) {
  for (const value of values) await bridge.publish(channel, "e", String(value));
}

/** Publishes about `megabytes` in batches of ten events named `bulk`, and gives their number. */
export async function flood(bridge, channel, megabytes, afterBatch = () => {}) {
  const batches = megabytes * 10;
  for (const batch of range(batches)) {
    const events = range(10, batch * 10).map((n) => ({ channel, name: "bulk", data: String(n).padEnd(10_000) }));
    await bridge.call("POST", "batch_events", { batch: events });
    await afterBatch(batch * 10 + 10);
  }
  return batches * 10;
}

/** A stream in a format with cursors. Its `frame()` gives the next envelope, and `send` posts frames. */
export async function openFormat(t, bridge, format, query) {
  const stream = await openStream(t, streamUrl(bridge, [], { query: { format, ...query } }));
  const frame = async () => (await stream.next()).json;
  const greeting = await frame();
  const { socket_id: socketId, token = greeting.token } = parsed(greeting.data);
  const send = (...frames) => stream.post("send", { frames: frames.map((each) => JSON.stringify(each)) });
  return Object.assign(stream, { frame, send, socketId, token });
}

/** Asserts an error answer, given a `Response`, a `Stream` or `{status, body}`, and gives its message. */
export async function refused(answer, status, error) {
  answer = await answer;
  if (answer instanceof Inbox && answer.status !== 200) await answer.end();
  const text = answer instanceof Response ? await answer.text() : (answer.text ?? JSON.stringify(answer.body));
  assert.equal(answer.status, status, `expected ${status}, got ${answer.status}: ${text}`);
  const body = JSON.parse(text);
  assert.equal(body.error, error);
  assert.ok(body.message, "the error has a message");
  return body.message;
}

/** Asserts the SSE route's temporary error: a 200 that only tells the client when to come back. */
export async function askedToRetry(stream) {
  assert.equal(stream.status, 200);
  assert.match(stream.headers["content-type"], /^text\/event-stream/);
  await stream.end();
  assert.ok(stream.retry > 0, `no retry line in ${JSON.stringify(stream.text)}`);
  assert.deepEqual(stream.named("pusher:connection_established"), []);
}

/** A TCP connection to the bridge that has sent `request`. What comes back gathers in `text`. */
export function rawRequest(t, bridge, request) {
  const socket = net.connect(bridge.port, "127.0.0.1");
  const reply = Object.assign(new Inbox(), { socket, text: "" });
  t.after(() => socket.destroy());
  socket.on("data", (chunk) => {
    reply.text += chunk;
    reply.changed();
  });
  socket.on("error", () => {}).on("close", () => reply.finish());
  socket.write(request);
  return reply;
}

/** Runs a program to its end and gives `{code, stdout, stderr}`. */
export function run(command, args, { env, ...options } = {}) {
  return new Promise((resolve) => {
    execFile(command, args, { timeout: 60_000, env: { ...process.env, ...env }, ...options }, (error, stdout, stderr) =>
      resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
  });
}

export const tabwire = (args, options) => run(BINARY, args, options);

/** Stops the bridge and runs it again, on the same port and folder, under a shell's `ulimit`. */
export async function restartUnder(t, bridge, limit) {
  await bridge.stop();
  const script = `ulimit ${limit}; exec "$@"`;
  const child = new Child(t, "sh", ["-c", script, "sh", BINARY, "serve", "--config", bridge.configFile]);
  await child.printed(/tabwire listening on/);
  return child;
}

/** One sample of /metrics, by its name and labels as printed. The label of the first app may be left out. */
export async function metric(bridge, sample) {
  const response = await fetch(`${bridge.url}/metrics`, { headers: { authorization: `Bearer ${METRICS_TOKEN}` } });
  const text = await response.text();
  const withoutApp = (line) => line.replace('{app="1"}', "").replace('{app="1",', "{");
  const line = text.split("\n").find((each) => [each, withoutApp(each)].some((form) => form.startsWith(`${sample} `)));
  assert.ok(line, `${sample} is not in:\n${text}`);
  return Number(line.split(" ")[1]);
}

/** A new authority and a certificate from it for 127.0.0.1: the files `cert`, `key` and `caFile`, and the PEM `ca`. */
export async function certificate(t) {
  const cwd = await tempDir(t);
  const request = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
  for (const rest of [
    "-subj /CN=test-authority -keyout ca.key -out ca.pem",
    "-subj /CN=127.0.0.1 -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key " +
      "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE",
  ]) {
    const { code, stderr } = await run(program("openssl"), `${request} ${rest}`.split(" "), { cwd });
    assert.equal(code, 0, stderr);
  }
  const [cert, key, caFile] = ["cert.pem", "key.pem", "ca.pem"].map((name) => path.join(cwd, name));
  return { cert, key, caFile, ca: await readFile(caFile) };
}
