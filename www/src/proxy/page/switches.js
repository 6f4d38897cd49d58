// What turns carrying off and on, and the commands that one tab gives to all.
import { isListed, setListed } from "./storage.js";

/** @typedef {"reset" | "off" | "on"} Command */

const CHANNEL = "tabwire:proxy";

/** @type {Set<(command: Command) => void>} */
const listeners = new Set();

/** @type {BroadcastChannel | undefined} */
let channel;

export function disabledBy() {
  return /** @type {const} */ (["fleet", "browser"]).find((who) => isListed("off", who));
}

/**
 * @param {"fleet" | "browser"} who
 * @param {boolean} isEnabled
 */
export function setSwitch(who, isEnabled) {
  const wasOff = Boolean(disabledBy());
  setListed("off", who, !isEnabled);
  if (wasOff !== Boolean(disabledBy())) command(wasOff ? "on" : "off");
}

/** @param {Command} name */
export function command(name) {
  const sender = channel ?? new BroadcastChannel(CHANNEL);
  sender.postMessage(name);
  if (sender !== channel) sender.close();
  obey(name);
}

/**
 * Gives the function that stops listening.
 * @param {(command: Command) => void} listener
 */
export function onCommand(listener) {
  listeners.add(listener);
  listen();
  return () => void listeners.delete(listener);
}

export function listen() {
  if (listeners.size === 0 || channel) return;
  channel = new BroadcastChannel(CHANNEL);
  channel.onmessage = ({ data }) => obey(data);
}

/** A message would drive the page out of the back/forward cache. */
export function stopListening() {
  channel?.close();
  channel = undefined;
}

/** @param {Command} name */
function obey(name) {
  for (const listener of listeners) listener(name);
}
