// Shows the bridge's push messages. Any other push, and any other notification, is left to the host worker.
import { loadDevice, register } from "../page/push/device.js";
import { worker } from "./scope.js";

export function handlePush() {
  worker.addEventListener("push", (event) => {
    const message = parse(event);
    // Beams' worker, if the site still has it, shows these itself.
    if (!message?.tabwire || !message.notification || "PusherPushNotifications" in worker) return;
    event.stopImmediatePropagation();
    event.waitUntil(show(message));
  });

  worker.addEventListener("notificationclick", (event) => {
    const { data } = event.notification;
    if (!data?.tabwire) return;
    event.stopImmediatePropagation();
    event.notification.close();
    event.waitUntil(follow(data.link));
  });

  worker.addEventListener("pushsubscriptionchange", (event) => event.waitUntil(renew(event.oldSubscription)));
}

/** @param {PushEvent} event */
function parse({ data }) {
  try {
    return data?.json();
  } catch {
    return undefined;
  }
}

function tabs() {
  return worker.clients.matchAll({ type: "window", includeUncontrolled: true });
}

/** @param {{ tabwire: string, notification: Record<string, any>, data: unknown }} message */
async function show({ tabwire, notification, data }) {
  const { title = "", body, icon, deep_link: link, tag } = notification;
  if (notification.hide_notification_if_site_has_focus && (await tabs()).some((tab) => tab.focused)) return;
  // Under the publish's id, a message that is delivered twice shows once.
  await worker.registration.showNotification(title, { body, icon, tag: tag || tabwire, data: { tabwire, link, data } });
}

/**
 * Focuses a tab that is at the link, or opens one. Without a link, any tab of the site will do.
 * @param {string | undefined} link
 */
async function follow(link) {
  const url = link && /^https?:/i.test(link) ? new URL(link).href : undefined;
  const tab = (await tabs()).find((candidate) => !url || candidate.url === url);
  await (tab ? tab.focus() : worker.clients.openWindow(url ?? worker.registration.scope));
}

/** @param {PushSubscription | null} former */
async function renew(former) {
  const device = await loadDevice();
  if (!device || (former && former.endpoint !== device.endpoint)) return;
  const options = { userVisibleOnly: true, applicationServerKey: device.key };
  await register(device, await worker.registration.pushManager.subscribe(options), { interests: device.interests });
}
