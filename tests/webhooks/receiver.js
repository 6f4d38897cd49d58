// A webhook receiver on loopback, and what the tests of this folder share.
import http from "node:http";
import { text } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import { startBridge } from "../support/bridge.js";
import { startRedis } from "../support/redis.js";
import { listen } from "../support/scope.js";
import { until } from "../support/wait.js";

const METRICS_TOKEN = "test-metrics-token-0123456789abcdef";

/** A bridge that may deliver to loopback. */
export function startSender(t, { webhooks, ...config } = {}, options = {}) {
  return startBridge(
    t,
    { metrics_token: METRICS_TOKEN, ...config, webhooks: { allow_private_targets: true, ...webhooks } },
    options,
  );
}

/** Each gives the part of a config that chooses where the outbox is kept. */
export const ENGINES = {
  SQLite: async () => ({}),
  Redis: async (t) => ({ redis_url: (await startRedis(t)).url }),
};

export async function ready(bridge) {
  await until(async () => (await fetch(`${bridge.url}/readyz`)).ok, "a ready bridge");
  return bridge;
}

/** The value of a series such as `backlog{app="1"}`. */
export async function metric(bridge, series) {
  const response = await fetch(`${bridge.url}/metrics`, { headers: { authorization: `Bearer ${METRICS_TOKEN}` } });
  const lines = (await response.text()).split("\n");
  return Number(lines.find((line) => line.startsWith(`tabwire_webhook_${series} `))?.split(" ")[1]);
}

export class Receiver {
  /** Each is `{path, headers, rawHeaders, body, json, time, status}`. */
  requests = [];

  /** The status to answer with, or a function from the request to it. With none, the request is left hanging. */
  answer = 200;

  static async start(t, server = http.createServer()) {
    const receiver = new Receiver();
    server.on("request", (request, response) => receiver.#handle(request, response));
    receiver.url = await listen(t, server);
    return receiver;
  }

  /** Starts a receiver and makes it an endpoint of the bridge's first app. */
  static async of(t, bridge, { answer = 200, ...fields } = {}) {
    const receiver = Object.assign(await Receiver.start(t), { answer });
    await receiver.register(bridge, fields);
    return receiver;
  }

  async register(bridge, fields) {
    this.endpoint = await bridge.call("POST", "webhooks", { url: this.url, format: "envelope", ...fields });
    this.route = `webhooks/${this.endpoint.id}`;
  }

  async #handle(incoming, response) {
    // A bridge that is killed leaves requests unfinished.
    const body = await text(incoming).catch(() => undefined);
    if (body === undefined) return;
    const { url: path, headers, rawHeaders } = incoming;
    const request = { path, headers, rawHeaders, body, json: JSON.parse(body), time: Date.now() };
    request.status = typeof this.answer === "function" ? this.answer(request) : this.answer;
    this.requests.push(request);
    if (request.status) response.writeHead(request.status).end(`status ${request.status}`);
  }

  /** The events of all requests, in either format. */
  get events() {
    return this.requests.flatMap(({ json }) => json.events ?? [json]);
  }

  /** Waits for at least `count` requests, and gives all. */
  async received(count) {
    await until(
      () => this.requests.length >= count,
      () => `${count} requests, not ${this.requests.length}`,
    );
    return this.requests;
  }

  /** Waits for at least `count` events, and gives all. */
  async heard(count) {
    await until(
      () => this.events.length >= count,
      () => `${count} events, not ${JSON.stringify(this.events)}`,
    );
    return this.events;
  }

  /** The payload, as the `standardwebhooks` package verifies it. Throws on a wrong signature. */
  verify(request, secret = this.endpoint.secret) {
    return new Webhook(secret).verify(request.body, request.headers);
  }

  /** Waits until the bridge has nothing left to send here, and gives the endpoint. */
  drained(bridge, timeout) {
    let endpoint;
    return until(
      async () => (endpoint = await bridge.call("GET", this.route)).backlog === 0 && endpoint,
      () => `an empty backlog: ${JSON.stringify(endpoint)}`,
      { timeout },
    );
  }

  /** Waits for at least `count` attempts in the log, and gives them, newest first. */
  logged(bridge, count) {
    return until(async () => {
      const { deliveries } = await bridge.call("GET", `${this.route}/deliveries`);
      return deliveries.length >= count && deliveries;
    }, `${count} attempts in the log`);
  }
}
