// Performs the actions of one instance of the WebAssembly, and holds its responses, cursors and requests.
//
// They are kept here so that they can still be ended properly after a trap, when the instance's memory cannot be trusted.
// gateway-wasm/src/browser/host.rs calls these methods, none of which may call it back before it has returned. Streams
// and upstreams go by the engine's ids.
import { Upstream, postChanges } from "./network.js";
import { Reply } from "./reply.js";
import { worker } from "./scope.js";
import { sound } from "./sounding.js";
import { remindSuccessor } from "./updates.js";

/** @typedef {import("./supervisor.js").Supervisor} Supervisor */
/** @typedef {import("./network.js").Template} Template */

export class Host {
  /** @type {Map<number, Reply>} */
  #replies = new Map();
  /** @type {Map<number, Upstream>} */
  #upstreams = new Map();
  /**
   * The response that the engine is being told of at this moment.
   * @type {Response | undefined}
   */
  #answer;
  /** @type {{ time: number, timer: ReturnType<typeof setTimeout> } | undefined} */
  #alarm;
  /**
   * The waiting worker for which streams have been ended.
   * @type {ServiceWorker | undefined}
   */
  #successor;
  #supervisor;
  #store;
  #isAbandoned = false;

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
    this.#isAbandoned = true;
    for (const upstream of this.#upstreams.keys()) this.abort(upstream);
    for (const stream of this.#replies.keys()) void this.#end(stream, (reply) => reply.interrupt());
  }

  now() {
    return performance.now();
  }

  /** @param {number} time */
  wakeAt(time) {
    if (this.#alarm && this.#alarm.time <= time) return;
    clearTimeout(this.#alarm?.timer);
    this.#alarm = { time, timer: setTimeout(() => this.#wake(), Math.ceil(time - this.now())) };
  }

  #wake() {
    this.#alarm = undefined;
    this.#tell((gateway) => gateway.timeout());
    const { waiting } = worker.registration;
    if (!waiting || waiting === this.#successor) return;
    this.#successor = waiting;
    if (this.#tell((gateway) => gateway.drain())) remindSuccessor();
  }

  /** @param {string} id Empty if the browser did not say whose a request is. */
  async lookUp(id) {
    const client = /** @type {Partial<WindowClient> | undefined} */ (await (id ? worker.clients.get(id) : {}));
    this.#tell((gateway) => gateway.page(id, client !== undefined, client?.visibilityState === "hidden"));
  }

  /** @param {boolean} hasOnePool */
  sound(hasOnePool) {
    void sound(this.#supervisor.nativePages, hasOnePool, () => this.#tell((gateway) => gateway.stalled()));
  }

  /** @param {string} message */
  warn(message) {
    console.warn(`Tabwire: ${message}`);
  }

  /** @type {(id: number, stream: number, template: Template, cursor: string, offer?: string) => Promise<void>} */
  async fetch(id, stream, template, cursor, offer) {
    const upstream = new Upstream(template, cursor);
    this.#upstreams.set(id, upstream);
    const response = await upstream.send(this.#replies.get(stream)?.request, offer).catch(() => undefined);
    if (!response) {
      const cause = await upstream.diagnose(Boolean(this.#tell((gateway) => gateway.retriesErrors())));
      this.#tell((gateway) => gateway.failed(id, cause));
    } else if (this.#offer(id, response)) {
      const reading = upstream.read(response, (bytes) => this.#tell((gateway) => gateway.chunk(id, bytes)));
      const [{ status }] = await Promise.allSettled([reading]);
      this.#tell((gateway) => gateway.over(id, status === "fulfilled"));
    } else {
      // The connection closes once the original and all its copies are cancelled.
      response.body?.cancel().catch(() => {});
    }
    this.#upstreams.delete(id);
  }

  /**
   * Returns whether the response is a stream. If not, the engine has had it relayed to those that wait for it.
   * @type {(id: number, response: Response) => boolean | undefined}
   */
  #offer(id, response) {
    this.#answer = response;
    const isStream = this.#tell((gateway) => gateway.answered(id, response));
    this.#answer = undefined;
    return isStream;
  }

  /** @type {(upstream: number, isPaused: boolean) => void} */
  pause(upstream, isPaused) {
    this.#upstreams.get(upstream)?.pause(isPaused);
  }

  /** @param {number} upstream */
  abort(upstream) {
    this.#upstreams.get(upstream)?.abort();
  }

  /** @type {(post: number, url: string, template: Template, changes: object) => Promise<void>} */
  async post(post, url, template, changes) {
    const { status, refused } = await postChanges(url, template, changes);
    this.#tell((gateway) => gateway.posted(post, status, refused));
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

  /** @type {(stream: number, mark: string, cursor: string, retry?: number) => void} */
  remember(stream, mark, cursor, retry) {
    const reply = this.#replies.get(stream);
    if (reply) reply.record = { mark, resume: { cursor, retry } };
  }

  /** @type {(stream: number, event: FetchEvent, isEventSource: boolean) => void} */
  take(stream, event, isEventSource) {
    this.#replies.set(stream, new Reply(event, isEventSource));
  }

  /** @param {FetchEvent} event */
  leave(event) {
    // A host worker that fetched the stream for itself would lose its `Last-Event-ID`.
    event.stopImmediatePropagation();
  }

  /** @type {(stream: number, statusText: string, headers: [string, string][]) => void} */
  open(stream, statusText, headers) {
    this.#replies.get(stream)?.open({ statusText, headers }, () => {
      if (this.#remove(stream)) this.#tell((gateway) => gateway.left(stream));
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

  /** @param {number} stream */
  relay(stream) {
    this.#remove(stream)?.answer(this.#answer?.clone() ?? Response.error());
  }

  /** @type {(stream: number, url: string) => void} */
  redirect(stream, url) {
    void this.#end(stream, (reply) => reply.redirect(url));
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
    const { record } = reply;
    if (record) await this.#store.save(record.mark, record.resume).catch(this.#supervisor.onStorageError);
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

  /**
   * @template T
   * @param {(gateway: Gateway) => T} call
   */
  #tell(call) {
    return this.#isAbandoned ? undefined : this.#supervisor.tell(call);
  }
}
