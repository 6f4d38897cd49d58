// Which tabs have the demo open. They talk among themselves, since the network may be frozen.

/**
 * @typedef {object} Tab
 * @property {string} id
 * @property {number} opened when, in Unix milliseconds
 * @property {boolean[]} streams whether each is open
 * @property {number} messages how many it has received
 */

export class Tabs {
  #channel = new BroadcastChannel("tabwire-demo-tabs");
  /** @type {Map<string, Tab>} */
  #others = new Map();
  #changed;
  #announced = "";

  /** @type {Tab} */
  own = { id: crypto.randomUUID().slice(0, 8), opened: Date.now(), streams: [], messages: 0 };

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
    // The browser releases a tab's lock however the tab goes, even in a crash. The others queue for it.
    navigator.locks.request(lockOf(this.own.id), () => {
      this.#channel.onmessage = ({ data }) => (data === "close" ? close() : this.#meet(data));
      this.#channel.postMessage(this.own);
      return new Promise(() => {});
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
