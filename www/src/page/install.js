// Puts the parts in place, for the script tag and for the npm package alike.
import { Connection } from "./bridge/connection.js";
import { installEventSource } from "./event-source/install.js";
import { installFetch } from "./fetch.js";
import { createPush } from "./push/api.js";
import { Gateway, GATEWAY, pageGateway } from "./worker/gateway.js";
import { pageRegistration } from "./worker/registration.js";

/**
 * @typedef {object} Settings
 * @property {import("./worker/registration.js").WorkerChoice} [worker] With none, streams are left alone.
 * @property {number} [hold]
 */

/**
 * Defines the global `tabwire`. A second call changes nothing.
 * @param {Settings} settings
 * @returns {Gateway | undefined} Nothing, if an older page script came first.
 */
export function install({ worker, hold }) {
  // An element with the id "tabwire" is not an own property.
  if (Object.hasOwn(window, "tabwire")) return pageGateway();

  const gateway = new Gateway(worker, hold);
  if (worker && gateway.isSupported) {
    installEventSource(gateway);
    installFetch(gateway);
  }
  window.tabwire = Object.defineProperty(createApi(gateway), GATEWAY, { value: gateway });
  return gateway;
}

/**
 * @param {string} reason
 * @returns {Tabwire.Status}
 */
export function unavailable(reason) {
  return { state: "unavailable", reason, upstreams: 0, memoryBytes: 0, keys: [] };
}

/**
 * @param {Gateway} gateway
 * @returns {Tabwire.Api}
 */
function createApi(gateway) {
  /** @type {Tabwire.Api["status"]} */
  const status = () => gateway.ask({ tabwire: "status" }).catch((error) => unavailable(error.message));

  return {
    ready: gateway.ready,
    status,
    // With no gateway there is nothing to reset, and a logout must not fail for that.
    async reset() {
      if ((await status()).upstreams > 0) await gateway.ask({ tabwire: "reset" });
    },
    disable: () => gateway.ask({ tabwire: "disable" }),
    enable: () => gateway.enable(),
    connect: (appUrl, options) => new Connection(appUrl, options),
    push: createPush(async ({ create }) =>
      !create || (await gateway.ready) ? pageRegistration(navigator.serviceWorker) : undefined,
    ),
  };
}
