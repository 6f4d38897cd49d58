// Puts the parts in place.
import { BridgeConnection } from "./connection.js";
import { Control } from "./control.js";
import { wrapEventSource } from "./event-source.js";

function install() {
  const script = /** @type {HTMLScriptElement | null} */ (document.currentScript);
  const named = script?.dataset.worker;
  const workerUrl = named ? new URL(named, document.baseURI) : new URL("sw.js", script?.src || location.origin);
  const control = new Control(named === "" ? undefined : workerUrl.href);
  const adoptAll = control.isInCharge ? takeOverStreams(control) : () => {};

  const enabled = new BroadcastChannel("tabwire:enabled");
  enabled.addEventListener("message", adoptAll);

  window.tabwire = {
    ready: control.ready,
    status: () =>
      control.ask({ tabwire: "status" }).catch((error) => {
        return { state: "unavailable", reason: error.message, upstreams: 0, memoryBytes: 0, keys: [] };
      }),
    // With no gateway there is nothing to reset, and a logout must not fail for that.
    async reset() {
      if ((await tabwire.status()).upstreams > 0) await control.ask({ tabwire: "reset" });
    },
    disable: () => control.ask({ tabwire: "disable" }),
    async enable() {
      await control.ask({ tabwire: "enable" });
      // oxlint-disable-next-line unicorn/require-post-message-target-origin -- a BroadcastChannel takes none
      enabled.postMessage(null);
      adoptAll();
    },
    connect: (appUrl, options = {}) => new BridgeConnection(appUrl, options),
  };
}

/**
 * Returns a function that moves this page's native streams to the gateway.
 * @param {Control} control
 */
function takeOverStreams(control) {
  const wrapped = wrapEventSource(window.EventSource, control);
  window.EventSource = wrapped.EventSource;
  if (control.hold) holdFetchedStreams(control.hold);
  return wrapped.adoptAll;
}

/**
 * Makes a `fetch` of a stream wait for `hold`, and then gets out of the way.
 * @param {Promise<void>} hold
 */
function holdFetchedStreams(hold) {
  const original = window.fetch;
  /** @type {typeof fetch} */
  const holding = async (input, init) => {
    const request = input instanceof Request ? input : undefined;
    const isGet = (init?.method ?? request?.method ?? "GET").toUpperCase() === "GET";
    if (isGet && new Headers(init?.headers ?? request?.headers).get("accept")?.includes("text/event-stream"))
      await hold;
    return original(input, init);
  };
  window.fetch = holding;
  void hold.then(() => window.fetch === holding && (window.fetch = original));
}

// A second copy of the script tag changes nothing. (An element with the id "tabwire" is not an own property.)
if (!Object.hasOwn(window, "tabwire")) install();
