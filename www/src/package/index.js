// The npm package's main module. Importing it does nothing, so it is safe on a server.
import { Connection } from "../page/bridge/connection.js";
import { unavailable } from "../page/install.js";
import { carryPusherSockets } from "../page/pusher/install.js";
import { start } from "./start.js";

/** @type {typeof import("../../types/index.js").connect} */
export const connect = (appUrl, options) => new Connection(appUrl, options);

/** @type {typeof import("../../types/index.js").register} */
export const register = (options = {}) => {
  if (typeof document === "undefined") return withoutPage();
  const gateway = start(options);
  if (gateway && options.pusher) carryPusherSockets(gateway);
  return window.tabwire;
};

/** @returns {Tabwire.Api} */
function withoutPage() {
  const reason = "there is no page here";
  const refuse = () => Promise.reject(new Error(reason));
  return {
    ready: Promise.resolve(false),
    status: async () => unavailable(reason),
    reset: async () => {},
    disable: refuse,
    enable: refuse,
    connect,
    push: { isSupported: false, subscribe: refuse, signOut: async () => {}, unsubscribe: async () => {} },
  };
}
