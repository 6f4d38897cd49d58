// A gateway's end of the proxy's link, written from docs/proxy-link.md.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { ask } from "../support/http.js";

export const WINDOW = 256 * 1024;
const ENDINGS = { c: "complete", b: "broken" };

export class LinkClient {
  id = randomBytes(16).toString("hex");
  received = 0;
  /** By number: `{chunks, bytes, ending, isReady, isStalled}`. */
  streams = new Map();
  /** While true, the link is acknowledged when a gateway would do it. */
  acknowledges = true;
  #last = 0;
  /** Bytes. A heartbeat counts as any number. */
  #unacknowledged = 0;

  /** `agent` is for every request but the link's own. */
  constructor(t, url, agent = false) {
    this.url = url;
    this.agent = agent;
    t.after(() => this.cut());
  }

  get headers() {
    return { "tabwire-link": this.id, "sec-fetch-site": "same-origin" };
  }

  /** Opens or resumes the link, and gives the response's head. */
  async connect(more = {}) {
    const resume = this.response ? { "tabwire-received": this.received } : {};
    const headers = { ...this.headers, accept: "application/vnd.tabwire.proxy-link;v=1", ...resume, ...more };
    [this.response] = await once(http.get(`${this.url}/_tabwire/link`, { agent: false, headers }), "response");
    let rest = Buffer.alloc(0);
    this.response.on("error", () => {});
    if (this.response.statusCode !== 200) return this.response.resume();
    return this.response.on("data", (chunk) => {
      rest = this.#read(Buffer.concat([rest, chunk]));
      this.#unacknowledged += chunk.length;
      if (this.acknowledges && this.#unacknowledged >= WINDOW / 4) this.acknowledge().catch(() => {});
    });
  }

  cut() {
    this.acknowledges = false;
    this.response?.destroy();
  }

  /** Sends a stream's own request. Gives the stream, with the `response` and its `answer`. */
  async open(path, { headers, ...options } = {}) {
    const stream = { number: ++this.#last, chunks: [], bytes: 0, text: () => Buffer.concat(stream.chunks).toString() };
    this.streams.set(stream.number, stream);
    const named = { ...this.headers, "tabwire-stream": stream.number, ...headers };
    stream.response = await ask(this.url + path, { agent: this.agent, ...options, headers: named });
    return Object.assign(stream, { answer: stream.response.headers["tabwire-answer"] });
  }

  collect(stream) {
    return ask(`${this.url}/_tabwire/link`, { headers: { ...this.headers, "tabwire-stream": stream.number } });
  }

  acknowledge() {
    this.#unacknowledged = 0;
    const streams = [...this.streams].map(([number, { bytes, isStalled }]) => [
      number,
      (isStalled ? 0 : bytes) + WINDOW,
    ]);
    const body = JSON.stringify({ received: this.received, last_stream: this.#last, streams });
    return ask(`${this.url}/_tabwire/link`, { agent: this.agent, method: "POST", headers: this.headers, body });
  }

  #read(bytes) {
    while (bytes.length >= 7 && bytes.length >= 7 + bytes.readUInt16BE(5)) {
      const [kind, end] = [String.fromCharCode(bytes[0]), 7 + bytes.readUInt16BE(5)];
      const stream = this.streams.get(bytes.readUInt32BE(1));
      if (kind === "h") this.#unacknowledged = Infinity;
      else this.received += 1;
      if (stream) {
        stream.chunks.push(bytes.subarray(7, end));
        stream.bytes += end - 7;
        stream.ending = ENDINGS[kind];
        stream.isReady ||= kind === "r";
      }
      bytes = bytes.subarray(end);
    }
    return bytes;
  }
}

export async function openLink(t, url) {
  const link = new LinkClient(t, url);
  await link.connect();
  return link;
}
