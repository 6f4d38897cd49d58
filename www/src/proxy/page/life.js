// Lets the hub tell a frozen tab from a crashed one, by something that the browser takes back when a page dies.
import { randomHex } from "../protocol.js";
import { home, ownOrigin } from "./environment.js";

/**
 * Keeps a sign of life until `signal` aborts.
 * @param {AbortSignal} signal
 * @param {(sign: import("../messages.js").SignOfLife) => void} onSign
 */
export function showLife(signal, onSign) {
  if (navigator.locks) {
    const lock = `tabwire:${randomHex(8)}`;
    const hold = () => {
      onSign({ lock });
      return signal.aborted || new Promise((resolve) => (signal.onabort = resolve));
    };
    navigator.locks.request(lock, hold).catch(() => {});
  } else if (home === ownOrigin) {
    // Plain HTTP has no locks.
    const url = URL.createObjectURL(new Blob());
    signal.onabort = () => URL.revokeObjectURL(url);
    onSign({ url });
  }
}

/**
 * @param {string} lock Another tab's.
 * @param {() => void} onReleased
 */
export function checkLock(lock, onReleased) {
  navigator.locks?.request(lock, { ifAvailable: true }, (isFree) => isFree && onReleased()).catch(() => {});
}
