// An SSE client that shows a test everything on the wire: the status, the raw text, each event and the cursor.
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import http from "node:http";
import https from "node:https";

const DEADLINE_MS = 30_000;

/** What a connection has received, in order. `next` consumes events; `events` keeps them all. */
export class Inbox {
  events = [];
  ended = false;
  #unread = [];
  #changes = new EventEmitter().setMaxListeners(0);

  add(event) {
    this.events.push(event);
    this.#unread.push(event);
    this.changed();
  }

  changed() {
    this.#changes.emit("change");
  }

  finish() {
    this.ended = true;
    this.changed();
  }

  /** Resolves to the first truthy value of `check`. Fails at the deadline, or at once when the connection ends. */
  async until(check, what = String(check)) {
    const signal = AbortSignal.timeout(DEADLINE_MS);
    for (;;) {
      const value = check();
      if (value) return value;
      if (this.ended || signal.aborted) {
        const last = JSON.stringify(this.events.slice(-5)).slice(0, 2000);
        assert.fail(`${this.ended ? "ended" : "timed out"} while waiting for ${what}; the last events were ${last}`);
      }
      await once(this.#changes, "change", { signal }).catch(() => {});
    }
  }

  /** Takes the oldest unread event, or the oldest with that name. */
  next(name) {
    return this.until(() => {
      const at = this.#unread.findIndex(({ event }) => name === undefined || event === name);
      return at >= 0 && this.#unread.splice(at, 1)[0];
    }, name ?? "an event");
  }

  /** Takes the next `count` events, or the next with that name. */
  async take(count, name) {
    const taken = [];
    while (taken.length < count) taken.push(await this.next(name));
    return taken;
  }

  /** Every event so far with that name, read or not. */
  named(name) {
    return this.events.filter(({ event }) => event === name);
  }

  /** Waits for the connection to end. */
  end() {
    return this.until(() => this.ended, "the end");
  }
}

/** `text` as JSON, or undefined when it is something else. */
export function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Events are `{event, data, json, id}`; `id` is set only where the event has its own `id:` line. */
export class Stream extends Inbox {
  text = "";
  cursor;
  retry;
  #line = "";
  #block = {};

  constructor(url, response) {
    super();
    Object.assign(this, { url, response, status: response.statusCode, headers: response.headers });
    response.setEncoding("utf8");
    response.on("data", (chunk) => this.#read(chunk));
    response.on("error", () => {});
    response.on("close", () => this.finish());
  }

  #read(chunk) {
    this.text += chunk;
    const lines = (this.#line + chunk).split(/\r\n|\n|\r(?!$)/);
    this.#line = lines.pop();
    for (const line of lines) {
      const [, field, value] = /^([^:]*):? ?(.*)$/s.exec(line);
      if (line === "") this.#dispatch();
      else if (field === "data") (this.#block.lines ??= []).push(value);
      else if (field === "event" || field === "id") this.#block[field] = value;
      else if (field === "retry") this.retry = Number(value);
    }
    this.changed();
  }

  #dispatch() {
    const { event, id, lines } = this.#block;
    this.#block = {};
    this.cursor = id ?? this.cursor;
    const data = lines?.join("\n");
    if (lines) this.add({ event: event || "message", data, json: parsed(data), id });
  }

  /** POSTs to one of the stream's routes with its token, on the bridge at `base` if given. */
  async post(route, body, base = this.url) {
    const url = new URL(route, new URL(new URL(this.url).pathname, base));
    const response = await fetch(url, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ token: this.token, ...body }),
    });
    return { status: response.status, body: await response.json() };
  }

  close() {
    this.response.destroy();
  }
}

/** Opens any URL and resolves at the response's head, whatever its status. `options` go to `http.get`. */
export async function openStream(t, url, { headers, ...options } = {}) {
  const client = String(url).startsWith("https:") ? https : http;
  const request = client.get(url, { agent: false, headers: { accept: "text/event-stream", ...headers }, ...options });
  t.after(() => request.destroy());
  request.on("error", () => {});
  const [response] = await once(request, "response", { signal: AbortSignal.timeout(DEADLINE_MS) });
  return new Stream(url, response);
}

/** The SSE URL of the bridge's first app, or of the app with `key`. */
export function streamUrl(bridge, channels = [], { key = bridge.app.key, query = {} } = {}) {
  const search = new URLSearchParams([...channels.map((name) => ["channel", name]), ...Object.entries(query)]);
  return `${bridge.url}/app/${key}/sse?${search}`;
}

/**
 * Opens a bridge's stream and consumes its greeting and confirmations, which it keeps as `greeting` and `confirmed`.
 * Options: `cursor` (sent as Last-Event-ID), `key`, `query`, and those of `openStream`.
 */
export async function listen(t, bridge, channels = [], { cursor, key, query, headers, ...options } = {}) {
  const stream = await openStream(t, streamUrl(bridge, channels, { key, query }), {
    headers: { ...(cursor !== undefined && { "last-event-id": cursor }), ...headers },
    ...options,
  });
  assert.equal(stream.status, 200);
  const opening = await stream.take(1 + channels.length);
  const [greeting, ...confirmed] = query?.format === "envelope" ? opening.map(unwrap) : opening;
  assert.equal(greeting.event, "pusher:connection_established");
  for (const { event } of confirmed) assert.equal(event, "pusher:subscription_succeeded");
  return Object.assign(stream, { greeting, confirmed, socketId: greeting.json.socket_id, token: greeting.json.token });
}

/** The event inside an envelope. */
export function unwrap({ json, id }) {
  return { ...json, json: parsed(json.data), id };
}
