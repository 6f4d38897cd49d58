import { once } from "node:events";
import net from "node:net";
import { Transform } from "node:stream";
import { reset } from "./reset.js";
import { defer } from "./scope.js";

const STREAM_HEAD = /^HTTP\/1\.1 200 .*\r\n(?:.+\r\n)*?content-type: text\/event-stream/i;
const EMPTY_BODY = /^content-length: 0\r$/im;
const LAST_CHUNK = "\r\n0\r\n\r\n";

const mapping = (change) => new Transform({ transform: (chunk, _, done) => done(null, change(chunk)) });

/** A TCP proxy on loopback that counts, stalls and cuts connections. `target` is a URL or a port. */
export async function startProxy(t, target) {
  const proxy = new TcpProxy(target);
  await proxy.listen(t);
  return proxy;
}

class TcpProxy {
  #pairs = new Set();
  #stalled = false;

  /** While true, new connections are reset. */
  refusing = false;
  /** If set, new connections pass each of the server's chunks through this function. */
  rewrite;
  /** Connections accepted so far. */
  total = 0;
  bytesToClients = 0;
  bytesToServer = 0;

  constructor(target) {
    /** Where new connections go; it may be changed. */
    this.target = target;
  }

  async listen(t) {
    const server = net.createServer({ noDelay: true }, (client) => this.#accept(client));
    await once(server.listen(0, "127.0.0.1"), "listening");
    this.port = server.address().port;
    this.url = `http://127.0.0.1:${this.port}`;
    defer(t, () => {
      server.close();
      this.cut();
    });
  }

  /** Open connections, idle keep-alive ones included. */
  get connections() {
    return this.#pairs.size;
  }

  /** Open connections that are carrying an event stream. */
  get streams() {
    return [...this.#pairs].filter((pair) => pair.streaming).length;
  }

  /** Resets every open connection, or only those that carry an event stream, or only the others. */
  cut({ streamsOnly = false, idleOnly = false } = {}) {
    for (const pair of this.#pairs) {
      if (pair.streaming ? idleOnly : streamsOnly) continue;
      this.#pairs.delete(pair);
      reset(pair.client);
      pair.server.destroy();
    }
  }

  /** Passes no bytes, either way, until `resume`. */
  stall() {
    this.#stalled = true;
    for (const { client, server } of this.#pairs) [client, server].forEach((socket) => socket.cork());
  }

  /** The open connections pass nothing more from the server, and stay open. New ones work. */
  silence() {
    for (const { server } of this.#pairs) server.unpipe();
  }

  resume() {
    this.#stalled = false;
    for (const { client, server } of this.#pairs) [client, server].forEach((socket) => socket.uncork());
  }

  #accept(client) {
    if (this.refusing) return void reset(client);
    const port = typeof this.target === "number" ? this.target : Number(new URL(this.target).port);
    const server = net.connect({ port, host: "127.0.0.1", noDelay: true });
    const pair = { client, server, streaming: false, tail: "" };
    this.#pairs.add(pair);
    this.total += 1;
    if (this.#stalled) [client, server].forEach((socket) => socket.cork());

    client.on("data", (chunk) => (this.bytesToServer += chunk.length));
    server.on("data", (chunk) => {
      this.bytesToClients += chunk.length;
      const start = chunk.toString("latin1", 0, 2048);
      pair.streaming ||= STREAM_HEAD.test(start) && !EMPTY_BODY.test(start);
      // A response's end may be split between reads.
      pair.tail = (pair.tail + chunk.subarray(-LAST_CHUNK.length).toString("latin1")).slice(-LAST_CHUNK.length);
      pair.streaming &&= pair.tail !== LAST_CHUNK;
    });
    client.pipe(server);
    (this.rewrite ? server.pipe(mapping(this.rewrite)) : server).pipe(client);
    server.on("error", () => reset(client));
    client.on("error", () => server.destroy());
    client.on("close", () => {
      this.#pairs.delete(pair);
      server.destroy();
    });
  }
}
