// Two bridges that are told the same things. One is read directly from Node, the other through a browser's link.
import assert from "node:assert/strict";
import { startBridge } from "../support/bridge.js";
import { openStream } from "../support/sse.js";
import { until } from "../support/wait.js";
import { logIn, startAuthEndpoint, startSite } from "./site.js";

/** One bridge, and the raw text of each stream that was opened on it. Streams are known by number. */
class Side {
  /** The text of a stream, less what is random in each bridge. */
  async normalised(stream) {
    const text = await this.text(stream);
    const { socket_id = "none", token = "none" } = await this.greeting(stream);
    return text
      .replaceAll(socket_id, "SOCKET")
      .replaceAll(token, "TOKEN")
      .replace(/^id: \w+-(\d+)(.*)$/gm, (_, seq, seals) => `id: EPOCH-${seq}${seals.replace(/[^.]+/g, "SEAL")}`)
      .replace(/^retry: \d+$/gm, "retry: JITTER");
  }

  async greeting(stream) {
    const line = /^data: (.*socket_id.*)$/m.exec(await this.text(stream));
    const outer = line ? JSON.parse(line[1]) : {};
    return outer.event ? JSON.parse(outer.data) : outer;
  }

  async ids(stream) {
    return [...(await this.text(stream)).matchAll(/^id: (.+)$/gm)].map(([, id]) => id);
  }

  async post(stream, route, body) {
    const { token } = await this.greeting(stream);
    const response = await fetch(`${this.bridge.url}/app/${this.bridge.app.key}/${route}`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ token, ...body }),
    });
    await response.arrayBuffer();
    return response.status;
  }

  holds(count) {
    return until(async () => (await this.bridge.stats()).streams === count, `${count} streams on the bridge`);
  }
}

class Direct extends Side {
  #streams = [];

  constructor(t, bridge) {
    super();
    Object.assign(this, { t, bridge });
  }

  async open(stream, path, user, cursor) {
    const headers = {
      cookie: `user=${user}`,
      "sec-fetch-site": "same-origin",
      ...(cursor && { "last-event-id": cursor }),
    };
    const opened = (this.#streams[stream] = await openStream(this.t, this.bridge.url + path, { headers }));
    if (opened.status !== 200) await opened.end();
    return [opened.status, opened.headers["content-type"], opened.headers["cache-control"]];
  }

  text(stream) {
    return this.#streams[stream].text;
  }

  close(stream) {
    this.#streams[stream].close();
  }

  cut() {
    this.#streams.forEach((stream) => stream.close());
  }
}

/** Runs in the page. */
async function read(stream, url, cursor) {
  const state = ((window.streams ??= [])[stream] = { text: "", abort: new AbortController() });
  const headers = { accept: "text/event-stream", ...(cursor && { "last-event-id": cursor }) };
  const response = await fetch(url, { headers, signal: state.abort.signal });
  const write = (chunk) => void (state.text += chunk);
  const piped = response.body.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream({ write }));
  const ended = piped.catch(() => {}).then(() => (state.ended = true));
  if (!response.ok) await ended;
  return [response.status, response.headers.get("content-type"), response.headers.get("cache-control")];
}

class Linked extends Side {
  constructor(site, tabs) {
    super();
    Object.assign(this, { site, tabs, bridge: site.bridge });
  }

  #tab(stream) {
    return this.tabs[stream % this.tabs.length];
  }

  async open(stream, path, user, cursor) {
    await logIn(this.#tab(stream), user);
    return this.#tab(stream).evaluate(read, stream, path, cursor);
  }

  text(stream) {
    return this.#tab(stream).evaluate((index) => streams[index].text, stream);
  }

  close(stream) {
    return this.#tab(stream).evaluate((index) => streams[index].abort.abort(), stream);
  }

  async cut() {
    this.site.proxy.cut({ streamsOnly: true });
    for (const tab of this.tabs) await tab.until(() => (window.streams ?? []).every(({ ended }) => ended));
  }
}

export async function startTwins(t, browser, config) {
  const site = await startSite(t, browser, { config });
  const bridge = await startBridge(t, { ...config, app: { ...config.app, auth_endpoint: await startAuthEndpoint(t) } });
  const sides = [new Direct(t, bridge), new Linked(site, [await site.open(), await site.open()])];
  return {
    site,
    /** Does the same on both sides, which must give the same. */
    async both(action) {
      const [direct, linked] = await Promise.all(sides.map(action));
      assert.deepEqual(linked, direct);
      return direct;
    },
  };
}
