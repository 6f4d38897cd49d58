// The answer to one request of a page, from the promise of a response to the end of its body.
import { worker } from "./scope.js";

/** An error discards what a stream has queued, so the reader gets this long to collect it. */
const ERROR_DELAY_MS = 50;

export class Reply {
  /** @type {(response: Response | Promise<Response>) => void} */
  #respond = () => {};
  /** @type {ReadableStreamDefaultController<Uint8Array> | undefined} */
  #body;
  #isCancelled = false;
  /**
   * WebKit reports no cancel once this has been garbage-collected.
   * @type {Response | undefined}
   */
  response;
  /**
   * What is to be stored when the response ends.
   * @type {{ mark: string, resume: import("./store.js").Resume } | undefined}
   */
  record;
  /**
   * Called once, when the reader has taken all that was written.
   * @type {(() => void) | undefined}
   */
  onCaughtUp;

  /**
   * @param {FetchEvent} event
   * @param {boolean} isEventSource
   */
  constructor(event, isEventSource) {
    this.request = event.request;
    this.isEventSource = isEventSource;
    event.respondWith(new Promise((resolve) => (this.#respond = resolve)));
  }

  get isOpen() {
    return this.#body !== undefined;
  }

  /**
   * A browser may call `pull` or `cancel` from inside a write, so what follows from them waits for a microtask.
   * @param {ResponseInit} head
   * @param {() => void} onCancel
   */
  open(head, onCancel) {
    /** @type {UnderlyingDefaultSource<Uint8Array>} */
    const source = {
      start: (controller) => (this.#body = controller),
      pull: () => {
        if (this.onCaughtUp) queueMicrotask(this.onCaughtUp);
        this.onCaughtUp = undefined;
      },
      cancel: () => {
        this.#isCancelled = true;
        queueMicrotask(onCancel);
      },
    };
    const body = new ReadableStream(source, new ByteLengthQueuingStrategy({ highWaterMark: 0 }));
    try {
      this.response = new Response(body, head);
    } catch {
      // Script cannot make every head that a server can send.
      this.response = new Response(body, { headers: { "content-type": "text/event-stream" } });
    }
    this.#respond(this.response);
  }

  /**
   * Returns how many earlier bytes the reader had yet to take.
   * @param {Uint8Array} bytes
   */
  write(bytes) {
    if (!this.#body || this.#isCancelled) return 0;
    const behind = -(this.#body.desiredSize ?? 0);
    this.#body.enqueue(bytes);
    return behind;
  }

  close() {
    if (!this.#body) this.fail();
    else if (!this.#isCancelled) this.#body.close();
  }

  fail() {
    if (!this.#body) this.#respond(Response.error());
    else setTimeout(() => this.#body?.error(new TypeError("network error")), ERROR_DELAY_MS);
  }

  /** @param {Response | Promise<Response>} response */
  answer(response) {
    this.#respond(response);
  }

  /**
   * WebKit applies the CORS check to a worker's redirect.
   * @param {string} location
   */
  redirect(location) {
    const cors = { "access-control-allow-origin": worker.origin, "access-control-allow-credentials": "true" };
    this.#respond(new Response(null, { status: 307, headers: { location, ...cors } }));
  }

  /** Ends it in the way that makes its client ask again. */
  interrupt() {
    const { redirect, url } = this.request;
    if (!this.isOpen && redirect === "follow") this.redirect(url);
    else if (this.isEventSource) this.close();
    else this.fail();
  }
}
