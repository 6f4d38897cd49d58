const { port1, port2 } = new MessageChannel();

/** @type {(() => void)[]} */
const waiting = [];

port1.onmessage = () => waiting.shift()?.();

/**
 * Resolves in a task of its own, so that what one event's listeners have started can finish before the next event, as
 * with the browser's own. A timer would be slowed in a hidden tab.
 * @returns {Promise<void>}
 */
export function nextTask() {
  return new Promise((resolve) => port2.postMessage(waiting.push(resolve)));
}

// Taken before a framework can wrap it: the browser's own events pass through no wrapper.
const { dispatchEvent } = EventTarget.prototype;

/**
 * @param {EventTarget} target
 * @param {Event} event
 */
export function fire(target, event) {
  dispatchEvent.call(target, event);
}
