// `window.stop()` ends a page's requests, and so must end those whose answers are carried.
import { patchMethod } from "../../page/patch.js";

let current = new AbortController();

/** Aborts at the next `window.stop()`. */
export const untilStop = () => current.signal;

export function patchStop() {
  patchMethod(window, "stop", (_self, _args, proceed) => {
    const stopped = current;
    current = new AbortController();
    stopped.abort();
    return proceed();
  });
}
