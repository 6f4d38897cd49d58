// A browser's end of the proxy's link, written from docs/proxy-link.md.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { ask } from "../support/http.js";

export const CREDIT = 256 * 1024;
const ENDINGS = { c: "complete", b: "broken", r: "ready", x: "declined" };

/** Sends a marked request. Gives the response, with its `ticket` if it has one. */
export async function askMarked(url, { headers, ...options } = {}) {
  const response = await ask(url, { ...options, headers: { "tabwire-link": "00ff", ...headers } });
  return Object.assign(response, { ticket: JSON.parse(response.headers["tabwire-ticket"] ?? "null") });
}

/** Makes a call at the link's path, as a page of the proxy's own origin unless `headers` says otherwise. */
export function call(url, message, { headers = { "content-type": "application/json" }, agent = false } = {}) {
  return ask(`${url}/_tabwire/link`, { agent, method: "POST", headers, body: JSON.stringify(message) });
}

export class LinkClient {
  id = randomBytes(16).toString("hex");
  received = 0;
  /** By number: `{head, chunks, bytes, ending, isStalled}`. */
  streams = new Map();
  /** While true, the link is acknowledged when a browser would do it. */
  acknowledges = true;

  /** `agent` is for every request but the link's own, and `headers` are for all. */
  constructor(t, url, { agent = false, headers = {} } = {}) {
    Object.assign(this, { url, agent, headers });
    t.after(() => this.cut());
  }

  /** Opens or resumes the link, and gives the response's head. */
  async connect() {
    const message = { call: this.response ? "resume" : "open", link: this.id, received: this.received, changes: [] };
    const request = http.request(`${this.url}/_tabwire/link`, { agent: false, method: "POST", headers: this.headers });
    [this.response] = await once(request.end(JSON.stringify(message)), "response");
    let rest = Buffer.alloc(0);
    this.response.on("error", () => {});
    if (this.response.statusCode !== 200) return this.response.resume();
    return this.response.on("data", (chunk) => (rest = this.#read(Buffer.concat([rest, chunk]))));
  }

  cut() {
    this.response?.destroy();
  }

  /** Sends a marked request, and claims its ticket if it gets one. Gives the stream, with the `response`. */
  async open(path, { headers, isStalled, ...options } = {}) {
    const asked = { agent: this.agent, ...options, headers: { ...this.headers, ...headers } };
    const response = await askMarked(this.url + path, asked);
    return Object.assign(response.ticket?.id ? await this.claim(response.ticket, isStalled) : {}, { response });
  }

  async claim(ticket, isStalled = false) {
    const number = this.streams.size + 1;
    const stream = {
      number,
      ticket,
      isStalled,
      chunks: [],
      bytes: 0,
      text: () => String(Buffer.concat(stream.chunks)),
    };
    this.streams.set(number, stream);
    await this.acknowledge([{ claim: [number, ticket.id] }]);
    return stream;
  }

  acknowledge(changes = []) {
    const reading = [...this.streams.values()].filter(({ isStalled, bytes }) => !isStalled && bytes > CREDIT / 4);
    const credits = reading.map(({ number, bytes }) => ({ allow: [number, bytes + CREDIT] }));
    const message = { call: "acknowledge", link: this.id, received: this.received, changes: [...changes, ...credits] };
    return call(this.url, message, this);
  }

  #read(bytes) {
    let isDue = false;
    while (bytes.length >= 9 && bytes.length >= 9 + bytes.readUInt32BE(5)) {
      const kind = String.fromCharCode(bytes[0]);
      const payload = bytes.subarray(9, 9 + bytes.readUInt32BE(5));
      const stream = this.streams.get(bytes.readUInt32BE(1));
      if (kind !== "p") this.received += 1;
      if (kind === "h") stream.head = JSON.parse(payload);
      else if (kind === "d") stream.bytes += stream.chunks[stream.chunks.push(payload) - 1].length;
      else if (stream) stream.ending = ENDINGS[kind];
      isDue ||= !stream || payload.length > 1024;
      bytes = bytes.subarray(9 + payload.length);
    }
    if (isDue && this.acknowledges) this.acknowledge().catch(() => {});
    return bytes;
  }
}

export async function openLink(t, url, options) {
  const link = new LinkClient(t, url, options);
  await link.connect();
  return link;
}
