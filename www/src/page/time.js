const FIRST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 30_000;

/**
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * @param {EventTarget} target
 * @param {string} type
 * @returns {Promise<Event>}
 */
export function nextEvent(target, type) {
  return new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));
}

/**
 * Like `sleep`, but it ends early if the browser comes back online.
 * @param {number} milliseconds
 */
export async function sleepUnlessOnline(milliseconds) {
  const done = new AbortController();
  const online = new Promise((resolve) => window.addEventListener("online", resolve, { signal: done.signal }));
  await Promise.race([sleep(milliseconds), online]);
  done.abort();
}

/**
 * The pause before the next attempt. It has jitter, so that a restarted bridge does not meet all its clients at once.
 * @param {number} failures
 */
export function backOff(failures) {
  return Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
}
