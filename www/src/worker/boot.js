// Hands the worker's events to the gateway. Nothing here may throw: that would fail the registration, and with it any
// worker that imports this one.
import { answer } from "./commands.js";
import { handleBeamsDevices, handlePush } from "./push.js";
import { worker } from "./scope.js";
import { addStaticRoutes } from "./static-routes.js";
import { Supervisor } from "./supervisor.js";
import { takeOver } from "./updates.js";

const config = worker.tabwireConfig;
const supervisor = new Supervisor(config);
const hasClaims = Array.isArray(config?.rules) && config.rules.some((/** @type {any} */ rule) => rule?.claim);

handlePush();
handleBeamsDevices();

/**
 * Most requests fail this test, and so cost no WebAssembly.
 * @param {Request} request
 */
function mayBeStream(request) {
  if (hasClaims || request.url.includes("#tabwire=")) return true;
  return /text\/event-stream/i.test(request.headers.get("accept") ?? "");
}

worker.addEventListener("install", (event) => {
  takeOver();
  event.waitUntil(addStaticRoutes(event, config?.staticRoutes));
});

// This starts the gateway, so a mistake in the config is named at once, and not at the first stream.
worker.addEventListener("activate", (event) => event.waitUntil(supervisor.claim({ isActivating: true })));

worker.addEventListener("fetch", (event) => {
  const { request } = event;
  supervisor.noteActivity();
  // The proxy's page script marks the requests whose answers will hold no connection.
  if (request.destination !== "" || request.headers.has("tabwire-link")) return;
  if (!mayBeStream(request) || !supervisor.fetch(event)) supervisor.overhear(request);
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
