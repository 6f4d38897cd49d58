// What streams cost a proxy while nothing happens.
import http from "node:http";
import { LinkClient } from "../../tests/proxy/link-client.js";
import { ask } from "../../tests/support/http.js";
import { withScope } from "../../tests/support/scope.js";
import { openStream } from "../../tests/support/sse.js";
import { until, within } from "../../tests/support/wait.js";
import { format } from "../figures.js";
import { FETCH } from "./headers.js";
import { LABELS, memoryBytes, openFileLimit, startApp, startReverseProxy } from "./servers.js";

/** @typedef {import("../figures.js").Workload} Workload */
/** @typedef {import("../servers.js").Scope} Scope */

const CLIENTS = 16;
const STREAMS_PER_LINK = 10;
const HEADERS = { ...FETCH, accept: "text/event-stream" };

/** @type {Workload} */
export const proxyIdle = {
  title: "Proxy: 5,000 idle streams, which Tabwire carries on 500 links",
  servers: ["tabwire", "nginx", "haproxy"],
  labels: LABELS,
  runs: 1,
  figures: { memory: { label: "Memory per stream", format: format.bytes } },
  measure: (server, scale) =>
    withScope(async (t) => {
      const app = await startApp(t);
      const { url, pid } = await startReverseProxy(t, server, app, { hasStreams: true });
      await ask(url);
      const [links, before] = [Math.ceil(500 * scale), memoryBytes(pid)];
      const streams = await (server === "tabwire" ? openLinks : openNative)(t, url, links);
      await sendToAll(app, streams);
      return { memory: (memoryBytes(pid) - before) / streams.length };
    }),
};

/** @type {Workload} */
export const proxyLinks = {
  title: "Proxy: 5,000 links of 10 streams, on as few nodes as the limit on open files allows",
  servers: ["tabwire"],
  runs: 1,
  figures: {
    nodes: { label: "Nodes", format: format.count },
    delivered: { label: "Streams that got an event", format: format.count },
    memory: { label: "Memory in all", format: format.bytes },
  },
  measure: (server, scale) =>
    withScope(async (t) => {
      const links = Math.ceil(5000 * scale);
      // A node gives streams half of its files. One app's port has room for some 28,000 connections from one address.
      const count = Math.ceil((links * STREAMS_PER_LINK) / Math.min(openFileLimit() / 2 - 1000, 28_000));
      const nodes = [];
      while (nodes.length < count) {
        const app = await startApp(t);
        const { url, pid } = await startReverseProxy(t, server, app);
        nodes.push({ app, pid, streams: await openLinks(t, url, Math.ceil(links / count)) });
      }
      for (const { app, streams } of nodes) await sendToAll(app, streams);
      const delivered = nodes.reduce((total, { streams }) => total + streams.length, 0);
      return { nodes: count, delivered, memory: nodes.reduce((total, { pid }) => total + memoryBytes(pid), 0) };
    }),
};

/** @param {Scope} t */
function keepingAlive(t) {
  const agent = new http.Agent({ keepAlive: true, maxSockets: CLIENTS });
  t.after(() => agent.destroy());
  return agent;
}

/** @type {(count: number, act: () => Promise<unknown>) => Promise<unknown>} */
function repeat(count, act) {
  const client = async () => {
    while (count-- > 0) await act();
  };
  return Promise.all(Array.from({ length: CLIENTS }, client));
}

/** @typedef {(t: Scope, url: string, links: number) => Promise<(() => string)[]>} Open Gives each stream's text. */

/** @type {Open} */
async function openLinks(t, url, links) {
  const agent = keepingAlive(t);
  /** @type {(() => string)[]} */
  const streams = [];
  let opened = 0;
  await repeat(links, async () => {
    // Each link has an address of its own, since one address may have only so many.
    const headers = { "x-forwarded-for": `10.0.${++opened >> 8}.${opened & 255}` };
    const link = new LinkClient(t, url, { agent, headers });
    await link.connect();
    for (let count = 0; count < STREAMS_PER_LINK; count++) {
      const { response, text } = await within(link.open("/stream", { headers: HEADERS }), "a ticket");
      if (!text) throw new Error(`a stream was not carried: ${JSON.stringify(response.headers)}`);
      streams.push(text);
    }
  });
  return streams;
}

/** @type {Open} */
async function openNative(t, url, links) {
  /** @type {(() => string)[]} */
  const streams = [];
  await repeat(links * STREAMS_PER_LINK, async () => {
    const stream = await openStream(t, `${url}/stream`, { headers: HEADERS });
    streams.push(() => stream.text);
  });
  return streams;
}

/** @type {(app: string, streams: (() => string)[]) => Promise<void>} */
async function sendToAll(app, streams) {
  await ask(`${app}/send`);
  await until(() => streams.every((text) => text().includes("data:")), "every stream to get its event", {
    interval: 500,
  });
}
