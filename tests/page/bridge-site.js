// A site with Pusher's auth routes, and a bridge on another origin behind a proxy that counts and cuts connections.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { startBridge } from "../support/bridge.js";
import { startProxy } from "../support/proxy.js";
import { serverSdk } from "../support/pusher.js";
import { until } from "../support/wait.js";
import { script, startSite, tag } from "./site.js";

const PUSHER_JS = new URL("../../node_modules/pusher-js/dist/web/pusher-with-encryption.js", import.meta.url);

/** Runs in the page. `sign` asks the site's auth route; `client` makes an unmodified pusher-js that logs in `log`. */
function pageHelpers(key, port) {
  window.signing = 0;
  window.sign = async (request) => {
    signing++;
    try {
      const response = await fetch(`/auth?${new URLSearchParams(request)}`);
      if (!response.ok) throw new Error("refused");
      return await response.json();
    } finally {
      // The caller goes on first.
      setTimeout(() => signing--);
    }
  };
  window.client = (user, options = {}) => {
    const answer = (request, done) => sign({ ...request, user }).then((signed) => done(null, signed), done);
    const pusher = new Pusher(options.key ?? key, {
      cluster: "",
      wsHost: "127.0.0.1",
      wsPort: port,
      wssPort: port,
      forceTLS: false,
      enabledTransports: ["ws"],
      channelAuthorization: {
        customHandler: ({ socketId, channelName }, done) =>
          answer({ socket_id: socketId, channel_name: channelName }, done),
      },
      userAuthentication: { customHandler: ({ socketId }, done) => answer({ socket_id: socketId }, done) },
      ...options,
    });
    pusher.log = { connection: [], user: [] };
    pusher.connection.bind("state_change", ({ current }) => pusher.log.connection.push(current));
    pusher.connection.bind("error", (error) =>
      pusher.log.connection.push((error.error ?? error).data?.code ?? "error"),
    );
    pusher.user.bind_global((event, data) => pusher.log.user.push([event, data]));
    pusher.join = (name) => {
      const log = (pusher.log[name] ??= []);
      const channel = pusher.subscribe(name);
      channel.unbind_global().bind_global((event, data) => {
        const members = data?.members && { me: data.myID, members: data.members };
        log.push([event, members ? structuredClone(members) : data]);
      });
      return channel;
    };
    return pusher;
  };
}

/**
 * `/pusher` has pusher-js and the page script with `data-pusher`, and `/native` has pusher-js alone. A channel in
 * `denied` gets a wrong signature. `server` stands in for the bridge that it would otherwise start.
 */
export async function startBridgeSite(t, { config, server, head = tag("data-pusher") } = {}) {
  const bridge = server ?? (await startBridge(t, { ...config, app: { client_events: true, ...config?.app } }));
  const [wire, site] = [await startProxy(t, bridge.url), await startSite(t)];
  const sdk = serverSdk(bridge);
  const denied = new Set(["private-denied"]);

  site.routes["/auth"] = (request, response) => {
    const { socket_id, channel_name, user = "ann" } = Object.fromEntries(new URL(request.url, site.url).searchParams);
    const member = channel_name?.startsWith("presence-") ? { user_id: user, user_info: { name: user } } : undefined;
    const signed = channel_name
      ? sdk.authorizeChannel(denied.has(channel_name) ? "1.1" : socket_id, channel_name, member)
      : sdk.authenticateUser(socket_id, { id: user });
    response.end(JSON.stringify(signed));
  };
  site.routes["/pusher.js"] = script(readFileSync(PUSHER_JS));
  const app = `<script src="/pusher.js"></script><script>(${pageHelpers})("${bridge.app.key}", ${wire.port})</script>`;
  site.routes["/pusher"] = site.page(head + app);
  site.routes["/native"] = site.page(app);

  return Object.assign(site, {
    bridge,
    wire,
    sdk,
    denied,
    appUrl: `${wire.url}/app/${bridge.app.key}`,

    /** Waits until the bridge has `count` streams on one link, and no other connection. */
    onOneLink: (count) =>
      until(async () => {
        const { connections, streams } = await bridge.stats();
        const found = { link: connections.link, others: connections.sse + connections.websocket, streams };
        assert.deepEqual({ ...found, onTheWire: wire.streams }, { link: 1, others: 0, streams: count, onTheWire: 1 });
        return true;
      }, "one link"),

    /** Runs `during` while the browser cannot reach the bridge. */
    async outage(during) {
      wire.refusing = true;
      wire.cut();
      await during();
      wire.refusing = false;
    },
  });
}

/** Waits until an expression of the page has this value. */
export function becomes(tab, expression, expected) {
  return until(async () => {
    assert.deepEqual(await tab.evaluate(expression), expected);
    return true;
  }, String(expression));
}
