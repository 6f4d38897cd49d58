// A deployment as the link meets it: browser, counting proxy, nginx with a bare proxy_pass, bridge, auth endpoint.
import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import http from "node:http";
import path from "node:path";
import { text } from "node:stream/consumers";
import { APP, startBridge } from "../support/bridge.js";
import { startNginx } from "../support/nginx.js";
import { startProxy } from "../support/proxy.js";
import { channelAuth } from "../support/pusher.js";
import { defer, listen, tempDir } from "../support/scope.js";
import { sleep, until } from "../support/wait.js";
import { register } from "../support/worker.js";

/** The cookie `user` says who asks. `private-NAME` is for that user alone; other channels are for any user. */
export async function startAuthEndpoint(t) {
  const server = http.createServer(async (request, response) => {
    const { socket_id, channel_name } = Object.fromEntries(new URLSearchParams(await text(request)));
    const user = /\buser=(\w+)/.exec(request.headers.cookie)?.[1];
    const owner = /^private-(ann|bob|eve)$/.exec(channel_name)?.[1] ?? user;
    if (!user || user !== owner) return void response.writeHead(403).end();
    const member = channel_name.startsWith("presence-") ? { user_id: user } : undefined;
    const { auth, channel_data } = channelAuth(APP, socket_id, channel_name, member);
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({ auth, channel_data }));
  });
  return listen(t, server);
}

/** Runs in the page: opens an EventSource and records what it dispatches. */
function watch(name, url, init) {
  const source = new EventSource(url, init);
  const stream = ((window.streams ??= {})[name] = { source, events: [] });
  const protocol = ["connection_established", "subscription_succeeded", "member_added", "member_removed"];
  for (const type of ["message", "client-typing", "tabwire:gap", ...protocol.map((event) => `pusher:${event}`)]) {
    source.addEventListener(type, ({ data }) => stream.events.push({ type, data }));
  }
}

/** One EventSource in a tab. */
class Watched {
  constructor(tab, name) {
    this.tab = tab;
    this.name = name;
  }

  /** The data of its events of a type, once there are `count` of them. */
  received(type, count = 0) {
    const read = (name, wanted, least) => {
      const found = streams[name].events.filter((event) => event.type === wanted).map(({ data }) => data);
      return found.length >= least && found;
    };
    return this.tab.until(read, this.name, type, count);
  }

  messages(count) {
    return this.received("message", count);
  }

  /** Its first event of a type, parsed. */
  async first(type) {
    return JSON.parse((await this.received(type, 1))[0]);
  }

  subscribed() {
    return this.first("pusher:subscription_succeeded");
  }

  closed() {
    return this.tab.until((name) => streams[name].source.readyState === EventSource.CLOSED, this.name);
  }

  close() {
    return this.tab.evaluate((name) => streams[name].source.close(), this.name);
  }
}

/**
 * Options: `config` for the bridge; `prefix`, the path under which nginx puts it; `directives` for that location;
 * `pageScript`, false for sw.js alone.
 */
export async function startSite(t, browser, { config = {}, prefix = "", directives = "", pageScript = true } = {}) {
  const bridge = await startBridge(t, { ...config, app: { auth_endpoint: await startAuthEndpoint(t), ...config.app } });
  const root = await tempDir(t);
  const script = pageScript ? '<script src="/tabwire.js"></script>' : "";
  await writeFile(path.join(root, "page.html"), `<!doctype html><link rel="icon" href="data:,">${script}`);
  const nginx = await startNginx(
    t,
    `access_log ${root}/access.log;
    location = /page.html { root ${root}; }
    location ~ ^/(sw|tabwire)\\.js$ { proxy_pass ${bridge.url}; }
    location ${prefix}/ { proxy_pass ${bridge.url}/; ${directives} }`,
  );
  const proxy = await startProxy(t, nginx.url);
  let streams = 0;

  return {
    bridge,
    nginx,
    proxy,
    url: (...channels) => prefix + bridge.ssePath(...channels),
    accessLog: () => readFile(path.join(root, "access.log"), "utf8"),

    /** Opens a tab that the worker controls. */
    async open() {
      const tab = await browser.open(`${proxy.url}/page.html`);
      defer(t, () => tab.close());
      if (pageScript) await tab.until(() => tabwire.ready);
      else await register(tab);
      return tab;
    },

    /** Opens these URLs in one task of the page. */
    async watchAll(tab, urls, init) {
      const calls = urls.map((url) => [streams++, url, init]);
      await tab.evaluate(`${JSON.stringify(calls)}.forEach((call) => (${watch})(...call))`);
      return calls.map(([name]) => new Watched(tab, name));
    },

    async watch(tab, url, init) {
      return (await this.watchAll(tab, [url], init))[0];
    },

    /** Waits until the bridge counts `count` streams on one link and nothing else, and the network shows the same. */
    onOneLink(count, via = proxy) {
      return until(async () => {
        const { connections, streams } = await bridge.stats();
        const found = { links: connections.link, direct: connections.sse, streams, onTheWire: via.streams };
        assert.deepEqual(found, { links: 1, direct: 0, streams: count, onTheWire: 1 });
        return true;
      }, "one link");
    },
  };
}

export function logIn(tab, user) {
  return tab.evaluate((name) => void (document.cookie = `user=${name}; path=/`), user);
}

/** Publishes "1", "2", … to the channels until `stop`, which gives all that the bridge acknowledged. */
export function startTraffic(t, bridge, channels) {
  const sent = [];
  let running = true;
  const done = (async () => {
    while (running) {
      await bridge.publish(channels, "message", String(sent.length + 1));
      sent.push(String(sent.length + 1));
      await sleep(50);
    }
  })();
  async function stop() {
    running = false;
    await done;
    return sent;
  }
  defer(t, stop);
  return {
    stop,
    /** Lets `count` more events go out. */
    more(count) {
      const goal = sent.length + count;
      return until(() => sent.length >= goal, "more traffic");
    },
  };
}

/** Each stream got exactly `sent`, in order, and no gap. */
export async function assertComplete(streams, sent) {
  async function check(stream) {
    await stream.tab.until(
      (name, last) => streams[name].events.some(({ data }) => data === last),
      stream.name,
      sent.at(-1),
    );
    assert.deepEqual(await stream.messages(), sent);
    assert.deepEqual(await stream.received("tabwire:gap"), []);
  }
  await Promise.all(streams.map(check));
}
