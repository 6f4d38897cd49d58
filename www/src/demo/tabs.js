// Which tabs have the demo open. They talk among themselves, since the network may be frozen.

/**
 * @typedef {object} Tab
 * @property {string} id
 * @property {number} opened when, in Unix milliseconds
 * @property {boolean[]} streams whether each is open
 * @property {number} messages how many it has received
 * @property {boolean} [stays] it was asked to close, and the browser would not let it
 */

export class Tabs {
  #channel = new BroadcastChannel("tabwire-demo-tabs");
  /** @type {Map<string, Tab>} */
  #others = new Map();
  #changed;
  #announced = "";

  /**
   * @param {string} id this tab's
   * @param {() => void} changed
   */
  constructor(id, changed) {
    /** @type {Tab} */
    this.own = { id, opened: Date.now(), streams: [], messages: 0 };
    this.#changed = changed;
    // The browser releases a tab's lock however the tab goes, even in a crash. The others queue for it.
    navigator.locks.request(lockOf(id), () => {
      this.#channel.onmessage = ({ data }) => (data === "close" ? this.#close() : this.#meet(data));
      this.#channel.postMessage(this.own);
      return new Promise((release) => addEventListener("pagehide", release));
    });
  }

  /** Oldest first. */
  get all() {
    return [this.own, ...this.#others.values()].toSorted((a, b) => a.opened - b.opened);
  }

  /** Tells the others if `own` has changed. */
  announce() {
    const state = JSON.stringify(this.own);
    if (this.#channel.onmessage && state !== this.#announced) this.#channel.postMessage(this.own);
    this.#announced = state;
  }

  closeOthers() {
    this.#channel.postMessage("close");
  }

  #close() {
    window.close();
    this.own.stays = !window.closed;
    this.announce();
  }

  /** @param {Tab} tab */
  #meet(tab) {
    if (!this.#others.has(tab.id)) {
      this.#channel.postMessage(this.own);
      navigator.locks.request(lockOf(tab.id), { mode: "shared" }, () => {
        this.#others.delete(tab.id);
        this.#changed();
      });
    }
    this.#others.set(tab.id, tab);
    this.#changed();
  }
}

/** @param {string} id */
function lockOf(id) {
  return `tabwire-demo-tab-${id}`;
}
