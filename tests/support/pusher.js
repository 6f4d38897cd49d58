// Pusher's own libraries, unmodified and pointed at a bridge on loopback, and the signatures that an app would make.
import { createHmac } from "node:crypto";
import { createRequire } from "node:module";
import { Inbox } from "./sse.js";

const require = createRequire(import.meta.url);

export const MASTER_KEY = Buffer.alloc(32, "a").toString("base64");

export const hmac = (secret, text) => createHmac("sha256", secret).update(text).digest("hex");

/** The fields of a subscribe request: signed unless the channel is public, with `member` as its channel_data. */
export function channelAuth(app, socketId, channel, member) {
  if (!/^(private|presence)-/.test(channel)) return { channel };
  const channel_data = member && JSON.stringify(member);
  const signed = [socketId, channel, channel_data].filter(Boolean).join(":");
  return { channel, auth: `${app.key}:${hmac(app.secret, signed)}`, channel_data };
}

/** The fields of a sign-in request. */
export function userAuth(app, socketId, user) {
  const user_data = JSON.stringify(user);
  return { auth: `${app.key}:${hmac(app.secret, `${socketId}::user::${user_data}`)}`, user_data };
}

/** Pusher's Node server SDK for the bridge's first app, or for `app`. */
export function serverSdk(bridge, { app = bridge.app, ...options } = {}) {
  const Pusher = require("pusher");
  const { hostname: host, port } = new URL(bridge.url);
  const { id: appId, key, secret } = app;
  return new Pusher({ appId, key, secret, host, port, encryptionMasterKeyBase64: MASTER_KEY, ...options });
}

/** pusher-js's options for a bridge. The server SDK answers its authorisation requests, as `user` if given. */
export function clientOptions(bridge, { app = bridge.app, user } = {}) {
  const sdk = serverSdk(bridge, { app });
  const { hostname: wsHost, port } = new URL(bridge.url);
  const member = (channel) =>
    channel.startsWith("presence-") ? { user_id: user.id, user_info: user.user_info } : undefined;
  return {
    cluster: "",
    wsHost,
    wsPort: Number(port),
    forceTLS: false,
    enabledTransports: ["ws"],
    channelAuthorization: {
      customHandler: ({ socketId, channelName }, done) =>
        done(null, sdk.authorizeChannel(socketId, channelName, member(channelName))),
    },
    userAuthentication: { customHandler: ({ socketId }, done) => done(null, sdk.authenticateUser(socketId, user)) },
  };
}

/** A connected pusher-js client. Options: `app`, `user`, `build` (a module name), and those of pusher-js. */
export async function pusherJs(t, bridge, { app = bridge.app, user, build = "pusher-js", ...options } = {}) {
  const module = require(build);
  const client = new (module.Pusher ?? module)(app.key, { ...clientOptions(bridge, { app, user }), ...options });
  t.after(() => client.disconnect());
  await heard(client.connection).next("connected");
  return client;
}

/** Collects all that a pusher-js channel, user or connection emits, as `{event, data}`. */
export function heard(emitter) {
  const inbox = new Inbox();
  emitter.bind_global((event, data) => inbox.add({ event, data }));
  return inbox;
}

/** Subscribes a pusher-js client and resolves to the channel's inbox, whose `channel` is pusher-js's own object. */
export async function joined(client, name) {
  const channel = client.subscribe(name);
  const inbox = Object.assign(heard(channel), { channel });
  await inbox.next("pusher:subscription_succeeded");
  return inbox;
}
