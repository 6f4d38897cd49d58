import { EventEmitter, on } from "node:events";

/** A server's list of events, numbered from 1, that a client can resume. */
export class Feed {
  #history = [];
  #live = new EventEmitter().setMaxListeners(0);

  /** The id of the latest event. */
  get head() {
    return this.#history.length;
  }

  publish(data, type) {
    const event = { id: this.head + 1, data, type };
    this.#history.push(event);
    this.#live.emit("event", event);
  }

  /** The events after `cursor`, or from now if there is none, until `signal` aborts. */
  follow(cursor, signal) {
    const backlog = this.#history.slice(cursor == null ? this.head : Number(cursor));
    const live = on(this.#live, "event", { signal });
    return (async function* () {
      yield* backlog;
      try {
        for await (const [event] of live) yield event;
      } catch (error) {
        if (!signal?.aborted) throw error;
      }
    })();
  }

  /** Answers a request with an event stream that starts with `greeting`. */
  async stream(request, response, greeting = "") {
    const closed = new AbortController();
    response.on("close", () => closed.abort());
    response.writeHead(200, {
      "content-type": "text/event-stream",
      "cache-control": "no-store",
      "x-accel-buffering": "no",
    });
    response.write(`retry: 100\n\n${greeting}`);
    for await (const { id, data, type } of this.follow(request.get("last-event-id"), closed.signal)) {
      if (!response.writableEnded) response.write(`${type ? `event: ${type}\n` : ""}id: ${id}\ndata: ${data}\n\n`);
    }
  }
}
