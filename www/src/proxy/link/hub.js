// Holds the links, and deals their frames to the tabs. It runs in a shared worker, or else in the one tab that it serves.
import { BROKEN, DATA, fetch, HEAD, PING_MS, post, randomHex, setInterval } from "../protocol.js";
import { Link } from "./link.js";
import { Reporter } from "./reporter.js";

/** @typedef {import("../messages.js").ToHub} ToHub */
/** @typedef {import("../messages.js").ToTab} ToTab */

/**
 * @typedef {object} Tab
 * @property {(...message: ToTab) => void} tell
 * @property {Map<string, { link: Link, number: number }>} streams By ticket.
 * @property {number} missedPings
 * @property {import("../messages.js").SignOfLife} sign
 */

/** While a node hands over to its successor, both take requests. Any longer, and it is a balancer's doing. */
const HANDOVER_MS = 5000;

export class Hub {
  #id = randomHex(8);
  /**
   * One for each node of each origin.
   * @type {Map<string, Link>}
   */
  #links = new Map();
  /** @type {Set<Tab>} */
  #tabs = new Set();
  /** @type {Reporter | undefined} */
  #reporter;
  /** @type {Promise<boolean> | undefined} */
  #seesBlobs;

  constructor() {
    setInterval(() => this.#tick(), PING_MS);
  }

  /** @param {MessagePort} port */
  serve(port) {
    /** @type {Tab} */
    const tab = {
      tell: (...message) => port.postMessage(message, message[0] === "frame" && message[3] ? [message[3].buffer] : []),
      streams: new Map(),
      missedPings: 0,
      sign: {},
    };
    tab.tell("ping", this.#id, []);
    port.onmessage = ({ data }) => {
      tab.missedPings = 0;
      this.#tabs.add(tab);
      this.#hear(tab, data);
    };
  }

  /**
   * @param {Tab} tab
   * @param {ToHub} message
   */
  #hear(tab, message) {
    switch (message[0]) {
      case "hello":
        if (message[1]) this.#reporter ??= new Reporter(message[1], (isOn) => this.#tellAll("switch", isOn));
        if (this.#reporter?.isEnabled !== undefined) tab.tell("switch", this.#reporter.isEnabled);
        return;
      case "claim":
        return this.#claim(tab, message[1], message[2]);
      case "allow": {
        const stream = tab.streams.get(message[1]);
        return stream?.link.allow(stream.number, message[2]);
      }
      case "close":
        return this.#close(tab, message[1]);
      case "sign":
        return void (tab.sign = message[1]);
      case "pong":
        return void this.#lookForBlobs(tab);
      case "released":
        return this.#silentTabs().forEach((silent) => silent.sign.lock === message[1] && this.#bury(silent));
      case "status":
        return tab.tell("status", this.#status());
      case "goodbye":
        return this.#dismiss(tab);
    }
  }

  /**
   * @param {Tab} tab
   * @param {string} ticket
   * @param {import("../messages.js").Claim} claim
   */
  #claim(tab, ticket, { address, seconds, place }) {
    const link = this.#linkTo(address);
    /** @type {import("./link.js").Receiver} */
    const receive = (kind, payload) => {
      if (kind !== HEAD && kind !== DATA) tab.streams.delete(ticket);
      tab.tell("frame", ticket, kind, payload);
    };
    const number = link.claim(ticket, seconds, receive, place);
    tab.streams.set(ticket, { link, number });
    tab.tell("placed", ticket, { link: link.id, stream: number, received: 0 });
  }

  /** @param {import("../protocol.js").Address} address */
  #linkTo(address) {
    const name = `${address.origin} ${address.node}`;
    /** @param {string} reason */
    const warn = (reason) => this.#tellAll("trouble", address.origin, reason);
    /** @type {number | undefined} */
    let firstMisroutedAt;
    const link =
      this.#links.get(name) ??
      new Link((call, init) => post(address, call, init), {
        onEnd: (failure) => {
          this.#links.delete(name);
          if (failure) warn(failure);
        },
        onMisrouted: () => {
          firstMisroutedAt ??= Date.now();
          if (Date.now() - firstMisroutedAt > HANDOVER_MS) warn("a balancer splits the link; route on Tabwire-Link");
        },
      });
    this.#links.set(name, link);
    return link;
  }

  /**
   * @param {Tab} tab
   * @param {string} ticket
   */
  #close(tab, ticket) {
    const stream = tab.streams.get(ticket);
    tab.streams.delete(ticket);
    stream?.link.close(stream.number);
  }

  /** @param {Tab} tab */
  #dismiss(tab) {
    this.#tabs.delete(tab);
    for (const ticket of tab.streams.keys()) this.#close(tab, ticket);
  }

  /** @param {Tab} tab */
  #bury(tab) {
    // In case it lives after all.
    for (const ticket of tab.streams.keys()) tab.tell("frame", ticket, BROKEN);
    this.#dismiss(tab);
  }

  /** A tab that crashes says no goodbye, and its port gives no sign. So a silent tab may be dead, or only frozen. */
  #silentTabs() {
    return [...this.#tabs].filter((tab) => tab.missedPings > 1);
  }

  #tick() {
    this.#reporter?.tick(this.#status());
    for (const tab of this.#tabs) tab.missedPings += 1;
    // A worker that was started from a `data:` URL has no locks, so the tabs look for them.
    const locks = this.#silentTabs().flatMap(({ sign }) => sign.lock ?? []);
    for (const tab of this.#tabs) {
      if (tab.missedPings === 1) tab.tell("ping", this.#id, locks);
      // It is taken back if it ever answers.
      else if (tab.streams.size === 0) this.#tabs.delete(tab);
    }
  }

  /** @param {Tab} witness It has just answered. If its URL does not load either, a policy forbids this worker blobs. */
  async #lookForBlobs(witness) {
    for (const tab of this.#silentTabs()) {
      if (!tab.sign.url || !witness.sign.url) continue;
      this.#seesBlobs ??= loads(witness.sign.url);
      if ((await this.#seesBlobs) && !(await loads(tab.sign.url))) this.#bury(tab);
    }
  }

  /** @returns {import("../messages.js").HubStatus} */
  #status() {
    const links = [...this.#links.values()];
    const streams = [...this.#tabs].reduce((total, tab) => total + tab.streams.size, 0);
    const state = links.every((link) => link.isOpen) ? "open" : "connecting";
    return { streams, links: links.length, state: links.length > 0 ? state : "idle" };
  }

  /** @param {ToTab} message */
  #tellAll(...message) {
    for (const tab of this.#tabs) tab.tell(...message);
  }
}

/** @param {string} url */
function loads(url) {
  return fetch(url).then(Boolean, () => false);
}
