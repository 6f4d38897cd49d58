// The tab's port to the hub that holds its link: in a shared worker, or else in this tab.
import { BROKEN, clearInterval, DATA, DECLINED, HEAD, post, randomHex, setInterval } from "../protocol.js";
import { home, importLink, mayRequest, mayStartWorker, startWorker } from "./environment.js";
import { noteTrouble } from "./origins.js";
import { setSwitch } from "./switches.js";

/** @typedef {import("../messages.js").Claim} Claim */
/** @typedef {import("../messages.js").HubStatus} HubStatus */
/** @typedef {Claim & { receive: (kind: string, payload?: Uint8Array<ArrayBuffer>) => void }} Stream */

/** The hub pings every 2 s. A worker that misses this many of our checks has died with another tab's process. */
const CHECK_MS = 4000;
const MISSED_CHECKS = 4;

/** That many fit in one of the proxy's messages. */
const MAX_CANCELS = 400;

/** @type {Map<string, Stream>} */
const streams = new Map();

/** @type {((status?: HubStatus) => void)[]} */
const statusWaiters = [];

/** @type {{ port: MessagePort, hangUp: () => void } | undefined} */
let connection;
let hasWorkerFailed = false;

export const usesWorker = () => !hasWorkerFailed && mayStartWorker();

/** Starts the hub, if need be. */
export function connect() {
  if (connection) return connection.port;
  const { port, inWorker } = openPort();
  /** @type {string | undefined} */
  let lock;
  let missed = 0;
  let isGreeted = false;
  const gone = new AbortController();
  const watchdog = setInterval(() => ++missed >= MISSED_CHECKS && inWorker && lose(isGreeted), CHECK_MS);

  port.onmessage = (/** @type {MessageEvent<import("../messages.js").ToTab>} */ { data }) => {
    missed = 0;
    isGreeted = true;
    if (data[0] === "frame") deliver(data[1], data[2], data[3]);
    else if (data[0] === "ping") tell("pong", lock);
    else if (data[0] === "trouble") noteTrouble(data[1], data[2]);
    else if (data[0] === "switch") setSwitch("fleet", data[1]);
    else statusWaiters.shift()?.(data[1]);
  };
  if (inWorker) {
    const name = `tabwire:${randomHex(8)}`;
    const hold = () => {
      lock = name;
      return gone.signal.aborted || new Promise((resolve) => (gone.signal.onabort = resolve));
    };
    navigator.locks?.request(name, hold).catch(() => {});
  }
  const hangUp = () => {
    tell("goodbye");
    connection = undefined;
    port.close();
    gone.abort();
    clearInterval(watchdog);
  };
  connection = { port, hangUp };
  const { report } = tabwireSettings;
  tell("hello", report && mayRequest(report) ? new URL(report, home).href : undefined);
  return port;
}

/**
 * `stream.receive` gets the ticket's frames, until one is the last or the stream is closed.
 * @param {string} ticket
 * @param {Stream} stream
 */
export function claim(ticket, stream) {
  streams.set(ticket, stream);
  tell("claim", ticket, { address: stream.address, seconds: stream.seconds });
}

/**
 * @param {string} ticket
 * @param {number} total
 */
export function allow(ticket, total) {
  if (streams.has(ticket)) tell("allow", ticket, total);
}

/** @param {string} ticket */
export function close(ticket) {
  if (streams.delete(ticket)) tell("close", ticket);
}

/** @returns {Promise<HubStatus | undefined>} */
export function askStatus() {
  return new Promise((resolve) => {
    statusWaiters.push(resolve);
    tell("status");
  });
}

/** The worker may end with this tab, before it has told the proxy. So the page does that too. */
export function leave() {
  connection?.hangUp();
  /** @type {Map<string, { address: Claim["address"], tickets: string[] }>} */
  const byNode = new Map();
  for (const [ticket, { address }] of [...streams].slice(0, MAX_CANCELS)) {
    byNode.set(address.node, { address, tickets: [...(byNode.get(address.node)?.tickets ?? []), ticket] });
  }
  for (const { address, tickets } of byNode.values()) {
    post(address, { call: "cancel", tickets }, { keepalive: true }).catch(() => {});
  }
}

/** @param {string} kind The last frame that each stream gets. */
export function endAll(kind) {
  for (const ticket of streams.keys()) deliver(ticket, kind);
  for (const resolve of statusWaiters.splice(0)) resolve();
}

/** @param {import("../messages.js").ToHub} message */
function tell(...message) {
  connect().postMessage(message);
}

/** @type {(ticket: string, kind: string, payload?: Uint8Array<ArrayBuffer>) => void} */
function deliver(ticket, kind, payload) {
  const stream = streams.get(ticket);
  if (kind !== HEAD && kind !== DATA) streams.delete(ticket);
  stream?.receive(kind, payload);
}

function openPort() {
  try {
    if (usesWorker()) {
      const worker = startWorker();
      worker.onerror = () => connection?.port === worker.port && lose(false);
      return { port: worker.port, inWorker: true };
    }
  } catch {
    // As in a sandboxed frame.
    hasWorkerFailed = true;
  }
  const { port1, port2 } = new MessageChannel();
  importLink().then(
    ({ hub }) => hub.serve(port2),
    () => {
      connection?.hangUp();
      for (const { address } of streams.values()) noteTrouble(address.origin, "the link's script does not load");
      endAll(DECLINED);
    },
  );
  return { port: port1, inWorker: false };
}

/**
 * A worker that ran has taken its streams with it. One that never started leaves them to this tab.
 * @param {boolean} hasRun
 */
function lose(hasRun) {
  connection?.hangUp();
  if (hasRun) return endAll(BROKEN);
  hasWorkerFailed = true;
  for (const [ticket, stream] of streams) claim(ticket, stream);
  statusWaiters.forEach(() => tell("status"));
}
