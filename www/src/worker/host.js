// What one instance of the WebAssembly has in hand: pages' responses, their cursors, and requests to servers.
//
// They are kept here so that they can still be ended properly after a trap, when the instance's memory cannot be trusted.
// gateway-wasm/src/browser/host.rs calls these methods. Streams and upstreams go by the engine's ids.
import { Reply } from "./reply.js";
import { remindSuccessor } from "./updates.js";

/** @typedef {import("./supervisor.js").Supervisor} Supervisor */

export class Host {
  /** @type {Map<number, Reply>} */
  #replies = new Map();
  /** @type {Map<number, AbortController>} */
  #fetches = new Map();
  #supervisor;
  #store;
  isAbandoned = false;

  /**
   * @param {Supervisor} supervisor
   * @param {import("./store.js").Store} store
   */
  constructor(supervisor, store) {
    this.#supervisor = supervisor;
    this.#store = store;
  }

  /** Closes every upstream, and makes every stream reconnect at its cursor. */
  abandon() {
    this.isAbandoned = true;
    for (const upstream of this.#fetches.keys()) this.abortFetch(upstream);
    for (const stream of this.#replies.keys()) void this.#end(stream, (reply) => reply.interrupt());
  }

  madeWay() {
    remindSuccessor();
  }

  /** @param {number} upstream */
  beginFetch(upstream) {
    const controller = new AbortController();
    this.#fetches.set(upstream, controller);
    return controller.signal;
  }

  /** @param {number} upstream */
  abortFetch(upstream) {
    const controller = this.#fetches.get(upstream);
    // Its listeners may call into the WebAssembly, which is the caller.
    queueMicrotask(() => controller?.abort());
    this.endFetch(upstream);
  }

  /** @param {number} upstream */
  endFetch(upstream) {
    this.#fetches.delete(upstream);
  }

  /** @type {(stream: number, mark: string) => Promise<void>} */
  async load(stream, mark) {
    const stored = await this.#store.take(mark).catch(this.#supervisor.onStorageError);
    this.#tell((gateway) => gateway.loaded(stream, stored?.cursor, stored?.retry));
  }

  /** @param {string} mark */
  forget(mark) {
    this.#store.forget(mark).catch(this.#supervisor.onStorageError);
  }

  /** @type {(stream: number, mark: string) => void} */
  track(stream, mark) {
    const reply = this.#replies.get(stream);
    if (reply) reply.mark = mark;
  }

  /** @type {(stream: number, cursor: string, retry?: number) => void} */
  progress(stream, cursor, retry) {
    const reply = this.#replies.get(stream);
    if (reply) reply.resume = { cursor, retry };
  }

  /** @type {(stream: number, event: FetchEvent, isLikeEventSource: boolean) => void} */
  take(stream, event, isLikeEventSource) {
    this.#replies.set(stream, new Reply(event, isLikeEventSource));
  }

  /** @param {number} stream */
  request(stream) {
    return this.#replies.get(stream)?.request;
  }

  /** @type {(stream: number, statusText: string, headers: [string, string][]) => void} */
  open(stream, statusText, headers) {
    const reply = this.#replies.get(stream);
    reply?.open({ statusText, headers }, () => {
      // A stream that was made to reconnect has a newer reply.
      if (this.#replies.get(stream) !== reply) return;
      this.#replies.delete(stream);
      this.#tell((gateway) => gateway.left(stream));
    });
  }

  /**
   * @param {number} stream
   * @param {Uint8Array} view A part of the instance's memory.
   * @returns {number} How many earlier bytes the reader had yet to take.
   */
  write(stream, view) {
    return this.#replies.get(stream)?.write(view.slice()) ?? 0;
  }

  /** @param {number} stream */
  awaitReader(stream) {
    const reply = this.#replies.get(stream);
    if (reply) reply.onCaughtUp = () => this.#tell((gateway) => gateway.caughtUp(stream));
  }

  /** @param {number} stream */
  close(stream) {
    void this.#end(stream, (reply) => reply.close());
  }

  /** @param {number} stream */
  fail(stream) {
    void this.#end(stream, (reply) => reply.fail());
  }

  /** @type {(stream: number, status: number, headers: [string, string][], body: string) => void} */
  answer(stream, status, headers, body) {
    void this.#end(stream, (reply) => reply.answer(new Response(body, { status, headers })));
  }

  /** @type {(stream: number, response: Response) => void} */
  relay(stream, response) {
    this.#remove(stream)?.answer(response);
  }

  /** @type {(stream: number, url: string) => void} */
  redirect(stream, url) {
    this.#remove(stream)?.redirect(url);
  }

  /** @param {number} stream */
  forward(stream) {
    const reply = this.#remove(stream);
    reply?.answer(fetch(reply.request));
  }

  /**
   * Stores the stream's cursor, and only then lets its reader see the end and reconnect.
   * @param {number} stream
   * @param {(reply: Reply) => void} end
   */
  async #end(stream, end) {
    const reply = this.#remove(stream);
    if (!reply) return;
    if (reply.mark) await this.#store.save(reply.mark, reply.resume).catch(this.#supervisor.onStorageError);
    try {
      end(reply);
    } catch {
      reply.fail();
    }
  }

  /** @param {number} stream */
  #remove(stream) {
    const reply = this.#replies.get(stream);
    this.#replies.delete(stream);
    return reply;
  }

  /** @param {(gateway: Gateway) => void} call */
  #tell(call) {
    if (!this.isAbandoned) this.#supervisor.tell(call);
  }
}
