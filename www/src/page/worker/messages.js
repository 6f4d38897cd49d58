// A command to a worker is a message `{tabwire: NAME, …}`. Its answer comes on a port, as `{value}` or `{error}`.

/** @typedef {{ tabwire: string, [name: string]: unknown }} Command */

const ANSWER_MS = 10_000;

/**
 * @param {ServiceWorker} worker
 * @param {Command} command
 * @returns {Promise<any>}
 */
export function ask(worker, command) {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve, reject) => {
    const silence = `the service worker ${worker.scriptURL} is not Tabwire's, or does not answer`;
    setTimeout(reject, ANSWER_MS, new DOMException(silence, "TimeoutError"));
    port1.addEventListener("message", ({ data }) => {
      if (data?.error) reject(new Error(data.error));
      else resolve(data?.value);
    });
    port1.start();
    worker.postMessage(command, [port2]);
  }).finally(() => port1.close());
}

/**
 * Rejects, with the reason, unless the worker holds a gateway. Its URL does not tell: any worker may import one.
 * @param {ServiceWorker} worker
 */
export async function expectGateway(worker) {
  const status = await ask(worker, { tabwire: "status" });
  if (!status?.state) throw new Error(`the service worker ${worker.scriptURL} is not Tabwire's`);
}
