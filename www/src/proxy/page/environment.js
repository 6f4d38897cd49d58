// What the page's tag and policy say: where the proxy is, and where a link may be held.
import { allows, every, FOR_REQUESTS, FOR_SCRIPTS, FOR_WORKERS } from "../policy.js";
import { LINK_PATH } from "../protocol.js";
import { WORKER_PATH } from "../service-worker/paths.js";

export const tag = /** @type {HTMLScriptElement | null} */ (document.currentScript);

/** In a sandboxed frame it is "null", whatever `location` says, and every request is to another origin. */
export const ownOrigin = globalThis.origin;

/** The origin that served this script. On a static host it is not the page's. */
export const home = new URL(tag?.src || location.href).origin;

export const linkScript = home + tabwireSettings.link;

/** A shared worker's script must be the page's own, or be data. */
const workerScript = home === location.origin ? linkScript : `data:text/javascript,import "${linkScript}"`;

/** The proxy copies the policy from the page's headers, which a script cannot read. */
const headerPolicy = tag?.dataset.policy ?? "";

function metaPolicy() {
  const tags = /** @type {NodeListOf<HTMLMetaElement>} */ (
    document.querySelectorAll("meta[http-equiv=content-security-policy i]")
  );
  return [...tags].map(({ content }) => content).join();
}

const policy = () => `${headerPolicy},${metaPolicy()}`;

/** @param {string} url */
export function mayRequest(url) {
  return allows(policy(), FOR_REQUESTS, new URL(url, home));
}

/** @param {string} origin */
export function mayHoldLink(origin) {
  return mayRequest(origin + LINK_PATH) && (mayStartWorker() || allows(metaPolicy(), FOR_SCRIPTS, new URL(linkScript)));
}

function needsTrustedTypes() {
  return "trustedTypes" in window && !every(policy(), ["require-trusted-types-for"], () => false);
}

export function mayStartWorker() {
  const mayMakePolicy = every(policy(), ["trusted-types"], (names) => names.includes("tabwire") || names.includes("*"));
  const isAllowed = allows(policy(), FOR_WORKERS, new URL(workerScript)) && (mayMakePolicy || !needsTrustedTypes());
  return "SharedWorker" in window && isAllowed;
}

/** @type {string | undefined} */
let trustedScript;

export function startWorker() {
  const rules = { createScriptURL: () => workerScript };
  trustedScript ??= needsTrustedTypes()
    ? /** @type {any} */ (window).trustedTypes.createPolicy("tabwire", rules).createScriptURL("")
    : workerScript;
  return new SharedWorker(/** @type {string} */ (trustedScript), { type: "module" });
}

/**
 * Loads the link's script into this tab. An import takes the tag's nonce, and is no sink of Trusted Types.
 * @returns {Promise<typeof import("../link/main.js")>}
 */
export async function importLink() {
  // Under an Integrity-Policy, only an element can give the hash. A script's `src` is a sink, and WebKit's imports
  // ignore a preload.
  if (tag?.integrity) {
    const element = needsTrustedTypes()
      ? Object.assign(document.createElement("link"), { rel: "modulepreload", href: linkScript })
      : Object.assign(document.createElement("script"), { type: "module", src: linkScript });
    Object.assign(element, { integrity: tabwireSettings.linkIntegrity, nonce: tag.nonce });
    await new Promise((resolve) => document.head.append(Object.assign(element, { onload: resolve, onerror: resolve })));
    element.remove();
  }
  return import(linkScript);
}

/** Whether the page's requests pass through a service worker that is not Tabwire's. */
export function isUnderAppWorker() {
  try {
    return navigator.serviceWorker?.controller?.scriptURL.includes(WORKER_PATH) === false;
  } catch {
    // A sandboxed frame has none.
    return false;
  }
}
