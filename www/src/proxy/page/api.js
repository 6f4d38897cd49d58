// The global `tabwire`, behind the proxy. The bridge's client and push are loaded when they are first used.
import { home, mayHoldLink } from "./environment.js";
import { askStatus, usesWorker } from "./holder.js";
import { notCarried } from "./marks.js";
import { command, disabledBy, setSwitch } from "./switches.js";

/** @returns {Promise<typeof import("../extras.js")>} */
const loadExtras = () => import(home + tabwireSettings.extras);

/**
 * A method that waits for the object that has it.
 * @type {(load: () => Promise<any>, names: string[]) => any}
 */
function forwarding(load, names) {
  /** @param {string} name */
  const forward = (name) => [name, async (/** @type {unknown[]} */ ...args) => (await load())[name](...args)];
  return Object.fromEntries(names.map(forward));
}

/** @returns {Tabwire.Api} */
export function createApi() {
  const isSupported = "PushManager" in window && "Notification" in window && "locks" in navigator;
  const push = forwarding(async () => (await loadExtras()).push, ["signOut", "unsubscribe", "subscribe"]);
  return {
    // A policy in a <meta> comes after this script.
    get ready() {
      return Promise.resolve(mayHoldLink(home));
    },
    status,
    reset: async () => command("reset"),
    disable: async () => setSwitch("browser", false),
    enable: async () => setSwitch("browser", true),
    connect,
    push: {
      ...push,
      isSupported,
      async subscribe(options) {
        // Now, while the click that led here still counts.
        if (isSupported && options?.appId && Notification.permission === "default")
          await Notification.requestPermission();
        return push.subscribe(options);
      },
    },
  };
}

/** @returns {Promise<Tabwire.Status>} */
async function status() {
  const { streams = 0, links = 0, state = "idle" } = (mayHoldLink(home) && (await askStatus())) || {};
  const left = [...notCarried].map(([route, reason]) => ({ route, reason }));
  return {
    state: disabledBy() ? "disabled" : "on",
    disabledBy: disabledBy(),
    version: tabwireSettings.version,
    streams,
    carried: streams,
    upstreams: links,
    memoryBytes: 0,
    keys: [],
    proxy: { state, streams, holder: usesWorker() ? "worker" : "tab", notCarried: left },
  };
}

/** @type {Tabwire.Api["connect"]} */
function connect(appUrl, options) {
  const front = new EventTarget();
  /** @type {Tabwire.Connection | undefined} */
  let connection;
  let isClosed = false;
  const loaded = loadExtras().then(({ Connection }) => {
    connection = new Connection(appUrl, options);
    connection.addEventListener("statechange", () => isClosed || front.dispatchEvent(new Event("statechange")));
    if (isClosed) connection.close();
    return connection;
  });
  loaded.catch((error) => options?.onError?.(Object.assign(error, { status: 0 })));

  function close() {
    if (connection || isClosed) return connection?.close();
    isClosed = true;
    front.dispatchEvent(new Event("statechange"));
  }
  const methods = forwarding(() => loaded, ["subscribe", "unsubscribe", "publish", "signin"]);
  return Object.defineProperties(Object.assign(front, methods, { close }), {
    state: { get: () => (isClosed ? "closed" : (connection?.state ?? "connecting")) },
    socketId: { get: () => connection?.socketId },
  });
}
