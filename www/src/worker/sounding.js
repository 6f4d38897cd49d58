// Finds out whether the site's requests still get a connection. gateway-wasm/src/engine/source/slots.rs says why.
import { worker } from "./scope.js";

const STALL_MS = 4000;

let isSounding = false;
let isWanted = false;

/**
 * Asks for the head of the worker's own script, if any page is open that may have a stream of the browser's.
 * @param {import("./native-pages.js").NativePages} nativePages
 * @param {() => void} onStall Called again and again until the answer has come.
 */
export async function sound(nativePages, onStall) {
  const clients = await worker.clients.matchAll({ type: "all" });
  isWanted = clients.some(({ id }) => nativePages.has(id));
  if (isSounding) return;
  isSounding = true;
  while (isWanted) {
    isWanted = false;
    const timer = setInterval(onStall, STALL_MS);
    await fetch(worker.location.href, { method: "HEAD", cache: "no-store" }).catch(() => {});
    clearInterval(timer);
  }
  isSounding = false;
}
