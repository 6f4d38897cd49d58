import { sleep } from "../time.js";

/** HTTP/1.1 allows six connections. A sixth stream would block the requests that a worker makes to install itself. */
const HARMLESS_STREAMS = 5;
const CROWDED_HOLD_MS = 10_000;

/** Keeps new streams waiting until the worker has control. One that goes out before then takes a connection. */
export class Hold {
  #milliseconds;
  #settled;
  /** @type {Promise<unknown> | undefined} */
  #wait;
  #streams = 0;
  isOver = false;

  /**
   * @param {Promise<unknown>} settled Resolves when the worker has control, or never will.
   * @param {number} milliseconds The longest wait, counted from the first one.
   */
  constructor(settled, milliseconds) {
    this.#milliseconds = milliseconds;
    this.#settled = settled.then(() => (this.isOver = true));
  }

  /** Gives a promise to wait for, or nothing if there is no need to wait. */
  wait() {
    if (this.isOver) return undefined;
    this.#wait ??= Promise.race([this.#settled, sleep(this.#milliseconds)]).then(() => (this.isOver = true));
    return this.#wait;
  }

  /** Like `wait`, for a request that will keep its connection. */
  waitToStream() {
    const wait = this.wait();
    if (!wait || ++this.#streams <= HARMLESS_STREAMS) return wait;
    return Promise.all([wait, Promise.race([this.#settled, sleep(CROWDED_HOLD_MS)])]);
  }
}
