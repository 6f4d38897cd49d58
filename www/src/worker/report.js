// Sends the gateway's counts to the URL that the setting `report` names. The answer can switch the gateway off or on.

/** How often the counts are looked at. A report goes out if they have changed, or if the last one is old. */
const LOOK_MS = 2000;
const LOOKS_PER_REPORT = 15;

const TIMEOUT_MS = 20_000;
const MAX_COUNT = 0xffff;

/**
 * Reports for as long as the worker runs.
 * @param {string} url
 * @param {() => GatewayStatus} readStatus
 * @param {(isEnabled: boolean) => Promise<void>} onAnswer
 */
export function startReporting(url, readStatus, onAnswer) {
  // It lets the node replace this worker's last report, and is never stored.
  const id = Math.random().toString(36).slice(2);
  let answered = { guesses: 0, stalls: 0, stepAsides: 0 };
  let sent = { streams: -1, upstreams: -1 };
  let looks = 0;

  async function look() {
    const { streams, upstreams, counters } = readStatus();
    looks += 1;
    if (streams === sent.streams && upstreams === sent.upstreams && looks < LOOKS_PER_REPORT) return;
    looks = 0;
    sent = { streams, upstreams };
    const counts = {
      streams,
      connections: upstreams,
      guesses: counters.guesses - answered.guesses,
      stalls: counters.stalls - answered.stalls,
      step_asides: counters.stepAsides - answered.stepAsides,
    };
    const answer = await post(url, id, counts).catch((error) => console.warn(`Tabwire: a report failed (${error}).`));
    if (!answer) return;
    answered = counters;
    if (typeof answer.enabled === "boolean") await onAnswer(answer.enabled);
  }

  const lookLater = () => setTimeout(() => void look().finally(lookLater), LOOK_MS);
  lookLater();
}

/**
 * The body is sent as plain text, which needs no preflight.
 * @param {string} url
 * @param {string} id
 * @param {Record<string, number>} counts
 * @returns {Promise<{ enabled?: unknown }>}
 */
async function post(url, id, counts) {
  const bounded = Object.entries(counts).map(([name, count]) => [name, Math.max(0, Math.min(count, MAX_COUNT))]);
  const response = await fetch(url, {
    method: "POST",
    body: JSON.stringify({ id, ...Object.fromEntries(bounded) }),
    credentials: "omit",
    referrerPolicy: "no-referrer",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return (await response.json().catch(() => undefined)) ?? {};
}
