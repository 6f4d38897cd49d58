// The tab's port to the hub that holds its link: in a shared worker, or else in this tab.
import { DATA, DECLINED, HEAD, post } from "../protocol.js";
import { home, importLink, mayRequest, mayStartWorker, startWorker } from "./environment.js";
import { checkLock, showLife } from "./life.js";
import { noteTrouble } from "./origins.js";
import { setSwitch } from "./switches.js";
import { watchWorker } from "./watchdog.js";

/** @typedef {import("../messages.js").Claim} Claim */
/** @typedef {import("../messages.js").HubStatus} HubStatus */
/** @typedef {Claim & { allowed?: number, receive: (kind: string, payload?: Uint8Array<ArrayBuffer>) => void }} Stream */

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
  const gone = new AbortController();
  const hearPing = inWorker ? watchWorker(gone.signal, (hasFailed) => rejoin(port, hasFailed)) : undefined;
  port.onmessage = (/** @type {MessageEvent<import("../messages.js").ToTab>} */ { data }) => {
    if (data[0] === "frame") deliver(data[1], data[2], data[3]);
    else if (data[0] === "placed") Object.assign(streams.get(data[1]) ?? {}, { place: data[2] });
    else if (data[0] === "trouble") noteTrouble(data[1], data[2]);
    else if (data[0] === "switch") setSwitch("fleet", data[1]);
    else if (data[0] === "status") statusWaiters.shift()?.(data[1]);
    else {
      hearPing?.(data[1]);
      tell("pong");
      for (const lock of data[2]) checkLock(lock, () => port.postMessage(["released", lock]));
    }
  };
  const hangUp = () => {
    connection = undefined;
    port.onmessage = null;
    port.close();
    gone.abort();
  };
  connection = { port, hangUp };
  const { report } = tabwireSettings;
  tell("hello", report && mayRequest(report) ? new URL(report, home).href : undefined);
  if (inWorker) showLife(gone.signal, (sign) => port.postMessage(["sign", sign]));
  return port;
}

/**
 * `stream.receive` gets the ticket's frames, until one is the last or the stream is closed.
 * @param {string} ticket
 * @param {Stream} stream
 */
export function claim(ticket, stream) {
  streams.set(ticket, stream);
  tell("claim", ticket, { address: stream.address, seconds: stream.seconds, place: stream.place });
}

/**
 * @param {string} ticket
 * @param {number} total
 */
export function allow(ticket, total) {
  const stream = streams.get(ticket);
  if (!stream) return;
  stream.allowed = total;
  tell("allow", ticket, total);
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
  if (connection) tell("goodbye");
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
  if (stream?.place) stream.place.received += 1;
  stream?.receive(kind, payload);
}

function openPort() {
  try {
    if (usesWorker()) {
      const worker = startWorker();
      worker.onerror = () => rejoin(worker.port, true);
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
 * Takes the tab's streams to a new hub.
 * @param {MessagePort} port To the one that is lost.
 * @param {boolean} hasFailed Whether no worker can be had, so that the hub must run in this tab.
 */
function rejoin(port, hasFailed) {
  if (connection?.port !== port) return;
  connection.hangUp();
  hasWorkerFailed = hasFailed;
  connect();
  for (const [ticket, stream] of streams) {
    claim(ticket, stream);
    if (stream.allowed) allow(ticket, stream.allowed);
  }
  statusWaiters.forEach(() => tell("status"));
}
