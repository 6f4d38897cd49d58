// The bridge's own count of its connections. It comes by WebSocket, which still works when all six are taken.
import { socketUrl } from "../console/api.js";
import { findApp, RETRY_MS } from "./app.js";

/** @import { Stats } from "../console/api.js" */

/** The bridge sends a count twice a second. */
const SILENCE_MS = 3000;

/**
 * Reports the bridge's statistics, or `undefined` while none come. One tab holds the socket and tells the rest.
 * @param {string} key
 * @param {(stats: Stats | undefined) => void} report
 */
export function watchServer(key, report) {
  const others = new BroadcastChannel("tabwire-demo-server");
  let silence = 0;

  /** @param {Stats} stats */
  function heard(stats) {
    report(stats);
    clearTimeout(silence);
    silence = setTimeout(report, SILENCE_MS, undefined);
  }

  /** @param {string} currentKey */
  function connect(currentKey) {
    const socket = new WebSocket(socketUrl(currentKey));
    const send = (/** @type {string} */ event, data = {}) => socket.send(JSON.stringify({ event, data }));
    socket.onmessage = (message) => {
      const { event, data } = JSON.parse(message.data);
      if (event === "pusher:connection_established") send("pusher:subscribe", { channel: "demo-server" });
      if (event === "pusher:ping") send("pusher:pong");
      if (event !== "stats") return;
      heard(JSON.parse(data));
      others.postMessage(JSON.parse(data));
    };
    socket.onclose = () => setTimeout(async () => connect((await findApp()).key), RETRY_MS);
  }

  others.onmessage = ({ data }) => heard(data);
  navigator.locks.request("tabwire-demo-socket", () => new Promise(() => connect(key)));
}
