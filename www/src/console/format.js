// Numbers, times and errors as people read them.

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
/** @type {Intl.DateTimeFormatOptions} */
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };

export const number = (/** @type {number} */ value) => NUMBER.format(value);
export const clock = new Intl.DateTimeFormat("en", CLOCK).format;
export const preciseClock = new Intl.DateTimeFormat("en", { ...CLOCK, fractionalSecondDigits: 3 }).format;
const DATE_TIME = new Intl.DateTimeFormat("en", { ...CLOCK, month: "short", day: "numeric" });

/** @param {string | number} time RFC 3339, or Unix milliseconds */
export function dateTime(time) {
  return DATE_TIME.format(new Date(time));
}

/**
 * @param {number} value
 * @param {string} one
 * @param {string} [many]
 */
export function count(value, one, many = `${one}s`) {
  return `${number(value)} ${value === 1 ? one : many}`;
}

/** @param {number} milliseconds */
export function age(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

/** @param {unknown} error */
export function reason(error) {
  return error instanceof Error ? error.message : String(error);
}
