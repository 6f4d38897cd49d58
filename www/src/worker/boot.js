// Hands the worker's events to the gateway. Nothing here may throw: that would fail the registration, and with it any
// worker that imports this one.
import { answer } from "./commands.js";
import { handlePush } from "./push.js";
import { worker } from "./scope.js";
import { addStaticRoutes } from "./static-routes.js";
import { Supervisor } from "./supervisor.js";
import { takeOver } from "./updates.js";

const config = worker.tabwireConfig;
const supervisor = new Supervisor(config);
const hasClaims = Array.isArray(config?.rules) && config.rules.some((/** @type {any} */ rule) => rule?.claim);

handlePush();

/**
 * Most requests fail this test, and so cost no WebAssembly.
 * @param {Request} request
 */
function mayBeStream(request) {
  // The proxy's page script has marked such a request, and its answer will hold no connection.
  if (request.destination !== "" || request.headers.has("tabwire-link")) return false;
  if (hasClaims || request.url.includes("#tabwire=")) return true;
  return /text\/event-stream/i.test(request.headers.get("accept") ?? "");
}

worker.addEventListener("install", (event) => {
  takeOver();
  event.waitUntil(addStaticRoutes(event, config?.staticRoutes));
});

worker.addEventListener("activate", (event) => {
  // A mistake in the config is then named at once, and not at the first stream.
  supervisor.start();
  event.waitUntil(worker.clients.claim());
});

worker.addEventListener("fetch", (event) => {
  supervisor.noteActivity();
  if (mayBeStream(event.request)) supervisor.fetch(event);
});

worker.addEventListener("message", (event) => {
  if (typeof event.data?.tabwire !== "string") return;
  event.stopImmediatePropagation();
  supervisor.noteActivity();
  const reply = answer(event.data, supervisor).then(
    (value) => ({ value }),
    (error) => ({ error: String(error.message ?? error) }),
  );
  event.waitUntil(reply.then((message) => event.ports[0]?.postMessage(message)));
});

// A trap in a timer or in a promise's callback has no caller to catch it.
worker.addEventListener("error", ({ error }) => supervisor.onUncaught(error));
worker.addEventListener("unhandledrejection", ({ reason }) => supervisor.onUncaught(reason));
