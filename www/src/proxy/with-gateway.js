// `/_tabwire/tabwire.js` where the config asks for a gateway: for pusher-js, or for a `share` or `live` rule.
import { install as installGateway } from "../page/install.js";
import { carryPusherSockets } from "../page/pusher/install.js";
import { push } from "./extras.js";
import { createApi } from "./page/api.js";
import { install } from "./page/install.js";
import { gateway as rules, shouldMark } from "./page/marks.js";
import { disabledBy } from "./page/switches.js";
import { WORKER_PATH } from "./service-worker/paths.js";

install(() => {
  const worker = { url: location.origin + WORKER_PATH, scope: "/", isNamed: false };
  const gateway = /** @type {NonNullable<ReturnType<typeof installGateway>>} */ (installGateway({ worker }));
  // Where there can be none, as on plain HTTP or under the app's own worker, its routes are carried like any other.
  rules.isServing = gateway.isSupported;
  void gateway.ready.then((isReady) => (rules.isServing = isReady));
  if (tabwireSettings.pusher) carryPusherSockets(orLink(gateway));
  return join(createApi(), window.tabwire);
});

/**
 * A bridge's stream needs no gateway if the proxy's link carries it.
 * @param {import("../page/worker/gateway.js").Gateway} gateway
 * @returns {any}
 */
function orLink(gateway) {
  gateway.carriesPusher = true;
  return {
    isSupported: true,
    isServing: async () => !disabledBy(),
    /** @param {string} appUrl */
    async cannotShare(appUrl) {
      if (await shouldMark({ method: "GET", url: new URL(`${appUrl}/sse`), asksForStream: true })) return false;
      return !(await gateway.isServing()) || gateway.cannotShare(appUrl);
    },
  };
}

/**
 * @param {Tabwire.Api} proxy
 * @param {Tabwire.Api} gateway
 * @returns {Tabwire.Api}
 */
function join(proxy, gateway) {
  /** @param {"reset" | "disable" | "enable"} name */
  const onBoth = (name) => async () => {
    await proxy[name]();
    if (await gateway.ready) await gateway[name]();
  };
  return {
    ...gateway,
    ready: gateway.ready.then(() => proxy.ready),
    async status() {
      const [carried, shared] = await Promise.all([proxy.status(), gateway.status()]);
      const streams = (carried.streams ?? 0) + (shared.streams ?? 0);
      return { ...shared, ...carried, streams, upstreams: carried.upstreams + shared.upstreams, keys: shared.keys };
    },
    reset: onBoth("reset"),
    disable: onBoth("disable"),
    enable: onBoth("enable"),
    push,
  };
}
