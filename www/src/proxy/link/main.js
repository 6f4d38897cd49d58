// `/_tabwire/link.js`: a shared worker's script, and the module that a tab imports where it may have no such worker.
import { Hub } from "./hub.js";

export const hub = new Hub();

if ("onconnect" in globalThis) {
  globalThis.addEventListener("connect", (event) => hub.serve(/** @type {MessageEvent} */ (event).ports[0]));
}
