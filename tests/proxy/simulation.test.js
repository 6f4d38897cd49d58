// The browser's own link against the real proxy, through a seeded network: a pool of six connections, requests that are
// lost, late or repeated, connections that are cut, and chunks of any size.
import assert from "node:assert/strict";
import http from "node:http";
import { describe, test } from "node:test";
import { Link, TIMES } from "../../www/src/proxy/link/link.js";
import { seeded } from "../support/random.js";
import { sleep, until } from "../support/wait.js";
import { askMarked, CREDIT } from "./link-client.js";
import { metric, runProxy, startApp, STREAM } from "./setup.js";

const SEEDS = process.env.SEED ? [Number(process.env.SEED)] : [1, 2, 3, 4, 5, 6];
const QUICK = { ...TIMES, retry: 10, urgent: 100, idle: 100 };
const POOL = 6;

/** As a browser's: first come, first served. */
class Pool {
  #free = POOL;
  #waiting = [];

  /** Gives the function that frees the connection. */
  async take(signal) {
    if (this.#free > 0) this.#free -= 1;
    else await this.#wait(signal);
    let isHeld = true;
    return () => {
      if (isHeld && !this.#waiting.shift()?.()) this.#free += 1;
      isHeld = false;
    };
  }

  #wait(signal) {
    return new Promise((resolve, reject) => {
      const turn = () => (resolve(), true);
      this.#waiting.push(turn);
      signal?.addEventListener("abort", () => {
        this.#waiting = this.#waiting.filter((other) => other !== turn);
        reject(signal.reason);
      });
    });
  }
}

/** The `post` that a link is given. With `isRough`, it misbehaves. */
function network(url, pool, random, isRough) {
  const chance = (odds) => isRough() && random.chance(odds);
  const send = (call, signal) =>
    new Promise((resolve, reject) => {
      const request = http.request(`${url}/_tabwire/link`, { method: "POST", agent: false, signal }, resolve);
      request.on("error", reject).end(JSON.stringify(call));
    });
  const repeatLater = async (call) => {
    await sleep(random.below(60));
    (await send(call)).destroy();
  };

  async function* chunks(response) {
    for await (let chunk of response) {
      while (chunk.length > 0) {
        if (chance(0.02)) throw new Error("cut");
        const length = 1 + random.below(random.chance(0.3) ? 12 : chunk.length * 2);
        yield new Uint8Array(chunk.subarray(0, length));
        chunk = chunk.subarray(length);
      }
    }
  }

  return async (call, { signal }) => {
    const free = await pool.take(signal);
    signal.addEventListener("abort", free);
    try {
      if (chance(0.1)) throw new Error("the request is lost");
      if (chance(0.1)) repeatLater(call).catch(() => {});
      if (chance(0.1)) (await send(call, signal)).destroy();
      const response = await send(call, signal);
      response.on("close", free).on("error", () => {});
      if (call.call === "acknowledge") response.resume();
      if (chance(0.1)) throw (response.destroy(), new Error("the answer is lost"));
      const reading = chunks(response);
      const body = { getReader: () => ({ read: () => reading.next() }) };
      return { response: { status: response.statusCode, body }, answer: response.headers["tabwire-answer"] };
    } catch (error) {
      free();
      throw error;
    }
  };
}

const bodyOf = (name, length) => Buffer.alloc(length, `${name}:0123456789abcdefghijklmnopqrstuvw`);

async function start(t, seed, isRough) {
  const random = seeded(seed);
  const responses = {};
  const app = await startApp(t, {
    "/body": ({ url }, response) => {
      responses[url.split("/")[2]] = response.writeHead(200, STREAM);
      response.flushHeaders();
    },
  });
  const proxy = await runProxy(t, app.url);
  const pool = new Pool();
  const state = { isOver: false };
  const listeners = { onEnd: () => (state.isOver = true), onMisrouted: assert.fail };
  const link = new Link(
    network(proxy.url, pool, random, () => isRough && state.isOpen),
    listeners,
    QUICK,
  );
  state.isOpen = await until(() => link.isOpen);

  /** A page's stream, whose reader takes what comes. */
  async function open(name) {
    const { ticket } = await askMarked(`${proxy.url}/body/${name}`, { method: "POST" });
    const stream = {
      name,
      response: await until(() => responses[name]),
      kinds: "",
      chunks: [],
      read: 0,
      allowed: CREDIT,
    };
    stream.number = link.claim(ticket.id, ticket.seconds, (kind, payload) => {
      if (kind !== "d") return void (stream.kinds += kind);
      stream.chunks.push(payload);
      stream.read += payload.length;
      if (stream.allowed - stream.read < CREDIT / 2) link.allow(stream.number, (stream.allowed = stream.read + CREDIT));
    });
    return stream;
  }
  return { random, proxy, pool, link, state, open };
}

describe("a link", { concurrency: 3 }, () => {
  for (const seed of SEEDS) {
    test(`loses and repeats no byte, with seed ${seed}`, async (t) => {
      const { random, proxy, pool, link, state, open } = await start(t, seed, true);
      const anchor = await open("anchor");

      async function live(index) {
        await sleep(random.below(300));
        const stream = await open(`s${index}`);
        const body = bodyOf(stream.name, random.pick([0, 1, 300, 20_000, 700_000]));
        const fate = random.pick(["complete", "complete", "broken", "closed"]);
        for (let sent = 0; sent < body.length; await sleep(random.below(8))) {
          stream.response.write(body.subarray(sent, (sent += 1 + random.below(body.length / 3))));
        }
        if (fate === "closed") {
          link.close(stream.number);
          await until(() => stream.response.destroyed, `the app to see ${stream.name} close`);
        } else {
          if (fate === "broken") stream.response.socket.end();
          else stream.response.end();
          await until(
            () => stream.kinds.length === 2,
            () => `${stream.name} to end, after ${stream.read} bytes`,
          );
          assert.deepEqual([stream.kinds, stream.read], [`h${fate[0]}`, body.length]);
        }
        assert.ok(Buffer.concat(stream.chunks).equals(body.subarray(0, stream.read)), stream.name);
      }

      async function upload() {
        for (let count = 0; count < 4; count++) {
          const free = await pool.take();
          await sleep(random.below(400));
          free();
        }
      }

      await Promise.all([
        ...Array.from({ length: 12 }, (_, index) => live(index)),
        ...Array.from({ length: 6 }, upload),
      ]);
      link.close(anchor.number);
      await until(() => state.isOver);
      await until(async () => (await metric(proxy, "streams")) === 0, "the proxy to have no stream left");
    });
  }

  test("goes on while the other five connections are taken for good", async (t) => {
    const { pool, link, state, open } = await start(t, 1, false);
    for (let count = 1; count < POOL; count++) await pool.take();
    const stream = await open("starved");
    const body = bodyOf(stream.name, 4 * CREDIT);
    stream.response.write(body);
    await until(() => stream.read === body.length);
    assert.ok(Buffer.concat(stream.chunks).equals(body));
    link.close(stream.number);
    await until(() => stream.response.destroyed && state.isOver);
  });
});
