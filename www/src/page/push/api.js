// `tabwire.push`: turns this browser's notifications on and off.
import { resolveUrl } from "../url.js";
import { call, keyOf, loadDevice, register, saveDevice } from "./device.js";

/** @typedef {(options: { create: boolean }) => Promise<ServiceWorkerRegistration | undefined>} FindRegistration */

/**
 * @param {FindRegistration} findRegistration Gives the worker that shows notifications.
 * @returns {Tabwire.Push}
 */
export function createPush(findRegistration) {
  const isSupported = "PushManager" in window && "Notification" in window && "locks" in navigator;
  /**
   * The tabs share one subscription, so they change it in turn.
   * @type {<T>(change: () => Promise<T>) => Promise<T>}
   */
  const inTurn = async (change) => navigator.locks.request("tabwire-push", change);

  return {
    isSupported,
    async subscribe(options) {
      if (!isSupported) throw new Error("this browser has no Web Push here");
      if (!options?.appId) throw new TypeError("push.subscribe() needs an appId");
      // First, while the click that led here still counts. Without one, Safari answers "denied" even to a site that
      // has the permission.
      if (Notification.permission !== "granted" && (await Notification.requestPermission()) !== "granted") {
        throw new DOMException("the user has not allowed notifications", "NotAllowedError");
      }
      const registration = await findRegistration({ create: true });
      if (!registration) throw new Error("no gateway controls this page, so nothing would show a notification");
      return inTurn(() => subscribe(registration.pushManager, options));
    },
    // With no device there is nothing to do, and a logout must not fail for that.
    signOut: async () => (isSupported ? inTurn(() => signOut(findRegistration)) : undefined),
    unsubscribe: async () => (isSupported ? inTurn(() => unsubscribe(findRegistration)) : undefined),
  };
}

/**
 * @param {PushManager} pushManager
 * @param {Tabwire.PushOptions} options
 */
async function subscribe(pushManager, { appId, bridge = "/", token, interests }) {
  const api = `${resolveUrl(String(bridge)).replace(/\/$/, "")}/device_api/v1/instances/${encodeURIComponent(appId)}`;
  const { vapidPublicKey: key } = await call("GET", `${api}/web-vapid-public-key`);
  const stored = await loadDevice();
  const existing = await pushManager.getSubscription();
  const isShared = existing !== null && (existing.endpoint !== stored?.endpoint || stored.isShared);
  if (existing && keyOf(existing) !== key) {
    // A worker has one subscription, and ending this one would silence the site's own pushes.
    if (isShared) throw new Error("this site already subscribes with another key; set it as push.vapid_private_key");
    await existing.unsubscribe();
  }
  const subscription = await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key });
  const device = { ...(stored?.api === api && stored), api, key, isShared, endpoint: subscription.endpoint };
  // Should the bridge refuse, the next try must still know whose subscription this is.
  await saveDevice(device);
  return register(device, subscription, { token, interests });
}

/** @param {FindRegistration} findRegistration */
async function signOut(findRegistration) {
  const device = await loadDevice();
  if (!device) return;
  const registration = await findRegistration({ create: false });
  if (!(await tellBridge(device, "/user"))) await forget(registration);
  for (const notification of (await registration?.getNotifications()) ?? []) {
    if (notification.data?.tabwire) notification.close();
  }
}

/** @param {FindRegistration} findRegistration */
async function unsubscribe(findRegistration) {
  const device = await loadDevice();
  if (!device) return;
  if ((await tellBridge(device, "")) && device.isShared) await saveDevice(undefined);
  else await forget(await findRegistration({ create: false }));
}

/**
 * Deletes the device, or a part of it. False if the bridge could not be told.
 * @param {import("./device.js").Device} device
 * @param {string} part
 */
function tellBridge({ api, id }, part) {
  return call("DELETE", `${api}/devices/web/${id}${part}`).then(
    () => true,
    () => false,
  );
}

/**
 * Ends the subscription in the browser, which stops every push whatever the bridge believes.
 * @param {ServiceWorkerRegistration | undefined} registration
 */
async function forget(registration) {
  await (await registration?.pushManager.getSubscription())?.unsubscribe();
  await saveDevice(undefined);
}
