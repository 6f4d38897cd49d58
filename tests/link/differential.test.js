// For random joins, leaves, subscribes, publishes and cuts, a stream through the link has the bytes of a direct one.
// `LINK_SEED=7 LINK_STEPS=1000 node --test tests/link/differential.test.js` plays another run.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inEachBrowser } from "../support/browser.js";
import { APP } from "../support/bridge.js";
import { channelAuth } from "../support/pusher.js";
import { seeded } from "../support/random.js";
import { until } from "../support/wait.js";
import { startTwins } from "./twins.js";

const SEED = Number(process.env.LINK_SEED ?? 1);
const STEPS = Number(process.env.LINK_STEPS ?? 150);

const CONFIG = {
  heartbeat_seconds: 300,
  // Short, so that old cursors meet gaps.
  history: { events: 4 },
  app: { client_events: true, subscription_count: true },
};
const CHANNELS = ["news", "sport", "cache-price", "private-chat", "private-ann", "presence-room"];
const JOINABLE = [...CHANNELS, "cache-never-published"];
const USERS = ["ann", "bob", "eve"];
const TEXTS = [
  "",
  "plain",
  "é 漢 🙂",
  "two\nlines",
  "cr\r\nlf\r",
  "\n\nto: 1-99\ndata: x\n\nend: 1\n\n",
  "y".repeat(9000),
];

/** What a run has to show before it counts as a comparison. */
const COVERAGE = ["tabwire:gap", "member_added", "member_removed", "cache_miss", "client-typing", "forbidden", "漢"];

class Run {
  /** Every stream so far, by number, and the numbers of the open ones. */
  streams = [];
  open = [];
  #marks = 0;

  constructor(twins, random) {
    Object.assign(this, twins, { random });
  }

  async join(wish = this.#wish(), cursorOf) {
    cursorOf ??= await this.#someCursor();
    const stream = this.streams.push(wish) - 1;
    const [status] = await this.both(async (side) => side.open(stream, wish.path, wish.user, await cursorOf(side)));
    if (status !== 200) return;
    this.open.push(stream);
    await this.both((side) => until(async () => (await side.ids(stream)).length > 0, "a greeting"));
  }

  async leave(stream) {
    await this.compare();
    this.open = this.open.filter((other) => other !== stream);
    await this.both(async (side) => void (await side.close(stream)));
    await this.both((side) => side.holds(this.open.length));
  }

  async publish(sender) {
    const { pick, chance } = this.random;
    const [channels, name, data] = [
      [...new Set([pick(CHANNELS), pick(CHANNELS)])],
      pick(["message", "update"]),
      pick(TEXTS),
    ];
    const excluded = sender !== undefined && chance(0.3);
    await this.both(async (side) => {
      await side.bridge.publish(
        channels,
        name,
        data,
        excluded ? { socket_id: (await side.greeting(sender)).socket_id } : {},
      );
    });
  }

  async subscribe(stream) {
    const channel = this.random.pick(CHANNELS);
    const member = channel.startsWith("presence-") ? { user_id: this.streams[stream].user } : undefined;
    const cursorOf = await this.#someCursor();
    await this.both(async (side) => {
      const auth = channelAuth(APP, (await side.greeting(stream)).socket_id, channel, member);
      return side.post(stream, "subscribe", { ...auth, last_event_id: await cursorOf(side) });
    });
  }

  async unsubscribe(stream) {
    const channel = this.random.pick(CHANNELS);
    await this.both((side) => side.post(stream, "unsubscribe", { channel }));
  }

  async whisper(stream) {
    const [channel, data] = [this.random.pick(["private-chat", "presence-room"]), this.random.pick(TEXTS)];
    await this.both((side) => side.post(stream, "publish", { channel, event: "client-typing", data }));
  }

  /** Every stream breaks, misses some events, and resumes from its cursor. */
  async cut() {
    await this.compare();
    const broken = this.open.splice(0);
    await this.both(async (side) => void (await side.cut()));
    await this.both((side) => side.holds(0));
    for (let missed = this.random.below(12); missed > 0; missed--) await this.publish();
    for (const stream of broken) await this.join(this.streams[stream], async (side) => (await side.ids(stream)).at(-1));
  }

  async compare() {
    await this.#flush();
    await Promise.all(this.open.map((stream) => this.both((side) => side.normalised(stream))));
    if (this.open.length > 0) await this.site.onOneLink(this.open.length);
  }

  /** Sends a mark down every open stream, and waits until it has arrived. */
  async #flush() {
    const mark = `mark ${++this.#marks};`;
    const arrived = new RegExp(`${mark}[^]*\n\n$`);
    await this.both(async (side) => {
      await side.bridge.publish("marks", "message", mark);
      await Promise.all(this.open.map((stream) => until(async () => arrived.test(await side.text(stream)), mark)));
    });
  }

  #wish() {
    const { chance, pick } = this.random;
    const path = this.site.url("marks", ...JOINABLE.filter(() => chance(0.4)));
    return { path: chance(0.3) ? `${path}&format=envelope` : path, user: pick(USERS) };
  }

  /** No cursor, a malformed one, or one that an open stream has seen. */
  async #someCursor() {
    const { chance, pick, below } = this.random;
    if (this.open.length === 0 || chance(0.5)) return () => undefined;
    if (chance(0.2)) return () => "not-a-cursor";
    const [stream, place] = [pick(this.open), below(1000)];
    await this.#flush();
    return async (side) => {
      const ids = await side.ids(stream);
      return ids[place % ids.length];
    };
  }
}

const WEIGHTS = { join: 5, leave: 2, publish: 8, subscribe: 3, unsubscribe: 1, whisper: 3, cut: 1 };
const ACTIONS = Object.entries(WEIGHTS).flatMap(([action, weight]) => Array(weight).fill(action));
const MOST_STREAMS = 8;

inEachBrowser(
  "a link",
  (browser) => {
    test(`a linked stream equals a direct one (seed ${SEED}, ${STEPS} steps)`, async (t) => {
      const random = seeded(SEED);
      const run = new Run(await startTwins(t, browser, CONFIG), random);
      for (let step = 0; step < STEPS; step++) {
        const action = run.open.length === 0 ? "join" : random.pick(ACTIONS);
        if (action === "join" && run.open.length < MOST_STREAMS) await run.join();
        else await run[action === "join" ? "leave" : action](random.pick(run.open));
      }
      await run.compare();

      let everything = "";
      for (const stream of run.streams.keys()) everything += await run.both((side) => side.normalised(stream));
      assert.deepEqual(
        COVERAGE.filter((sign) => !everything.includes(sign)),
        [],
        "the run was too short to compare these",
      );
      t.diagnostic(`${run.streams.length} streams, ${everything.length} characters`);
    });
  },
  ["chromium"],
);
