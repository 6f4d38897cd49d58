// A slow network on loopback: a TCP relay that has a round trip, and perhaps a rate that its connections share.
// A new connection costs a round trip. There is no slow start, and no loss.
import { once } from "node:events";
import net from "node:net";
import { pipeline, Transform } from "node:stream";
import { defer } from "../../tests/support/scope.js";
import { sleep } from "../../tests/support/wait.js";

const PACKET_BYTES = 1400;

/**
 * @param {import("../servers.js").Scope} t
 * @param {string} target
 * @param {{ roundTripMs?: number, bitsPerSecond?: number }} options the rate is that towards the browser
 */
export async function startNetwork(t, target, { roundTripMs = 0, bitsPerSecond }) {
  const bottleneck = bitsPerSecond ? new Bottleneck(bitsPerSecond) : undefined;
  /** @type {Set<net.Socket>} */
  const clients = new Set();
  const relay = net.createServer({ noDelay: true }, async (client) => {
    clients.add(client.on("error", () => {}));
    await sleep(roundTripMs);
    const server = net.connect({ port: Number(new URL(target).port), host: "127.0.0.1", noDelay: true });
    const way = () => (roundTripMs > 0 ? [delay(roundTripMs / 2)] : []);
    pipeline([client, ...way(), server], () => {});
    pipeline([server, ...(bottleneck ? [bottleneck.lane()] : []), ...way(), client], () => {});
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  defer(t, () => {
    relay.close();
    for (const client of clients) client.destroy();
  });
  return `http://127.0.0.1:${/** @type {net.AddressInfo} */ (relay.address()).port}`;
}

/** @param {number} ms */
function delay(ms) {
  return new Transform({
    transform(chunk, _, done) {
      setTimeout(() => this.push(chunk), ms);
      done();
    },
    flush: (done) => void setTimeout(done, ms),
  });
}

/** Its lanes take turns, a packet at a time. */
class Bottleneck {
  #freeAt = 0;
  #bitsPerMs;

  /** @param {number} bitsPerSecond */
  constructor(bitsPerSecond) {
    this.#bitsPerMs = bitsPerSecond / 1000;
  }

  lane() {
    const lane = new Transform({
      transform: async (chunk, _, done) => {
        for (let start = 0; start < chunk.length && !lane.destroyed; start += PACKET_BYTES) {
          const packet = chunk.subarray(start, start + PACKET_BYTES);
          this.#freeAt = Math.max(this.#freeAt, performance.now()) + (packet.length * 8) / this.#bitsPerMs;
          await sleep(Math.max(0, this.#freeAt - performance.now()));
          lane.push(packet);
        }
        done();
      },
    });
    return lane;
  }
}
