// `/_tabwire/sw.js`, unless the config asks for a gateway. It shows push messages, and sees no request.
//
// A gateway that was registered from this URL becomes this worker at its next update, and then removes itself.
import { handlePush } from "../../worker/push.js";
import { worker } from "../../worker/scope.js";
import { PUSH_SCOPE } from "./paths.js";

/**
 * Chromium puts activation off for five minutes if a request restarts the old worker as it stops, as on a busy page. After
 * this long, the registration is removed without it. Any sooner, and the gateway would have no time to end its streams.
 */
const PATIENCE_MS = 5000;

/** @type {ReturnType<typeof setTimeout> | undefined} */
let patience;

handlePush(worker.origin);

worker.addEventListener("install", () => {
  void worker.skipWaiting();
  patience = setTimeout(retire, PATIENCE_MS);
});

worker.addEventListener("activate", (event) => {
  clearTimeout(patience);
  event.waitUntil(retire());
});

// A gateway reminds a successor that Chromium has left waiting.
worker.addEventListener("message", ({ data }) => data?.tabwire === "take-over" && worker.skipWaiting());

/** A registration that has a push subscription stays, since the subscription would end with it. */
async function retire() {
  const { registration } = worker;
  if (registration.scope.endsWith(PUSH_SCOPE)) return;
  worker.indexedDB.deleteDatabase("tabwire");
  if (!(await registration.pushManager?.getSubscription().catch(() => null))) await registration.unregister();
}
