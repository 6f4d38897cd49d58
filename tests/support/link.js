// A bare client of a bridge's link, for tests that attach streams by the thousand and look at what crosses it.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { Inbox } from "./sse.js";

const OFFER = "text/event-stream, application/vnd.tabwire.link;v=1";

/** Its events are the link's `to:` frames, as `{to, event, data, id}`, where `to` is a list of stream numbers. */
class Link extends Inbox {
  secret;
  #partial = "";
  #nextStream = 1;

  constructor(url, response) {
    super();
    Object.assign(this, { url, response, headers: response.headers });
    response.setEncoding("utf8");
    response.on("data", (chunk) => this.#read(chunk));
    response.on("error", () => {});
    response.on("close", () => this.finish());
  }

  #read(chunk) {
    const frames = (this.#partial + chunk).split("\n\n");
    this.#partial = frames.pop();
    for (const frame of frames) {
      const fields = Object.fromEntries(frame.split("\n").map((line) => /^([^:]*): ?(.*)$/.exec(line).slice(1)));
      this.secret ??= fields.link.split(" ")[1];
      if (fields.data !== undefined) this.add({ ...fields, to: numbers(fields.to) });
    }
    this.changed();
  }

  /** Attaches a stream for each list of channels, in one POST. Gives their numbers, and the refusals among them. */
  async attach(channelLists, { cursor } = {}) {
    const attach = channelLists.map((channels) => ({
      stream: this.#nextStream++,
      query: String(new URLSearchParams(channels.map((channel) => ["channel", channel]))),
      last_event_id: cursor,
    }));
    const { refused } = await this.post({ attach });
    return { streams: attach.map(({ stream }) => stream), refused };
  }

  async post(changes) {
    const body = JSON.stringify({ secret: this.secret, ...changes });
    const response = await fetch(`${this.url}/link`, { method: "POST", body });
    const text = await response.text();
    assert.equal(response.status, 200, text);
    return JSON.parse(text);
  }

  /** What one stream has been sent under that name. */
  of(stream, name) {
    return this.named(name).filter(({ to }) => to.includes(stream));
  }

  close() {
    this.response.destroy();
  }
}

function numbers(ranges) {
  return ranges.split(",").flatMap((range) => {
    const [first, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
}

/** Opens a link to the bridge's first app, and waits for its first frame. */
export async function openLink(t, bridge) {
  const url = `${bridge.url}/app/${bridge.app.key}`;
  const request = http.get(`${url}/sse`, { agent: false, headers: { accept: OFFER } });
  t.after(() => request.destroy());
  request.on("error", () => {});
  const [response] = await once(request, "response");
  assert.equal(response.headers["tabwire-link"], "1");
  const link = new Link(url, response);
  await link.until(() => link.secret);
  return link;
}
