// Generated from www/src by `npm run bundle`.
(() => {
  // www/src/worker/boot.js
  var worker = (
    /** @type {ServiceWorkerGlobalScope & { tabwireConfig?: unknown }} */
    /** @type {unknown} */
    self
  );
  var gateway;
  var reason = "";
  function stepAside(why) {
    gateway = void 0;
    reason = why;
    console.error(`Tabwire: ${why}. Streams use the browser's own connections.`);
  }
  function boot() {
    let module;
    try {
      module = instantiate();
    } catch (error) {
      const hint = "a Content-Security-Policy on the worker's script must allow 'wasm-unsafe-eval'";
      return stepAside(`WebAssembly did not start (${error}); ${hint}`);
    }
    try {
      gateway = new module.Gateway(worker.tabwireConfig);
    } catch (error) {
      stepAside(String(error));
    }
  }
  async function answer(message) {
    if (message.tabwire === "claim") return worker.clients.claim().then(() => true);
    if (message.tabwire === "take-over") return void worker.skipWaiting();
    if (gateway) return gateway.command(message);
    if (message.tabwire === "status") return { state: "unavailable", reason, upstreams: 0, memoryBytes: 0, keys: [] };
    throw new Error(reason);
  }
  boot();
  worker.addEventListener("install", () => void worker.skipWaiting());
  worker.addEventListener("activate", (event) => event.waitUntil(worker.clients.claim()));
  worker.addEventListener("fetch", (event) => {
    try {
      gateway?.fetch(event);
    } catch (error) {
      stepAside(`the gateway failed (${error})`);
    }
  });
  worker.addEventListener("message", (event) => {
    if (typeof event.data?.tabwire !== "string") return;
    event.stopImmediatePropagation();
    const reply = answer(event.data).then(
      (value) => ({ value }),
      (error) => ({ error: String(error.message ?? error) })
    );
    event.waitUntil(reply.then((message) => event.ports[0]?.postMessage(message)));
  });
})();
