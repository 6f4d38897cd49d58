// Moves a browser from Beams to the bridge, where the site has kept its instance id.
//
// Beams' web SDK remembers a device for each instance id, and never registers while it has one. The first that the
// bridge hears of such a browser is a request about a device that it does not know. The worker holds that request,
// registers the browser, and corrects both the request and the SDK's record.
import { transact } from "./database.js";
import { call, keyOf } from "./device.js";

/** Beams' device ids are UUIDs, and the bridge's begin with the name of a push service. */
const BEAMS_DEVICE =
  /^(?<api>.+\/device_api\/v1\/instances\/(?<instance>[^/]+))\/devices\/web\/(?<id>web-[\da-f]{8}-[^/?]+)/;

/**
 * The answer to a request about a device of Beams' that goes to another server. Nothing for any other request.
 * @param {Request} request
 * @param {PushManager} pushManager
 * @returns {Promise<Response> | undefined}
 */
export function answerForBeamsDevice(request, pushManager) {
  const { api, instance, id } = BEAMS_DEVICE.exec(request.url)?.groups ?? {};
  if (!api || !instance || !id || new URL(api).hostname.endsWith(".pusher.com")) return undefined;
  const moved = navigator.locks.request("tabwire-push", () => move(api, instance, id, pushManager));
  return moved
    .catch(() => id)
    .then(async (newId) => {
      if (newId === id) return fetch(request);
      const { method, headers } = request;
      return fetch(request.url.replace(id, newId), { method, headers, body: (await request.text()) || null });
    });
}

/**
 * @param {string} api
 * @param {string} instance
 * @param {string} id
 * @param {PushManager} pushManager
 * @returns {Promise<string>} The device's id from now on.
 */
async function move(api, instance, id, pushManager) {
  /** @param {(store: IDBObjectStore) => IDBRequest} makeRequest */
  const inSdkStore = (makeRequest) => transact(`beams-${instance}`, "beams", makeRequest, { keyPath: "instance_id" });
  const record = await inSdkStore((store) => store.get(instance));
  // A page goes on using the old id until it is loaded again.
  if (record?.device_id !== id) return record?.device_id ?? id;

  const { vapidPublicKey: key } = await call("GET", `${api}/web-vapid-public-key`);
  const existing = await pushManager.getSubscription();
  // The site only passes its requests on to Beams.
  if (existing && keyOf(existing) === key) return id;
  await existing?.unsubscribe();
  const subscription = await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key });
  const token = btoa(JSON.stringify(subscription));
  const { id: newId } = await call("POST", `${api}/devices/web`, { token });
  await inSdkStore((store) => store.put({ ...record, device_id: newId, token }));
  return newId;
}
