// What a tab keeps across Back and a reload, so that its streams go on where they were.

/** @import { Message } from "./inbox.js" */
/** @typedef {{ tab: string, cursors: Record<string, string>, messages: Message[] }} Memory */

const STORAGE_KEY = `tabwire-demo-v2:${location.pathname}`;

/**
 * It is in storage only while the page is away, so a duplicated tab starts with an id of its own.
 * @returns {Memory} saved as it then is when the page goes
 */
export function recall() {
  const saved = sessionStorage.getItem(STORAGE_KEY);
  const memory = saved ? JSON.parse(saved) : { tab: randomId(), cursors: {}, messages: [] };
  sessionStorage.removeItem(STORAGE_KEY);
  addEventListener("pagehide", () => sessionStorage.setItem(STORAGE_KEY, JSON.stringify(memory)));
  // A page that comes out of the back/forward cache has lost its streams and its place among the tabs.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  return memory;
}

/** `crypto.randomUUID` is missing on plain HTTP. */
function randomId() {
  return crypto.getRandomValues(new Uint32Array(1))[0].toString(16);
}
