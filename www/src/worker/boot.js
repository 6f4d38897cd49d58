// Hands the worker's events to the gateway. Nothing here may throw: that would fail the registration, and with it any
// worker that imports this one.
import { answer } from "./commands.js";
import { expectsStream, forward } from "./expectation.js";
import { tagPages } from "./page-tag.js";
import { handlePush } from "./push.js";
import { worker } from "./scope.js";
import { addStaticRoutes } from "./static-routes.js";
import { Supervisor } from "./supervisor.js";
import { Updates } from "./updates.js";

const config = worker.tabwireConfig;
const updates = new Updates();
const supervisor = new Supervisor(config, updates);
const hasClaims = Array.isArray(config?.rules) && config.rules.some((/** @type {any} */ rule) => rule?.claim);

if (worker.tabwireProxy?.composed) tagPages(worker.tabwireProxy.tag);
handlePush();

/**
 * Most requests fail this test, and so cost no WebAssembly.
 * @param {Request} request
 */
function mayBeStream(request) {
  if (request.destination !== "") return false;
  if (hasClaims || request.url.includes("#tabwire=")) return true;
  return /text\/event-stream/i.test(request.headers.get("accept") ?? "") || expectsStream(request);
}

worker.addEventListener("install", (event) => {
  updates.onInstall();
  event.waitUntil(addStaticRoutes(event, config?.staticRoutes));
});

worker.addEventListener("activate", (event) => {
  // A mistake in the config is then named at once, and not at the first stream.
  supervisor.start();
  event.waitUntil(updates.onActivate());
});

worker.addEventListener("fetch", (event) => {
  supervisor.noteActivity();
  if (!mayBeStream(event.request) || supervisor.fetch(event)) return;
  if (expectsStream(event.request)) event.respondWith(forward(event.request));
});

worker.addEventListener("message", (event) => {
  if (typeof event.data?.tabwire !== "string") return;
  event.stopImmediatePropagation();
  supervisor.noteActivity();
  const reply = answer(event.data, supervisor, updates).then(
    (value) => ({ value }),
    (error) => ({ error: String(error.message ?? error) }),
  );
  event.waitUntil(reply.then((message) => event.ports[0]?.postMessage(message)));
});

// A trap in a timer or in a promise's callback has no caller to catch it.
worker.addEventListener("error", ({ error }) => supervisor.onUncaught(error));
worker.addEventListener("unhandledrejection", ({ reason }) => supervisor.onUncaught(reason));
