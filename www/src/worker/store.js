// What outlives the worker, in IndexedDB: whether the gateway is off, and the cursors of streams that are between
// connections. Transactions run in the order in which they were made, across workers too, so a read needs no cache.

const DATABASE = "tabwire";
const FORMAT = 1;
const SETTINGS = "settings";
const MARKS = "marks";

/** A mark's id starts with the time of its making, so one key range holds all that are older than this. */
const MARK_LIFETIME_MS = 30 * 24 * 3600 * 1000;

/** A polyfill reconnects with a new mark each time, and never comes back for the old one. */
const MAX_MARKS = 10_000;

/**
 * @typedef {object} Resume
 * @property {string} cursor The bytes of a `Last-Event-ID`, one character for each.
 * @property {number} [retry]
 */

/** @typedef {"disabled" | "switchedOff"} Setting */

export class Store {
  /** @type {Promise<IDBDatabase> | undefined} */
  #database;

  /** @param {Setting} name */
  async setting(name) {
    return Boolean(await this.#transact(SETTINGS, "readonly", (table) => table.get(name)));
  }

  /**
   * @param {Setting} name
   * @param {boolean} value
   */
  async set(name, value) {
    await this.#transact(SETTINGS, "readwrite", (table) => table.put(value, name));
  }

  /**
   * @param {string} mark
   * @param {Resume} resume
   */
  async save(mark, resume) {
    await this.#transact(MARKS, "readwrite", (table) => table.put(resume, mark));
  }

  /**
   * Removes the record as it reads it, since the stream is about to move on.
   * @param {string} mark
   * @returns {Promise<Resume | undefined>}
   */
  async take(mark) {
    const resume = await this.#transact(MARKS, "readonly", (table) => table.get(mark));
    if (resume) await this.forget(mark);
    return resume;
  }

  /** @param {string} mark */
  async forget(mark) {
    await this.#transact(MARKS, "readwrite", (table) => table.delete(mark));
  }

  async forgetOldMarks() {
    const expired = IDBKeyRange.upperBound(String(Date.now() - MARK_LIFETIME_MS));
    await this.#transact(MARKS, "readwrite", (table) => table.delete(expired));
    const marks = await this.#transact(MARKS, "readonly", (table) => table.getAllKeys());
    if (marks.length <= MAX_MARKS) return;
    const surplus = IDBKeyRange.upperBound(marks.at(-MAX_MARKS - 1));
    await this.#transact(MARKS, "readwrite", (table) => table.delete(surplus));
  }

  /**
   * Gives the request's result once it is committed.
   * @param {string} name
   * @param {IDBTransactionMode} mode
   * @param {(table: IDBObjectStore) => IDBRequest} makeRequest
   */
  async #transact(name, mode, makeRequest) {
    this.#database ??= open();
    const transaction = (await this.#database).transaction(name, mode);
    const request = makeRequest(transaction.objectStore(name));
    await new Promise((resolve, reject) => {
      transaction.addEventListener("complete", resolve);
      transaction.addEventListener("abort", () => reject(transaction.error));
    });
    return request.result;
  }
}

/** @returns {Promise<IDBDatabase>} */
function open() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open(DATABASE, FORMAT);
    request.addEventListener("upgradeneeded", () => {
      for (const name of [SETTINGS, MARKS]) request.result.createObjectStore(name);
    });
    request.addEventListener("success", () => {
      const database = request.result;
      // An open connection would block a later format's upgrade, and the tombstone's clean-up.
      database.addEventListener("versionchange", () => database.close());
      resolve(database);
    });
    request.addEventListener("error", () => {
      const newer = `the database "${DATABASE}" has a newer format than ${FORMAT}, which this worker reads`;
      reject(request.error?.name === "VersionError" ? newer : request.error);
    });
  });
}
