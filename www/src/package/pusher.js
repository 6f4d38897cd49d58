// `tabwire/pusher`: carries one copy of pusher-js, and leaves the page's `WebSocket` as it is.
import { openSocket } from "../page/pusher/install.js";
import { start } from "./start.js";

/** @type {WeakSet<object>} */
const carried = new WeakSet();

/** @type {typeof import("../../types/pusher.js").withTabwire} */
export const withTabwire = (Pusher, options = {}) => {
  if (typeof document === "undefined") return Pusher;
  const gateway = start(options);
  /** @type {{ createWebSocket(url: string): any }} */
  const runtime = /** @type {any} */ (Pusher).Runtime;
  if (!gateway?.isSupported || gateway.carriesPusher || carried.has(runtime)) return Pusher;
  carried.add(runtime);
  const openWebSocket = runtime.createWebSocket.bind(runtime);
  runtime.createWebSocket = (url) => openSocket(gateway, url, () => openWebSocket(url));
  return Pusher;
};
