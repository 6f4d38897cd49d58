// The proxy beside nginx: ordinary requests, idle streams, and many links.
import http from "node:http";
import { LinkClient } from "../../tests/proxy/link-client.js";
import { ask } from "../../tests/support/http.js";
import { withScope } from "../../tests/support/scope.js";
import { openStream } from "../../tests/support/sse.js";
import { until } from "../../tests/support/wait.js";
import { format } from "../figures.js";
import { cpuMicros, memoryBytes, openFileLimit, startApp, startReverseProxy } from "./servers.js";

/** @typedef {import("../figures.js").Workload} Workload */
/** @typedef {import("../servers.js").Scope} Scope */

const CLIENTS = 16;
const STREAMS_PER_LINK = 10;
const BOTH = { servers: ["tabwire", "nginx"], labels: { nginx: "nginx" } };

/** What Chromium sends with a `fetch`. */
const HEADERS = {
  accept: "*/*",
  "accept-encoding": "gzip, deflate, br, zstd",
  "accept-language": "en-US,en;q=0.9",
  cookie: `session=${"0".repeat(64)}`,
  referer: "http://127.0.0.1/",
  "sec-fetch-dest": "empty",
  "sec-fetch-mode": "cors",
  "sec-fetch-site": "same-origin",
  "user-agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/156.0.0.0 Safari/537.36",
};

/** @type {Workload} */
export const proxyRequests = {
  title: "Proxy: 20,000 ordinary GETs of 1 KB, from 16 clients",
  ...BOTH,
  figures: { cpu: { label: "CPU per request", format: format.micros } },
  measure: (server, scale) =>
    withScope(async (t) => {
      const { url, pid } = await startReverseProxy(t, server, await startApp(t));
      const agent = keepingAlive(t);
      const get = async () => {
        const { statusCode } = await ask(url, { agent, headers: HEADERS });
        if (statusCode !== 200) throw new Error(`a request got ${statusCode}`);
      };
      await repeat(1000, get);
      const [count, before] = [Math.ceil(20_000 * scale), cpuMicros(pid)];
      await repeat(count, get);
      return { cpu: (cpuMicros(pid) - before) / count };
    }),
};

/** @type {Workload} */
export const proxyIdle = {
  title: "Proxy: 5,000 idle streams, which Tabwire carries on 500 links",
  ...BOTH,
  runs: 1,
  figures: { memory: { label: "Memory per stream", format: format.bytes } },
  measure: (server, scale) =>
    withScope(async (t) => {
      const app = await startApp(t);
      const { url, pid } = await startReverseProxy(t, server, app);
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
      // One app's port has room for some 28,000 connections from one address.
      const count = Math.ceil((links * (STREAMS_PER_LINK + 1)) / Math.min(openFileLimit() - 1000, 28_000));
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
  await repeat(links, async () => {
    const link = new LinkClient(t, url, agent);
    await link.connect();
    for (let count = 0; count < STREAMS_PER_LINK; count++) {
      const { answer, text } = await link.open("/stream", { headers: HEADERS });
      if (answer !== "carried") throw new Error(`a stream was not carried, but ${answer}`);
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
