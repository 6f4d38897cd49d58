// The pages that may hold an `EventSource` of which the gateway knows nothing.
//
// In Chromium the reconnect of such a stream looks just like a new one, and a worker that served it would drop its
// `Last-Event-ID`. So once a page is *early*, the browser serves each of its `EventSource`s that has no mark. A page is
// early if it was there before the gateway, or had a stream left to the browser by a failure, or by settings that have since
// changed.

const MAX_PAGES = 500;

export class NativePages {
  /**
   * Whether each is early, by its client id.
   * @type {Map<string, boolean>}
   */
  #pages = new Map();
  #store;
  /** @type {Promise<void> | undefined} */
  #loading;

  /** @param {import("./store.js").Store} store */
  constructor(store) {
    this.#store = store;
  }

  /** @param {string} client */
  has(client) {
    return this.#pages.has(client);
  }

  get early() {
    return [...this.#pages].filter(([, isEarly]) => isEarly).map(([client]) => client);
  }

  load() {
    this.#loading = this.#store.nativePages().then((stored) => {
      this.#pages = new Map([...stored, ...this.#pages]);
    });
    return this.#loading;
  }

  /**
   * Notes a page whose stream the browser is about to serve.
   * @param {string} client
   * @param {boolean} isEarly
   */
  async add(client, isEarly) {
    const wasEarly = this.#pages.get(client);
    if (wasEarly || wasEarly === isEarly) return;
    this.#pages.set(client, isEarly);
    await this.#save();
  }

  /**
   * Makes every page that has been noted early, and these too.
   * @param {string[]} clients
   */
  async makeEarly(clients) {
    for (const client of [...this.#pages.keys(), ...clients]) this.#pages.set(client, true);
    await this.#save();
  }

  async #save() {
    await this.#loading;
    const newest = [...this.#pages].slice(-MAX_PAGES);
    this.#pages = new Map(newest);
    return this.#store.saveNativePages(newest);
  }
}
