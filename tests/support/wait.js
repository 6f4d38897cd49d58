import { setTimeout as sleep } from "node:timers/promises";

export { sleep };

/**
 * Polls until `check` gives a truthy value, and returns it. A check that throws is tried again, so it may hold
 * assertions as long as it ends by returning something; its last error is reported on timeout.
 *
 *     await until(() => events.length === 3, "three events");
 *     await until(() => proxy.streams === 1, () => `one stream, not ${proxy.streams}`, { timeout: 60_000 });
 */
export async function until(check, what = String(check), { timeout = 30_000, interval = 25 } = {}) {
  const deadline = performance.now() + timeout;
  for (;;) {
    let cause;
    try {
      const value = await check();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > deadline) {
      const awaited = typeof what === "function" ? await what() : what;
      throw new Error(`Waited ${timeout} ms for ${awaited}${cause ? `: ${cause.message}` : ""}`, cause && { cause });
    }
    await sleep(interval);
  }
}

/** Gives what `promise` gives, or fails if it takes too long. */
export function within(promise, what, timeout = 30_000) {
  const late = new Error(`Waited ${timeout} ms for ${what}`);
  return new Promise((resolve, reject) => {
    const timer = setTimeout(reject, timeout, late);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
