// The half of a push service that faces Firefox: Mozilla's WebSocket protocol, on loopback. Firefox then subscribes,
// decrypts and wakes its worker as it does for a user. The messages pass through here still encrypted.
import { randomUUID } from "node:crypto";
import http from "node:http";
import { WebSocketServer } from "ws";
import { defer, listen } from "../support/scope.js";

/** @param {import("./service.js").PushService} service The half that faces the bridge. */
export async function startFirefoxService(t, service) {
  const server = http.createServer();
  const sockets = new WebSocketServer({ server });
  const channels = new Set();
  let browserId = randomUUID();
  const send = (message) => sockets.clients.forEach((socket) => socket.send(JSON.stringify(message)));

  const handlers = {
    hello: () => send({ messageType: "hello", status: 200, uaid: browserId, use_webpush: true }),
    register({ channelID, key }) {
      channels.add(channelID);
      const pushEndpoint = service.addEndpoint(key.replaceAll("=", ""), (body) => {
        if (!channels.has(channelID)) return { status: 410 };
        const content = { data: body.toString("base64url"), headers: { encoding: "aes128gcm" } };
        send({ messageType: "notification", channelID, version: randomUUID(), ...content });
      });
      send({ messageType: "register", status: 200, channelID, pushEndpoint });
    },
    unregister({ channelID }) {
      channels.delete(channelID);
      send({ messageType: "unregister", status: 200, channelID });
    },
  };
  sockets.on("connection", (socket) => {
    socket.on("error", () => {});
    socket.on("message", (text) => {
      const message = JSON.parse(text);
      handlers[message.messageType]?.(message);
    });
  });
  const url = await listen(t, server);
  defer(t, () => sockets.clients.forEach((socket) => socket.terminate()));

  return {
    prefs: {
      "dom.push.connection.enabled": true,
      "dom.push.serverURL": url.replace("http", "ws"),
      "dom.push.testing.allowInsecureServerURL": true,
      "dom.push.retryBaseInterval": 100,
      "permissions.default.desktop-notification": 1,
      "alerts.useSystemBackend": false,
      "ui.prefersReducedMotion": 1,
    },
    /** Loses every subscription, as a service may. Firefox learns of it when it reconnects. */
    forgetBrowser() {
      browserId = randomUUID();
      channels.clear();
      sockets.clients.forEach((socket) => socket.terminate());
    },
  };
}
