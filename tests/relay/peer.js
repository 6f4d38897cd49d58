// A scripted Pusher service that plays the known quirks of each peer.
import http from "node:http";
import { WebSocketServer } from "ws";
import { APP } from "../support/bridge.js";
import { hmac } from "../support/pusher.js";
import { listen } from "../support/scope.js";

const text = JSON.stringify;
const error = (data) => ({ event: "pusher:error", data });

export const DIALECTS = {
  pusher: {
    confirmation: "{}",
    pong: "{}",
    refusal: () => error({ code: null, message: "Invalid signature" }),
    unknownKey: (ws) => ws.close(4001),
    published: {},
  },
  soketi: {
    pong: {},
    numericIds: true,
    refusal: (channel) => ({
      event: "pusher:subscription_error",
      channel,
      data: { type: "AuthError", error: "Invalid signature", status: 401 },
    }),
    unknownKey: (ws) => ws.send(text(error({ code: 4001, message: "no such key" })), () => ws.close(4001)),
    published: { ok: true },
  },
  reverb: {
    confirmation: "{}",
    numericIds: true,
    hashAsArray: true,
    needsOrigin: true,
    refusal: () => error(text({ code: 4009, message: "Invalid signature" })),
    unknownKey: (ws) => ws.send(text(error(text({ code: 4001, message: "no such key" }))), () => ws.close()),
    published: {},
  },
  sockudo: {
    confirmation: "{}",
    needsOrigin: true,
    refusesMd5OnGet: true,
    refusal: () => error({ code: 4009, message: "Invalid signature" }),
    unknownKey: (ws) => ws.terminate(),
    published: { ok: true },
  },
};

export const ORIGIN = "https://app.example.com";
/** The peer refuses this channel whatever its signature. */
export const FORBIDDEN = "private-forbidden";

export async function startPeer(t, dialect) {
  const peer = new Peer(dialect);
  peer.url = await listen(t, peer.server);
  t.after(() => peer.kill());
  return peer;
}

class Peer {
  /** Every frame received, over all sockets. */
  frames = [];
  /** When each socket arrived. */
  arrivals = [];
  /** While true, sockets are dropped as they arrive. */
  down = false;
  /** While true, pings go unanswered. */
  deaf = false;
  /** While it is a list, the answers to subscribes gather there, as functions that send them. */
  withheld;

  constructor(dialect) {
    this.dialect = dialect;
    this.server = http.createServer((request, response) => {
      const isRefused = dialect.refusesMd5OnGet && request.method === "GET" && request.url.includes("body_md5");
      response
        .writeHead(isRefused ? 401 : 200)
        .end(text(request.method === "GET" ? { channels: {} } : dialect.published));
    });
    this.sockets = new WebSocketServer({ server: this.server }).on("connection", (...args) => this.#accept(...args));
  }

  get open() {
    return [...this.sockets.clients];
  }

  /** Sends a frame to the channel's subscribers, or to every socket if it has no channel. */
  send(frame) {
    for (const ws of this.open) if (!frame.channel || ws.channels.has(frame.channel)) ws.send(text(frame));
  }

  kill() {
    for (const ws of this.open) ws.terminate();
  }

  #accept(ws, request) {
    this.arrivals.push(performance.now());
    Object.assign(ws, { channels: new Set(), id: `0${this.arrivals.length}.007` }).on("error", () => {});
    if (this.down) return ws.terminate();
    if (!request.url.startsWith(`/app/${APP.key}?protocol=7`)) return this.dialect.unknownKey(ws);
    if (this.dialect.needsOrigin && request.headers.origin !== ORIGIN) return ws.close(4009);
    const greeting = { socket_id: ws.id, activity_timeout: 1, unknown: true };
    ws.send(text({ event: "pusher:connection_established", data: text(greeting) }));
    ws.on("message", (message) => {
      const frame = JSON.parse(message);
      this.frames.push(frame);
      if (frame.event === "pusher:ping" && !this.deaf) ws.send(text({ event: "pusher:pong", data: this.dialect.pong }));
      if (frame.event !== "pusher:subscribe") return;
      const answer = () => ws.send(text(this.#subscribe(ws, frame.data)));
      if (this.withheld) this.withheld.push(answer);
      else answer();
    });
  }

  #subscribe(ws, { channel, auth, channel_data }) {
    const expected = `${APP.key}:${hmac(APP.secret, [ws.id, channel, channel_data].filter(Boolean).join(":"))}`;
    if (channel === FORBIDDEN || (/^(private|presence)-/.test(channel) && auth !== expected)) {
      return this.dialect.refusal(channel);
    }
    ws.channels.add(channel);
    const { confirmation, numericIds, hashAsArray } = this.dialect;
    const ids = [numericIds ? 7 : "7", JSON.parse(channel_data ?? "{}").user_id];
    const hash = hashAsArray ? [] : Object.fromEntries(ids.map((id) => [id, null]));
    const data = channel_data ? text({ presence: { ids, hash, count: 2 } }) : confirmation;
    return { event: "pusher_internal:subscription_succeeded", channel, data };
  }
}
