// Removes Tabwire from every browser that has it. Serve this file at the URL of sw.js.
//
// It has no fetch listener, so the streams that the gateway ends in making way for it reconnect natively.
{
  const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));

  worker.addEventListener("install", () => void worker.skipWaiting());

  worker.addEventListener("activate", (event) => {
    worker.indexedDB.deleteDatabase("tabwire");
    event.waitUntil(worker.registration.unregister());
  });

  worker.addEventListener("message", (event) => {
    if (event.data?.tabwire === "take-over") void worker.skipWaiting();
    else event.ports[0]?.postMessage({ error: "the gateway has been removed" });
  });
}
