// How one version of the worker follows another: it takes over as soon as it is installed.
import { worker } from "./scope.js";

/** A successor that has not taken over after this long is told to ask again. */
const REMINDER_MS = 2000;

export function takeOver() {
  void worker.skipWaiting();
}

/** If a request restarts this worker just as it stops, Chromium forgets to hurry it out, for five minutes. */
export function remindSuccessor() {
  const { waiting } = worker.registration;
  setTimeout(() => waiting?.postMessage({ tabwire: "take-over" }, []), REMINDER_MS);
}
