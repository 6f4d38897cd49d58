// Which of the bridge's apps the demo uses.

/**
 * @typedef {object} App
 * @property {string} id
 * @property {string} key
 */

export const RETRY_MS = 1000;

/**
 * Asks until the bridge answers. A restart may have changed the key, so every new connection asks again.
 * @returns {Promise<App>}
 */
export async function findApp() {
  for (;;) {
    try {
      const response = await fetch("app.json", { cache: "no-store" });
      if (response.ok) return await response.json();
    } catch {
      // The probe in probe.js reports a bridge that is away.
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
