// Streams in a tab that check each event as it comes, and keep only counts.
import { EVENT_BYTES } from "./site.js";

/** @typedef {{ received: number, next: number, faults: number }} Count */

/**
 * The data of a stream's event with this number.
 * @param {number} number
 */
export function numbered(number) {
  return String(number).padEnd(EVENT_BYTES, ".");
}

/**
 * Opens the URLs in a tab. `opened` waits for them.
 * @param {any} tab
 * @param {string[]} urls
 */
export function read(tab, urls) {
  /** @type {(list: string[], size: number) => void} */
  const inTab = (list, size) => {
    globalThis.streams = list.map((url) => {
      const stream = { source: new EventSource(url), received: 0, next: 0, faults: 0 };
      stream.source.addEventListener("bench", ({ data }) => {
        const number = parseInt(data);
        if (number < stream.next || data !== String(number).padEnd(size, ".")) stream.faults += 1;
        stream.next = number + 1;
        stream.received += 1;
      });
      return stream;
    });
  };
  return tab.evaluate(inTab, urls, EVENT_BYTES);
}

/** @param {any[]} tabs */
export async function opened(tabs) {
  for (const tab of tabs) await tab.until(() => globalThis.streams.every(({ source }) => source.readyState === 1));
}

/**
 * Waits until every stream has had the last of `events`, and gives how many deliveries were lost on the way.
 * @param {any[]} tabs
 * @param {number} events
 */
export async function countLosses(tabs, events) {
  let lost = 0;
  for (const tab of tabs) {
    await tab.until((/** @type {number} */ end) => globalThis.streams.every(({ next }) => next === end), events);
    /** @type {Count[]} */
    const counts = await tab.evaluate(() => globalThis.streams);
    if (counts.some(({ faults }) => faults > 0)) throw new Error("a tab got a repeated, late or damaged event");
    for (const { received } of counts) lost += events - received;
  }
  return lost;
}
