// Sends the gateway's counts to the URL that the setting `report` names. The answer can switch the gateway off or on.

const FIRST_REPORT_MS = 2000;
const INTERVAL_MS = 30_000;
const TIMEOUT_MS = 20_000;
const MAX_COUNT = 0xffff;

/**
 * Reports for as long as the worker runs.
 * @param {string} url
 * @param {() => GatewayStatus} readStatus
 * @param {(isEnabled: boolean) => Promise<void>} onAnswer
 */
export function startReporting(url, readStatus, onAnswer) {
  let reported = { guesses: 0, stalls: 0, stepAsides: 0 };

  async function report() {
    setTimeout(report, INTERVAL_MS);
    const { streams, upstreams, carried, counters } = readStatus();
    const counts = {
      streams,
      // All that the proxy carries is on one connection.
      connections: upstreams - carried + Math.min(carried, 1),
      guesses: counters.guesses - reported.guesses,
      stalls: counters.stalls - reported.stalls,
      step_asides: counters.stepAsides - reported.stepAsides,
    };
    const answer = await post(url, counts).catch((error) => console.warn(`Tabwire: a report failed (${error}).`));
    if (!answer) return;
    reported = counters;
    if (typeof answer.enabled === "boolean") await onAnswer(answer.enabled);
  }

  setTimeout(report, FIRST_REPORT_MS);
}

/**
 * The body is sent as plain text, which needs no preflight.
 * @param {string} url
 * @param {Record<string, number>} counts
 * @returns {Promise<{ enabled?: unknown }>}
 */
async function post(url, counts) {
  const bounded = Object.entries(counts).map(([name, count]) => [name, Math.max(0, Math.min(count, MAX_COUNT))]);
  const response = await fetch(url, {
    method: "POST",
    body: JSON.stringify(Object.fromEntries(bounded)),
    credentials: "omit",
    referrerPolicy: "no-referrer",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return (await response.json().catch(() => undefined)) ?? {};
}
