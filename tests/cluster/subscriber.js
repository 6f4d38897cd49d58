// Clients that resume as browsers behind a load balancer do, and are light enough to run by the thousand.
import http from "node:http";
import { streamUrl } from "../support/sse.js";
import { sleep } from "../support/wait.js";

const QUERY = { format: "envelope" };
const LINK = "text/event-stream, application/vnd.tabwire.link;v=1";

/** What one stream has been told, across connections. */
export class Reader {
  /** Events, `{channel, data}`, and gaps, `{gap: channels, at}`. */
  log = [];
  /** How often it has been greeted. */
  connections = 0;
  cursor;

  constructor(channels) {
    this.channels = channels;
  }

  /** Whether it has a cursor, after which nothing may go missing in silence. */
  get started() {
    return this.cursor !== undefined;
  }

  take({ id, entry, isGreeting }) {
    this.cursor = id ?? this.cursor;
    if (isGreeting) this.connections += 1;
    if (entry) this.log.push(entry);
  }
}

/** A connection that is opened again whenever it ends, on the node that `pick` gives. */
class Connection {
  /** Whether the node has answered, and the answer has not ended. */
  isOpen = false;
  #request;
  #held;
  #stopped = false;

  constructor(t, pick) {
    t.after(() => {
      this.#stopped = true;
      this.cut();
    });
    queueMicrotask(() => this.#keepOpen(pick));
  }

  /** Drops the connection, as a network would. It stays away until `held` settles. */
  cut(held) {
    this.#held = held;
    this.isOpen = false;
    this.#request?.destroy();
  }

  async #keepOpen(pick) {
    while (!this.#stopped) {
      const node = pick();
      const { url, headers } = this.address(node);
      this.#request = http.get(url, { agent: false, headers }, (response) => this.#read(node, response));
      await new Promise((resolve) => this.#request.on("error", () => {}).on("close", resolve));
      this.isOpen = false;
      await sleep(50 + Math.random() * this.patience);
      await this.#held;
    }
  }

  #read(node, response) {
    if (response.statusCode !== 200) throw new Error(`status ${response.statusCode} would close an EventSource`);
    let rest = "";
    this.isOpen = true;
    response.setEncoding("utf8").on("error", () => {});
    response.on("data", (chunk) => {
      const blocks = (rest + chunk).split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) this.receive(block, node);
    });
  }

  /** The longest further wait before a new attempt, in milliseconds. */
  patience = 0;
}

/** One stream of `channels` on a connection of its own. */
export class Subscriber extends Connection {
  constructor(t, channels, pick) {
    super(t, pick);
    this.readers = [new Reader(channels)];
  }

  address(node) {
    const [{ channels, cursor }] = this.readers;
    return { url: streamUrl(node, channels, { query: QUERY }), headers: cursor && { "last-event-id": cursor } };
  }

  receive(block) {
    this.readers[0].take(parse(block));
  }
}

/** A gateway's link, with a stream for each list of channels. Any fault of one stream ends the link. */
export class Link extends Connection {
  constructor(t, channelLists, pick) {
    super(t, pick);
    this.readers = channelLists.map((channels) => new Reader(channels));
    this.pick = pick;
  }

  address(node) {
    return { url: streamUrl(node), headers: { accept: LINK } };
  }

  receive(block) {
    const [, kind, words, rest] = /^(\w*): ?(.*)\n?([^]*)/.exec(block);
    if (kind === "link") void this.#attach((this.secret = words.split(" ")[1]));
    if (kind === "end") this.cut();
    if (kind !== "to") return;
    const message = parse(rest);
    for (const part of words.split(",")) {
      const [first, last = first] = part.split("-").map(Number);
      for (let stream = first; stream <= last; stream++) this.readers[stream - 1].take(message);
    }
  }

  /** The POST goes to any node, which is seldom the one that holds the link. */
  async #attach(secret) {
    const node = this.pick();
    const attach = this.readers.map(({ channels, cursor }, index) => ({
      stream: index + 1,
      query: new URL(streamUrl(node, channels, { query: QUERY })).search.slice(1),
      last_event_id: cursor,
    }));
    const request = { method: "POST", body: JSON.stringify({ secret, attach }) };
    const answer = await fetch(`${node.url}/app/${node.app.key}/link`, request)
      .then((response) => response.json())
      .catch(() => ({}));
    if (answer.refused?.length !== 0 && this.secret === secret && this.isOpen) this.cut();
  }
}

/** Thousands of streams get the same event, and share one reading of it. */
const events = new Map();

function parse(block) {
  if (events.has(block)) return events.get(block);
  const id = /^id: ?(.*)/m.exec(block)?.[1];
  const { event, channel, data } = JSON.parse(/^data: ?(.*)/m.exec(block)?.[1] ?? "{}");
  if (event === "tabwire:gap") return { id, entry: { gap: JSON.parse(data).channels, at: performance.now() } };
  if (event !== "e") return { id, isGreeting: event === "pusher:connection_established" };
  events.set(block, { id, entry: { channel, data: data.trimEnd() } });
  return events.get(block);
}
