// `/_tabwire/sw.js`, unless the config asks for a gateway. It shows push messages, and sees no request.
//
// A gateway that was registered from this URL becomes this worker at its next update, and then removes itself.
import { handlePush } from "../../worker/push.js";
import { worker } from "../../worker/scope.js";
import { PUSH_SCOPE } from "./paths.js";

handlePush(worker.origin);

worker.addEventListener("install", () => void worker.skipWaiting());
worker.addEventListener("activate", (event) => event.waitUntil(retire()));

// A gateway reminds a successor that Chromium has left waiting.
worker.addEventListener("message", ({ data }) => data?.tabwire === "take-over" && worker.skipWaiting());

/** A registration that has a push subscription stays, since the subscription would end with it. */
async function retire() {
  const { registration } = worker;
  if (registration.scope.endsWith(PUSH_SCOPE)) return;
  worker.indexedDB.deleteDatabase("tabwire");
  if (!(await registration.pushManager?.getSubscription().catch(() => null))) await registration.unregister();
}
