// What outlives the worker, in IndexedDB: whether the gateway is off, the cursors of streams that are between
// connections, and the pages that have native ones. Transactions run in the order in which they were made, across
// workers too, so a read needs no cache.
import { del, delMany, get, keys, promisifyRequest, set } from "idb-keyval";

const DATABASE = "tabwire";
const FORMAT = 1;
const SETTINGS = "settings";
const MARKS = "marks";

/** A mark's id starts with the time of its making, so the oldest sort first. */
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
  #settings = this.#table(SETTINGS);
  #marks = this.#table(MARKS);
  /** Whether this worker has made the database, so that no gateway has run here before it. */
  isNew = false;

  /** @param {Setting} name */
  async setting(name) {
    return Boolean(await get(name, this.#settings));
  }

  /** @type {(name: Setting, value: boolean) => Promise<void>} */
  set(name, value) {
    return set(name, value, this.#settings);
  }

  /** @returns {Promise<[client: string, isEarly: boolean][]>} */
  async nativePages() {
    return (await get("nativePages", this.#settings)) ?? [];
  }

  /** @param {[client: string, isEarly: boolean][]} pages */
  saveNativePages(pages) {
    return set("nativePages", pages, this.#settings);
  }

  /** @type {(mark: string, resume: Resume) => Promise<void>} */
  save(mark, resume) {
    return set(mark, resume, this.#marks);
  }

  /**
   * Removes the record as it reads it, since the stream is about to move on.
   * @param {string} mark
   * @returns {Promise<Resume | undefined>}
   */
  async take(mark) {
    const resume = await get(mark, this.#marks);
    if (resume) await this.forget(mark);
    return resume;
  }

  /** @param {string} mark */
  forget(mark) {
    return del(mark, this.#marks);
  }

  async forgetOldMarks() {
    const expired = String(Date.now() - MARK_LIFETIME_MS);
    const marks = (await keys(this.#marks)).map(String);
    const old = marks.filter((mark, index) => mark < expired || index < marks.length - MAX_MARKS);
    await delMany(old, this.#marks);
  }

  /**
   * idb-keyval's own `createStore` allows a database neither a version nor a second table.
   * @param {string} name
   * @returns {import("idb-keyval").UseStore}
   */
  #table(name) {
    return async (mode, use) => {
      this.#database ??= this.#open();
      return use((await this.#database).transaction(name, mode).objectStore(name));
    };
  }

  async #open() {
    const request = indexedDB.open(DATABASE, FORMAT);
    request.addEventListener("upgradeneeded", () => {
      this.isNew = true;
      for (const name of [SETTINGS, MARKS]) request.result.createObjectStore(name);
    });
    const database = await promisifyRequest(request).catch((error) => {
      const newer = `the database "${DATABASE}" has a newer format than ${FORMAT}, which this worker reads`;
      throw error?.name === "VersionError" ? new Error(newer) : error;
    });
    // An open connection would block a later format's upgrade, and the tombstone's clean-up.
    database.addEventListener("versionchange", () => database.close());
    return database;
  }
}
