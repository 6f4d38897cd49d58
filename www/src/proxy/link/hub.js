// Holds the links, and deals their frames to the tabs. It runs in a shared worker, or else in the one tab that it serves.
import { BROKEN, DATA, HEAD, post, setInterval } from "../protocol.js";
import { Link } from "./link.js";
import { Reporter } from "./reporter.js";

/** @typedef {import("../messages.js").ToHub} ToHub */
/** @typedef {import("../messages.js").ToTab} ToTab */

/**
 * @typedef {object} Tab
 * @property {(...message: ToTab) => void} tell
 * @property {Map<string, { link: Link, number: number, seconds: number }>} streams By ticket.
 * @property {number} missedPings
 * @property {string} [lock]
 */

const TICK_SECONDS = 2;

/** While a node hands over to its successor, both take requests. Any longer, and it is a balancer's doing. */
const HANDOVER_MS = 5000;

export class Hub {
  /**
   * One for each node of each origin.
   * @type {Map<string, Link>}
   */
  #links = new Map();
  /** @type {Set<Tab>} */
  #tabs = new Set();
  /** @type {Reporter | undefined} */
  #reporter;

  constructor() {
    setInterval(() => this.#tick(), TICK_SECONDS * 1000);
  }

  /** @param {MessagePort} port */
  serve(port) {
    /** @type {Tab} */
    const tab = {
      tell: (...message) => port.postMessage(message, message[3] ? [message[3].buffer] : []),
      streams: new Map(),
      missedPings: 0,
    };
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
        return tab.tell("ping");
      case "claim":
        return this.#claim(tab, message[1], message[2]);
      case "allow": {
        const stream = tab.streams.get(message[1]);
        return stream?.link.allow(stream.number, message[2]);
      }
      case "close":
        return this.#close(tab, message[1]);
      case "pong":
        return void (tab.lock = message[1]);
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
  #claim(tab, ticket, { address, seconds }) {
    const link = this.#linkTo(address);
    const number = link.claim(ticket, seconds, (kind, payload) => {
      if (kind !== HEAD && kind !== DATA) tab.streams.delete(ticket);
      tab.tell("frame", ticket, kind, payload);
    });
    tab.streams.set(ticket, { link, number, seconds });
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

  /** A tab that crashes says no goodbye, and its port gives no sign. */
  #tick() {
    this.#reporter?.tick(this.#status());
    for (const tab of this.#tabs) {
      if (tab.missedPings++ === 0) tab.tell("ping");
      else void this.#judgeSilent(tab);
    }
  }

  /**
   * A tab that still has its lock is only frozen. Without locks, a silent tab's streams last as through a cut.
   * @param {Tab} tab
   */
  async #judgeSilent(tab) {
    const locks = tab.lock ? await navigator.locks?.query().catch(() => undefined) : undefined;
    if (locks?.held?.some(({ name }) => name === tab.lock)) return;
    for (const [ticket, { seconds }] of tab.streams) {
      if (!locks && tab.missedPings * TICK_SECONDS < seconds) continue;
      this.#close(tab, ticket);
      tab.tell("frame", ticket, BROKEN);
    }
    // It is taken back if it ever answers.
    if (tab.missedPings > 0 && tab.streams.size === 0) this.#tabs.delete(tab);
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
