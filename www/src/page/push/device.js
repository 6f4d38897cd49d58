// This browser's device on a bridge. The page and the worker share this module, and what it stores.
import { transact } from "./database.js";

/**
 * @typedef {object} Device Format 1 of the database `tabwire-push`.
 * @property {string} api The URL of the app's device routes.
 * @property {string} key The app's VAPID public key.
 * @property {boolean} isShared The site had this push subscription before, for pushes of its own.
 * @property {string[]} [interests]
 * @property {string} [id]
 * @property {string} [endpoint]
 */

const DATABASE = "tabwire-push";
const STORE = "device";

/** @returns {Promise<Device | undefined>} */
export const loadDevice = () => transact(DATABASE, STORE, (store) => store.get(STORE));

/** @param {Device | undefined} device */
export const saveDevice = (device) => transact(DATABASE, STORE, (store) => store.put(device, STORE));

/**
 * Registers a subscription in the place of the device's earlier one, whose user and interests pass to it.
 * @param {Device} device
 * @param {PushSubscription} subscription
 * @param {{ token?: string, interests?: string[] }} changes
 * @returns {Promise<string>} The device's id.
 */
export async function register(device, subscription, { token, interests }) {
  const body = { token: btoa(JSON.stringify(subscription)), interests, replaces: device.id };
  const { id } = await call("POST", `${device.api}/devices/web`, body, token);
  await saveDevice({ ...device, id, endpoint: subscription.endpoint, interests: interests ?? device.interests });
  return id;
}

/**
 * @param {string} method
 * @param {string} url
 * @param {object} [body]
 * @param {string} [token]
 */
export async function call(method, url, body, token) {
  const response = await fetch(url, {
    method,
    headers: token ? { authorization: `Bearer ${token}` } : {},
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10_000),
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.message ?? `the bridge answered ${response.status}`);
}

/**
 * The VAPID key that it was made with, in base64url as the bridge gives it.
 * @param {PushSubscription} subscription
 */
export function keyOf({ options }) {
  const bytes = new Uint8Array(options.applicationServerKey ?? []);
  return btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
}
