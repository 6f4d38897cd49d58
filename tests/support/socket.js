// A bare client of the Pusher WebSocket protocol, for tests that look at frames and close codes.
import assert from "node:assert/strict";
import { once } from "node:events";
import WebSocket from "ws";
import { channelAuth, userAuth } from "./pusher.js";
import { Inbox, parsed } from "./sse.js";

/** Events are the frames as sent, plus `json`: their `data`, parsed if it is a string. */
export class Socket extends Inbox {
  closeCode;

  constructor(ws, app) {
    super();
    Object.assign(this, { ws, app });
    ws.on("message", (text) => {
      const frame = JSON.parse(text);
      this.add({ ...frame, json: typeof frame.data === "string" ? parsed(frame.data) : frame.data });
    });
    ws.on("error", () => {});
    ws.on("close", (code) => {
      this.closeCode = code;
      this.finish();
    });
  }

  send(event, data, channel) {
    this.ws.send(JSON.stringify({ event, channel, data }));
  }

  /** Subscribes, with a signature where the channel needs one, and resolves to the confirmation. */
  subscribe(channel, member) {
    this.send("pusher:subscribe", channelAuth(this.app, this.socketId, channel, member));
    return this.next("pusher_internal:subscription_succeeded");
  }

  signin(user) {
    this.send("pusher:signin", userAuth(this.app, this.socketId, user));
    return this.next("pusher:signin_success");
  }

  /** Resolves once the bridge has answered a ping, and so has read all that was sent before. */
  ping() {
    this.send("pusher:ping", {});
    return this.next("pusher:pong");
  }

  /** Waits for the close and resolves to its code. */
  async closed() {
    await this.end();
    return this.closeCode;
  }

  close() {
    this.ws.close();
  }
}

/** Resolves at the upgrade, before any frame. Options: `app`, `query`, `protocols`, and those of `ws`. */
export async function openSocket(t, bridge, { app = bridge.app, query = "protocol=7", protocols, ...options } = {}) {
  const ws = new WebSocket(`${bridge.url.replace(/^http/, "ws")}/app/${app.key}?${query}`, protocols, options);
  const socket = new Socket(ws, app);
  t.after(() => ws.terminate());
  await once(ws, "open");
  return socket;
}

/** Opens a socket, consumes its greeting and subscribes to `channels`. */
export async function connect(t, bridge, channels = [], options = {}) {
  const socket = await openSocket(t, bridge, options);
  socket.greeting = await socket.next();
  assert.equal(socket.greeting.event, "pusher:connection_established", JSON.stringify(socket.greeting));
  socket.socketId = socket.greeting.json.socket_id;
  for (const channel of channels) await socket.subscribe(channel);
  return socket;
}
