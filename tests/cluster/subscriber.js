import { openStream, streamUrl, unwrap } from "../support/sse.js";
import { sleep } from "../support/wait.js";

/**
 * Follows `channels` as an EventSource behind a load balancer would: whenever its stream ends, it resumes on the node
 * that `pick` gives. Its `log` holds events, `{channel, data}`, and gaps, `{gap: channels}`, across connections.
 */
export class Subscriber {
  connections = 0;
  #past = [];
  #stream;
  #stopped = false;

  constructor(t, channels, pick) {
    this.channels = channels;
    t.after(() => (this.#stopped = true));
    void this.#follow(channels, pick);
  }

  get log() {
    return [...this.#past, ...(this.#stream?.events ?? []).flatMap(entry)];
  }

  /** Whether it has a cursor, after which nothing may go missing in silence. */
  get started() {
    return this.connections > 0 || this.#stream?.cursor !== undefined;
  }

  /** Drops the connection, as a network would. */
  cut() {
    this.#stream?.close();
  }

  async #follow(channels, pick) {
    let cursor;
    while (!this.#stopped) {
      const url = streamUrl(pick(), channels, { query: { format: "envelope" } });
      const headers = cursor && { "last-event-id": cursor };
      // A stream here ends with its node, so it needs no scope.
      const stream = await openStream({ after() {} }, url, { headers }).catch(() => {});
      if (stream) {
        if (stream.status !== 200) throw new Error(`status ${stream.status} would close an EventSource for good`);
        this.#stream = stream;
        await new Promise((resolve) => stream.response.once("close", resolve));
        [this.#past, this.#stream] = [this.log, undefined];
        if (stream.cursor) [cursor, this.connections] = [stream.cursor, this.connections + 1];
      }
      await sleep(50);
    }
  }
}

function entry(message) {
  const { event, channel, data, json } = unwrap(message);
  if (event === "tabwire:gap") return [{ gap: json.channels }];
  return event === "e" ? [{ channel, data }] : [];
}
