// A push service on loopback, and what the tests of this folder share. It checks VAPID with jose and decrypts with
// http_ece, so it has no code in common with the bridge.
import assert from "node:assert/strict";
import { createECDH, randomBytes } from "node:crypto";
import http from "node:http";
import { buffer } from "node:stream/consumers";
import Beams from "@pusher/push-notifications-server";
import ece from "http_ece";
import { importJWK, jwtVerify } from "jose";
import { startBridge } from "../support/bridge.js";
import { listen } from "../support/scope.js";
import { until } from "../support/wait.js";

export const SUBJECT = "mailto:push@example.com";

/** A bridge with Web Push on, that may send to loopback. */
export async function startPushBridge(t, { push, app, webhooks, ...config } = {}) {
  const bridge = await startBridge(t, {
    ...config,
    app: { ...app, push: { subject: SUBJECT, ...push } },
    webhooks: { allow_private_targets: true, ...webhooks },
  });
  await until(async () => (await fetch(`${bridge.url}/readyz`)).ok, "a ready bridge");
  return bridge;
}

/** Beams' server SDK, pointed at the bridge. */
export function beams(bridge, secretKey = bridge.app.secret) {
  return new Beams({ instanceId: bridge.app.id, secretKey, endpoint: "127.0.0.1", port: bridge.port });
}

export const notice = (title, fields) => ({ web: { notification: { title }, ...fields } });

/** Calls a device route as a browser would, and gives the status beside the answer's fields. */
export async function deviceApi(bridge, method, route, body, token) {
  const response = await fetch(`${bridge.url}/device_api/v1/instances/${bridge.app.id}/${route}`, {
    method,
    headers: token ? { authorization: `Bearer ${token}` } : {},
    body: JSON.stringify(body),
  });
  return { status: response.status, ...(await response.json()) };
}

export const publicKey = async (bridge) => (await deviceApi(bridge, "GET", "web-vapid-public-key")).vapidPublicKey;

/** Waits until the bridge has nothing left to push. */
export function drained(bridge, timeout) {
  return until(async () => (await bridge.call("GET", "push")).backlog === 0, "an empty backlog", { timeout });
}

export const attempts = async (bridge, query = "") => (await bridge.call("GET", `push/deliveries${query}`)).deliveries;

export class PushService {
  /** By the path of their endpoints. */
  #devices = new Map();
  #verified = new Map();
  /** What was wrong with each request that it refused. */
  errors = [];
  accepted = 0;

  static async start(t, { subject = SUBJECT } = {}) {
    const service = Object.assign(new PushService(), { subject });
    service.url = await listen(
      t,
      http.createServer((request, response) => service.#handle(request, response)),
    );
    t.after(() => assert.deepEqual(service.errors, []));
    return service;
  }

  /** An endpoint that takes messages signed by `key`. `onMessage` gets each still encrypted, and may give an answer. */
  addEndpoint(key, onMessage) {
    const path = `/${randomBytes(12).toString("hex")}`;
    this.#devices.set(path, { key, onMessage });
    return this.url + path;
  }

  /** Plays a browser that subscribes. */
  subscribe(key, keys = newKeys()) {
    const device = new Device(keys);
    device.endpoint = this.addEndpoint(key, (body, headers) => device.receive(body, headers));
    return device;
  }

  /** Subscribes, and registers with the bridge. */
  async register(bridge, { user, interests } = {}) {
    const device = this.subscribe(await publicKey(bridge));
    const token = user && beams(bridge).generateToken(user).token;
    const answer = await deviceApi(bridge, "POST", "devices/web", { token: device.token, interests }, token);
    assert.equal(answer.status, 200, answer.message);
    return Object.assign(device, { id: answer.id });
  }

  async #handle(request, response) {
    // A bridge that is killed leaves requests unfinished.
    const body = await buffer(request).catch(() => undefined);
    if (!body) return;
    try {
      const { key, onMessage } = this.#devices.get(request.url);
      const { sub } = await this.#checkVapid(request.headers.authorization, key);
      const quirk = vendorsRefusal(request.headers, sub);
      assert.equal(request.headers["content-encoding"], "aes128gcm");
      assert.match(request.headers.ttl, /^\d+$/);
      assert.ok(body.length <= 4096);
      const { status = 201, headers } = quirk ?? (await onMessage(body, request.headers)) ?? {};
      if (status === 201) this.accepted++;
      response.writeHead(status, headers).end();
    } catch (error) {
      this.errors.push(error.message);
      response.writeHead(400).end();
    }
  }

  async #checkVapid(authorization, expectedKey) {
    const [, token, key] = /^vapid t=([^,]+), k=(.+)$/.exec(authorization);
    assert.equal(key, expectedKey);
    if (this.#verified.has(authorization)) return this.#verified.get(authorization);
    const point = Buffer.from(key, "base64url");
    const [x, y] = [point.subarray(1, 33), point.subarray(33)].map((half) => half.toString("base64url"));
    const jwk = await importJWK({ kty: "EC", crv: "P-256", x, y }, "ES256");
    const { payload } = await jwtVerify(token, jwk, {
      audience: this.url,
      subject: this.subject,
      requiredClaims: ["exp"],
    });
    assert.ok(payload.exp <= Date.now() / 1000 + 24 * 3600);
    this.#verified.set(authorization, payload);
    return payload;
  }
}

/** What some vendor's service answers to a request that the standards allow. */
function vendorsRefusal(headers, subject) {
  // Microsoft's: "Ttl value conflicts with X-WNS-Cache-Policy".
  if ((headers.ttl === "0") !== (headers["x-wns-cache-policy"] === "no-cache")) return { status: 400 };
  // Apple's: "BadJwtToken".
  if (/\s|[@/.](localhost|local|invalid)$/.test(subject)) return { status: 403 };
}

export function newKeys() {
  const privateKey = createECDH("prime256v1");
  return { privateKey, p256dh: privateKey.generateKeys("base64url"), auth: randomBytes(16).toString("base64url") };
}

class Device {
  /** Each is `{text, message, headers, time}`. */
  requests = [];
  /** The service's next answers, each `{status, headers}`. After them it accepts. */
  answers = [];
  /** Mozilla's service then refuses a large message. */
  isFirefoxOnAndroid = false;

  constructor(keys) {
    this.keys = keys;
  }

  get subscription() {
    return { endpoint: this.endpoint, expirationTime: null, keys: { p256dh: this.keys.p256dh, auth: this.keys.auth } };
  }

  get token() {
    return btoa(JSON.stringify(this.subscription));
  }

  get titles() {
    return this.requests.map(({ message }) => message.notification.title);
  }

  receive(body, headers) {
    if (this.isFirefoxOnAndroid && body.length > 2900) return { status: 413 };
    const { privateKey, auth: authSecret } = this.keys;
    const text = ece.decrypt(body, { version: "aes128gcm", privateKey, authSecret }).toString();
    this.requests.push({ text, message: JSON.parse(text), headers, time: Date.now() });
    return this.answers.shift();
  }

  /** Waits for at least `count` requests, and gives all. */
  async received(count) {
    await until(
      () => this.requests.length >= count,
      () => `${count} pushes, not ${this.requests.length}`,
    );
    return this.requests;
  }
}
