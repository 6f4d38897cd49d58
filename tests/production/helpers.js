// What the tests of running in production share.
import assert from "node:assert/strict";
import http from "node:http";
import { METRICS_TOKEN } from "../bridge/helpers.js";
import { defer, listen } from "../support/scope.js";
import { until } from "../support/wait.js";

export const ADMIN_TOKEN = "test-admin-token-0123456789abcdef";
export const bearer = (token) => ({ authorization: `Bearer ${token}` });

/** A `prefix` for a node that will be upgraded. A child's process group is killed when its leader ends. */
export const OUTLIVED = ["sh", "-c", '"$@" & exec sleep 3600', "sh"];

/** Calls `/admin/{route}`, and gives `{status, body}`. */
export async function admin(node, method, route, body, token = ADMIN_TOKEN) {
  const response = await fetch(`${node.url}/admin/${route}`, {
    method,
    headers: bearer(token),
    body: JSON.stringify(body),
  });
  const text = await response.text();
  return { status: response.status, body: text && JSON.parse(text) };
}

/** The same node, as the helpers that use its first app should see it for `app`. */
export function asApp(node, app) {
  const { api, call, publish, stats } = node;
  return { url: node.url, port: node.port, app, api, call, publish, stats };
}

export async function scrape(url, headers = {}) {
  const response = await fetch(`${url}/metrics`, { headers: { ...bearer(METRICS_TOKEN), ...headers } });
  assert.equal(response.status, 200);
  return response.text();
}

/** Calls `send(1)`, `send(2)`, … one after another. `stop` gives how many there were, or throws the first failure. */
export function keepSending(t, send) {
  let count = 0;
  let isRunning = true;
  const done = (async () => {
    while (isRunning) await send(++count);
  })();
  done.catch(() => {});
  async function stop() {
    isRunning = false;
    await done;
    return count;
  }
  defer(t, stop);
  return {
    stop,
    /** Lets `more` calls go out. */
    more(more) {
      const goal = count + more;
      return Promise.race([done, until(() => count >= goal, "more traffic")]);
    },
  };
}

/** An app that knows nothing of Tabwire. `/events/NAME` is a stream, open as `app.streams[NAME]`; the rest is a page. */
export async function startApp(t, name = "app") {
  const app = { streams: {}, requests: [] };
  app.server = http.createServer((request, response) => {
    app.requests.push(request);
    const stream = /^\/events\/(\w+)/.exec(request.url)?.[1];
    if (!stream) {
      response.writeHead(200, { "content-type": "text/html" });
      return response.end(`<!doctype html><html><head><link rel="icon" href="data:,"></head>${name} ${request.url}`);
    }
    response.writeHead(200, { "content-type": "text/event-stream" }).write(": open\n\n");
    app.streams[stream] = response.on("close", () => delete app.streams[stream]);
  });
  app.url = await listen(t, app.server);
  return app;
}
