// What a workload is, and how the figures of its runs are combined and written.

/**
 * @typedef {object} Figure
 * @property {string} label
 * @property {(value: number) => string} format
 */

/**
 * @typedef {object} Workload
 * @property {string} title
 * @property {string[]} servers
 * @property {Record<string, string>} [labels] the names of its own servers, which servers.js does not have
 * @property {number} [runs] the most runs that it is worth
 * @property {string[]} [once] the servers that are too slow to be run more than once
 * @property {Record<string, Figure>} figures
 * @property {(server: string, scale: number) => Promise<Sample>} measure
 */

/** @typedef {Record<string, number>} Sample the figures of one run */
/** @typedef {{ samples: Sample[], error?: string }} Outcome */
/** @typedef {Record<string, Record<string, Outcome>>} Results by workload, then by server */

/** @param {number[]} values */
export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/**
 * The median of each figure.
 * @param {Sample[]} samples
 * @returns {Sample}
 */
export function combine(samples) {
  return Object.fromEntries(Object.keys(samples[0]).map((name) => [name, median(samples.map((run) => run[name]))]));
}

/** @type {(value: number) => string} */
const digits = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });

/** @type {(units: string[]) => (value: number) => string} */
const inThousands = (units) => (value) => {
  const step = Math.abs(value) >= 999_500 ? 2 : Math.abs(value) >= 999.5 ? 1 : 0;
  return `${digits(value / 1000 ** step)} ${units[step]}`.trimEnd();
};

/** @type {Record<string, (value: number) => string>} */
export const format = {
  count: (value) => value.toLocaleString("en-US"),
  rate: inThousands(["", "k", "M"]),
  bytes: inThousands(["B", "KB", "MB"]),
  micros: (value) => `${digits(value)} µs`,
  millis: (value) => `${digits(value)} ms`,
  times: (value) => `${digits(value)}×`,
  percent: (value) => `${Math.round(value * 100)}%`,
  yesNo: (value) => (value ? "yes" : "no"),
};
