// The publishers and subscribers of a chaos run.
import { seeded } from "../../support/random.js";
import { sleep } from "../../support/wait.js";
import { range } from "../../bridge/helpers.js";
import { Link, Subscriber } from "../subscriber.js";

/** The channel that every stream has. */
export const EVERYONE = "everyone";
const STREAMS_PER_LINK = 5;
const STREAMS_PER_TOPIC = 25;
/** One connection in so many is a link, and one in so many is never cut. */
const [LINK_EVERY, BYSTANDER_EVERY] = [4, 21];

/** A stream has the channel of everyone, two topics that it shares with some others, and channels of its own. */
function channelsOf(stream, { streams, channels }) {
  const topics = Math.max(3, Math.ceil(streams / STREAMS_PER_TOPIC));
  const shared = [EVERYONE, `topic-${stream % topics}`, `topic-${(stream + 1) % topics}`];
  return [...shared, ...range(channels - shared.length).map((n) => `user-${stream}-${n}`)];
}

/** Opens `size.streams` streams of `size.channels` channels that faults may cut, and some bystanders beside them. */
export function openCrowd(t, size, pick) {
  const [victims, bystanders] = [[], []];
  let [next, exposed] = [0, 0];
  for (let count = 1; exposed < size.streams || bystanders.length === 0; count++) {
    const isLink = count % LINK_EVERY === 0;
    const lists = range(isLink ? STREAMS_PER_LINK : 1).map(() => channelsOf(next++, size));
    const connection = isLink ? new Link(t, lists, pick) : new Subscriber(t, lists[0], pick);
    // The crowd shares one machine with the nodes, and would starve them by retrying at once.
    connection.patience = size.streams / 5;
    const isBystander = count % BYSTANDER_EVERY === 1;
    (isBystander ? bystanders : victims).push(connection);
    if (!isBystander) exposed += lists.length;
  }
  const connections = [...victims, ...bystanders];
  return { victims, bystanders, connections, readers: connections.flatMap(({ readers }) => readers) };
}

/**
 * Publishes one event after another until `isRunning` turns false, and adds each to `attempts`. A publisher that
 * `retries` repeats each with its idempotency key until a node takes it. Any other cannot know whether it happened.
 */
export async function publish(name, attempts, { nodes, readers, seed, retries, isRunning }) {
  const random = seeded(seed);
  while (isRunning()) {
    const { channels } = random.pick(readers);
    const channel = random.chance(2 / readers.length) ? EVERYONE : random.pick(channels.slice(1));
    const attempt = {
      channel,
      data: `${name}:${attempts.length}`,
      at: performance.now(),
      acknowledged: false,
      retried: false,
    };
    const extra = retries ? { idempotency_key: attempt.data } : {};
    attempts.push(attempt);
    for (;;) {
      const node = random.pick(nodes);
      attempt.acknowledged = await node.publish(channel, "e", attempt.data, extra).then(Boolean, () => false);
      await sleep(random.below(attempt.acknowledged ? 10 : 50));
      if (attempt.acknowledged || !retries || !isRunning()) break;
      attempt.retried = true;
    }
  }
}

/** Sends client events on a `socket` that has joined `channel`, well within its rate. Gives their data. */
export async function chatter(socket, channel, isRunning) {
  const sent = [];
  while (isRunning()) {
    sent.push(`client:${sent.length}`);
    socket.send("client-e", sent.at(-1), channel);
    await sleep(250);
  }
  return sent;
}
