// Finds the WebSockets that pusher-js opens.
import { patchConstructor } from "../patch.js";
import { Host } from "./host.js";
import { PusherSocket } from "./socket.js";

/** @typedef {import("../worker/gateway.js").Gateway} Gateway */

/** @type {Map<string, Host>} */
const hosts = new Map();

/**
 * Patches `WebSocket`, so that pusher-js needs no change.
 * @param {Gateway} gateway
 */
export function carryPusherSockets(gateway) {
  if (gateway.carriesPusher || !gateway.isSupported) return;
  gateway.carriesPusher = true;
  const Native = WebSocket;
  patchConstructor("WebSocket", (args, newTarget) => {
    const openWebSocket = () => Reflect.construct(Native, args, newTarget);
    const isPlain = args[1] === undefined && newTarget.prototype === Native.prototype;
    return isPlain ? openSocket(gateway, String(args[0]), openWebSocket) : openWebSocket();
  });
}

/**
 * Gives a socket that rides the link, if the URL may be a bridge's.
 * @param {Gateway} gateway
 * @param {string} url
 * @param {() => WebSocket} openWebSocket
 * @returns {object}
 */
export function openSocket(gateway, url, openWebSocket) {
  const match = /^ws(s?:\/\/([^/?#:@]+|\[[^\]]+\])(?::\d+)?((?:\/[^?#]*)?\/app\/[^/?#]+))\?protocol=7(&|$)/.exec(url);
  if (!match) return openWebSocket();
  const [, address, hostname, path] = match;
  if (hostname.endsWith(".pusher.com")) return openWebSocket();
  // pusher-js may try ws: and wss: for one app, each on its port.
  const host = hosts.get(hostname + path) ?? new Host();
  hosts.set(hostname + path, host);

  // For `instanceof`, the constants and the string tag.
  Object.setPrototypeOf(PusherSocket.prototype, WebSocket.prototype);
  return new PusherSocket({ url, appUrl: `http${address}`, host, gateway, openWebSocket });
}
