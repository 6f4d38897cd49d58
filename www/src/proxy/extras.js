// `/_tabwire/extras.js`: the bridge's client and push, which a page imports when it first uses one of them.
import { createPush } from "../page/push/api.js";
import { loadDevice } from "../page/push/device.js";
import { PUSH_SCOPE, WORKER_PATH } from "./service-worker/paths.js";

export { Connection } from "../page/bridge/connection.js";

export const push = createPush(findRegistration);

/**
 * Push needs a service worker. It gets one with a scope of its own, which controls no page.
 * @param {{ create: boolean }} options
 */
async function findRegistration({ create }) {
  const container = navigator.serviceWorker;
  const device = await loadDevice();
  const registrations = await container.getRegistrations();
  for (const registration of registrations) {
    if (device && (await registration.pushManager.getSubscription())?.endpoint === device.endpoint) return registration;
  }
  if (!create) return registrations.find(({ scope }) => scope === location.origin + PUSH_SCOPE);

  const registration = await container.register(location.origin + WORKER_PATH, { scope: location.origin + PUSH_SCOPE });
  const worker = registration.active ?? registration.waiting ?? registration.installing;
  while (worker && !registration.active && worker.state !== "redundant") {
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
  return registration;
}
