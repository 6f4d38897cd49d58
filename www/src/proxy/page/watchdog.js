// Notices that the shared worker has died. Chromium runs it in one tab's process, and tells the others nothing.
import { clearTimeout, PING_MS, setTimeout } from "../protocol.js";
import { startWorker } from "./environment.js";

const SILENCE_MS = PING_MS + 500;

/** After that many in a row, no worker is to be had. */
const MAX_SILENCES = 6;

/**
 * Watches until `signal` aborts. Gives the function that is to hear the hub's id at each ping.
 * @param {AbortSignal} signal
 * @param {(hasFailed: boolean) => void} onLost Unless it has failed, a new worker runs.
 */
export function watchWorker(signal, onLost) {
  /** @type {string | undefined} */
  let hub;
  let silences = 0;
  let timer = setTimeout(onSilence, SILENCE_MS);

  function onSilence() {
    if (signal.aborted) return;
    if (++silences === MAX_SILENCES) return onLost(true);
    timer = setTimeout(onSilence, SILENCE_MS);
    if (!hub) return;
    // This reaches the same worker if that is only late, and otherwise starts another.
    const { port } = startWorker();
    port.onmessage = ({ data: [, id] }) => {
      port.close();
      silences = 0;
      if (id !== hub) onLost(false);
    };
  }

  return (/** @type {string} */ id) => {
    hub = id;
    silences = 0;
    // A hidden tab runs a timer that another timer has set only once a minute. A message sets this one.
    clearTimeout(timer);
    timer = setTimeout(onSilence, SILENCE_MS);
  };
}
