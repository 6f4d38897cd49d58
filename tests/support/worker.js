/** Registers a worker from a tab, and waits until it controls that tab. */
export async function register(tab, script = "/sw.js") {
  // WebKit updates a worker's `state` only in pages that still hold its registration.
  await tab.evaluate((url) => void (window.registered = navigator.serviceWorker.register(url)), script);
  await tab.until(() => navigator.serviceWorker.controller?.state === "activated");
  // In Chromium, a page that is older than the worker keeps its EventSources native.
  if (await tab.evaluate(() => "userAgentData" in navigator)) await tab.reload();
}
