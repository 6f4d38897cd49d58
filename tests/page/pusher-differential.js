// Plays the same random actions on two sets of pusher-js clients, one on the link and one on WebSockets, each with a
// bridge of its own, and compares all that the clients report. `TABWIRE_SEED` and `TABWIRE_STEPS` vary a run.
import assert from "node:assert/strict";
import { BROWSERS } from "../support/browser.js";
import { seeded } from "../support/random.js";
import { until } from "../support/wait.js";
import { startBridgeSite } from "./bridge-site.js";

const STEPS = Number(process.env.TABWIRE_STEPS ?? 50);
const USERS = ["ann", "ann", "bob"];
const CHANNELS = ["news", "cache-price", "private-a", "private-denied", "private-encrypted-a", "presence-a"];
const TEXTS = ["plain", "", "two\nlines\r\n", "订单 \u{1F600}", '{"quoted":"\\""}', "data: x\n\n"];

/** Runs in the page. Resolves once the bridge has answered all that the clients have sent. */
async function drain() {
  const isQuiet = () => signing === 0 && clients.every(({ connection }) => connection.state !== "connecting");
  const roundTrip = ({ connection }) =>
    new Promise((resolve) => {
      if (connection.state !== "connected") return resolve();
      const end = () => resolve(connection.unbind("message", hear).unbind("state_change", end));
      const hear = ({ event }) => event === "pusher:pong" && end();
      connection.bind("message", hear).bind("state_change", end);
      connection.send_event("pusher:ping", {});
    });
  // An answer may lead to one more request, as a sign-in does.
  for (let round = 0; round < 2; round++) {
    while (!isQuiet()) await fetch("/ping");
    await Promise.all(clients.map(roundTrip));
  }
}

/** Runs in the page. Gives each client's new reports as JSON. */
function takeLogs() {
  const take = ({ log }) =>
    Object.entries(log).flatMap(([name, lines]) => (lines.length ? [[name, lines.splice(0)]] : []));
  return JSON.stringify(clients.map((one) => Object.fromEntries(take(one))));
}

/** One bridge, and a tab that holds its clients. */
class World {
  #fences = 0;

  static async start(t, browser, page) {
    const site = await startBridgeSite(t, { config: { limits: { posts_per_second: 10_000 } } });
    const tab = await browser.open(`${site.url}/${page}`);
    await tab.evaluate((users) => {
      window.clients = users.map((user) => client(user));
      for (const one of clients) one.subscribe("fence").bind("fence", (n) => (one.fence = n));
    }, USERS);
    return Object.assign(new World(), { site, tab });
  }

  /** Calls `action(client, ...args)` in the page. */
  act(index, action, ...args) {
    return this.tab.evaluate(`void (${action})(clients[${index}], ...${JSON.stringify(args)})`);
  }

  socketId(index) {
    return this.tab.evaluate(
      (n) => clients[n].connection.state === "connected" && clients[n].connection.socket_id,
      index,
    );
  }

  /** Gives what each client has reported since the last call, once all that was set off has arrived. */
  async report() {
    await this.tab.evaluate(drain);
    const connected = () =>
      this.tab.evaluate(() => clients.filter((one) => one.connection.state === "connected").length);
    const known = async () =>
      (await this.site.bridge.call("GET", "channels/fence?info=subscription_count")).subscription_count;
    await until(async () => (await known()) === (await connected()), "the bridge to see who has left");
    await this.site.bridge.publish("fence", "fence", ++this.#fences);
    const hasPassed = (n) => clients.every((one) => one.connection.state !== "connected" || one.fence === n);
    await until(() => this.tab.evaluate(hasPassed, this.#fences), "the fence", { interval: 5 });
    const logs = await this.tab.evaluate(takeLogs);
    return JSON.parse(logs.replaceAll(/\d+\.\d+/g, "SOCKET_ID"));
  }
}

/** Gives a name for the step, and a function that takes it in one world. */
function randomStep({ below, chance, pick }, step) {
  const [who, channel, data] = [below(USERS.length), pick(CHANNELS), { step, text: pick(TEXTS) }];
  const isExcluding = chance(0.4);
  const join = (world) => world.act(who, (one, name) => one.join(name), channel);
  async function publish(world) {
    const socket_id = isExcluding && (await world.socketId(who));
    await world.site.sdk.trigger(channel, "said", data, socket_id ? { socket_id } : {});
  }
  // One by one, since the order in which they join a presence channel shows.
  async function connectAll(world) {
    for (const index of USERS.keys()) {
      await world.act(index, (one) => one.connect());
      await world.tab.evaluate(drain);
    }
  }
  const actions = {
    join,
    joinAll: (world) => world.act(who, (one, names) => names.forEach((name) => one.join(name)), CHANNELS),
    leave: (world) => world.act(who, (one, name) => one.unsubscribe(name), channel),
    rejoin: (world) => world.act(who, (one, name) => (one.unsubscribe(name), one.join(name)), channel),
    publish,
    publishAgain: publish,
    whisper: (world) =>
      world.act(
        who,
        (one, name, body) => one.send_event("client-typing", body, name),
        channel.replace("encrypted-", ""),
        data,
      ),
    signIn: (world) => world.act(who, (one) => one.signin()),
    sendToUser: (world) => world.site.sdk.sendToUser(USERS[who], "said", data),
    toggle: (world) =>
      world.act(who, (one) => (one.connection.state === "connected" ? one.disconnect() : one.connect())),
    connectAll,
    terminate: (world) => world.site.sdk.terminateUserConnections(USERS[who]),
  };
  const name = pick(Object.keys(actions));
  return [`${step}: ${name} by ${who} on ${channel}`, actions[name]];
}

export async function compareWithWebSocket(t, browser) {
  const seed = Number(process.env.TABWIRE_SEED ?? BROWSERS.indexOf(browser.name) + 1);
  const random = seeded(seed);
  const worlds = [await World.start(t, browser, "native"), await World.start(t, browser, "pusher")];
  await Promise.all(worlds.map((world) => world.report()));
  await worlds[1].site.onOneLink(USERS.length);

  const story = [];
  for (let step = 0; step < STEPS; step++) {
    const [name, take] = randomStep(random, step);
    story.push(name);
    const [native, linked] = await Promise.all(worlds.map((world) => take(world).then(() => world.report())));
    const sides = `on the link: ${JSON.stringify(linked)}\non WebSockets: ${JSON.stringify(native)}`;
    assert.deepEqual(linked, native, `Seed ${seed}:\n${story.join("\n")}\n${sides}`);
  }
  assert.equal((await worlds[1].site.bridge.stats()).connections.websocket, 0);
}
