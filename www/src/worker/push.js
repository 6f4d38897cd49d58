// Shows the bridge's push messages. Any other push, and any other notification, is left to the host worker.
import { answerForBeamsDevice } from "../page/push/beams.js";
import { loadDevice, register } from "../page/push/device.js";
import { worker } from "./scope.js";

/** @param {string} home The page that a click opens if its notification has no link. */
export function handlePush(home = worker.registration.scope) {
  const showSomething = isSafari() ? guardAgainstSilence() : undefined;

  worker.addEventListener("push", (event) => {
    const message = parse(event);
    if (!message?.tabwire) return;
    showSomething?.(event);
    // Beams' worker, if the site still has it, shows these itself.
    if (!message.notification || "PusherPushNotifications" in worker) return;
    event.stopImmediatePropagation();
    event.waitUntil(show(message));
  });

  worker.addEventListener("notificationclick", (event) => {
    const { data } = event.notification;
    if (!data?.tabwire) return;
    event.stopImmediatePropagation();
    event.notification.close();
    event.waitUntil(follow(data.link, home));
  });

  worker.addEventListener("pushsubscriptionchange", (event) => event.waitUntil(renew(event.oldSubscription)));
}

export function handleBeamsDevices() {
  worker.addEventListener("fetch", (event) => {
    const answer = answerForBeamsDevice(event.request, worker.registration.pushManager);
    if (answer) event.respondWith(answer);
  });
}

/** Every browser on iOS counts. */
function isSafari() {
  return /AppleWebKit/.test(navigator.userAgent) && !/Chrom(e|ium)\//.test(navigator.userAgent);
}

/**
 * Safari ends a subscription after three pushes that show nothing, even if the user is looking at the site. So when all
 * listeners are done with a push and none has shown anything, this shows a notification and closes it at once.
 * @returns {(event: PushEvent) => void}
 */
function guardAgainstSilence() {
  const { registration } = worker;
  const showNotification = registration.showNotification?.bind(registration);
  let pushes = 0;
  let shown = 0;
  registration.showNotification = (title, options) => {
    // A notification that follows no push makes up for none.
    shown = Math.min(shown + 1, pushes);
    return showNotification(title, options);
  };

  return (event) => {
    const number = ++pushes;
    /** @type {Promise<unknown>[]} */
    const work = [new Promise((resolve) => setTimeout(resolve))];
    const waitUntil = event.waitUntil.bind(event);
    event.waitUntil = (promise) => {
      work.push(promise);
      waitUntil(promise);
    };
    waitUntil(
      (async () => {
        while (work.length > 0) await Promise.allSettled(work.splice(0));
        if (shown >= number) return;
        const tag = `tabwire-silent-${number}`;
        await registration.showNotification(worker.location.hostname, { tag, silent: true, data: { tabwire: tag } });
        for (const notification of await registration.getNotifications({ tag })) notification.close();
      })(),
    );
  };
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
 * @param {string} home
 */
async function follow(link, home) {
  const url = link && /^https?:/i.test(link) ? new URL(link).href : undefined;
  const tab = (await tabs()).find((candidate) => !url || candidate.url === url);
  await (tab ? tab.focus() : worker.clients.openWindow(url ?? home));
}

/** @param {PushSubscription | null} former */
async function renew(former) {
  const device = await loadDevice();
  if (!device || (former && former.endpoint !== device.endpoint)) return;
  const options = { userVisibleOnly: true, applicationServerKey: device.key };
  await register(device, await worker.registration.pushManager.subscribe(options), { interests: device.interests });
}
