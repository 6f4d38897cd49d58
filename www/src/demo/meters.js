// The demo's two instruments: the server's own count, and an ordinary request.
import { socketUrl } from "../console/api.js";

/** @import { Stats } from "../console/api.js" */
/** @typedef {{ state: "answered" | "waiting" | "failed", milliseconds: number }} Probe */

const INTERVAL_MS = 1000;

/**
 * Reports the bridge's statistics, or `undefined` while it is away. They come by WebSocket, which still works when
 * all six connections are taken. One tab at a time holds the socket and tells the rest.
 * @param {string} key
 * @param {(stats: Stats | undefined) => void} report
 */
export function watchServer(key, report) {
  const others = new BroadcastChannel("tabwire-demo-server");
  others.onmessage = ({ data }) => report(data ?? undefined);

  /** @param {Stats} [stats] */
  function share(stats) {
    report(stats);
    others.postMessage(stats);
  }

  function connect() {
    const socket = new WebSocket(socketUrl(key));
    const send = (/** @type {string} */ event, data = {}) => socket.send(JSON.stringify({ event, data }));
    socket.onmessage = (message) => {
      const { event, data } = JSON.parse(message.data);
      if (event === "pusher:connection_established") send("pusher:subscribe", { channel: "demo-server" });
      else if (event === "pusher:ping") send("pusher:pong");
      else if (event === "stats") share(JSON.parse(data));
    };
    socket.onclose = () => {
      share();
      setTimeout(connect, INTERVAL_MS);
    };
  }

  navigator.locks.request("tabwire-demo-socket", () => new Promise(connect));
}

/**
 * Keeps one small request going while the tab is visible, and reports how it fares.
 * @param {(probe: Probe) => void} report
 */
export function watchRequests(report) {
  /** @type {number | undefined} */
  let sent;

  async function probe() {
    if (document.hidden) return;
    if (sent !== undefined) {
      const milliseconds = performance.now() - sent;
      if (milliseconds > INTERVAL_MS / 2) report({ state: "waiting", milliseconds });
      return;
    }
    sent = performance.now();
    const answered = await fetch("../healthz", { cache: "no-store" }).then(
      (response) => response.ok,
      () => false,
    );
    report({ state: answered ? "answered" : "failed", milliseconds: performance.now() - sent });
    sent = undefined;
  }

  probe();
  setInterval(probe, INTERVAL_MS);
  document.addEventListener("visibilitychange", probe);
}
