// WebKit does not tell a worker of a request that is aborted before its answer, and the worker reads that answer for ever.

export function hidesEarlyAborts() {
  return navigator.vendor === "Apple Computer, Inc.";
}

/**
 * Wraps `send`, so that an abort fails the call at once but reaches the browser only when the answer has begun.
 * @param {(request: Request, init: RequestInit) => Promise<Response>} send
 * @returns {typeof send}
 */
export function withLateAbort(send) {
  return (request, { signal, ...init }) => {
    if (!signal || signal.aborted) return send(request, { ...init, signal });
    const late = new AbortController();
    const answer = send(request, { ...init, signal: late.signal });
    return new Promise((resolve, reject) => {
      const settled = answer.then(resolve, reject);
      function onAbort(/** @type {AbortSignal} */ { reason }) {
        reject(reason);
        void settled.then(() => late.abort(reason));
      }
      signal.addEventListener("abort", () => onAbort(signal), { once: true });
    });
  };
}
