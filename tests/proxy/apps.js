// Other people's apps, unmodified, on loopback.
import { createHash, randomUUID } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import http from "node:http";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import express from "express";
import { Server as SocketServer } from "socket.io";
import { build } from "vite";
import { VitePWA } from "vite-plugin-pwa";
import { PYTHON } from "../../scripts/programs.js";
import { Child } from "../support/process.js";
import { freePort, listen, tempDir } from "../support/scope.js";
import { bundle } from "../compat/site.js";
import { Feed } from "./clients/feed-service.js";
import { PAGE, STREAM } from "./setup.js";

export const fromPackage = (file) => readFile(new URL(`../../node_modules/${file}`, import.meta.url));
const client = (name) => bundle(new URL(`clients/${name}.js`, import.meta.url));

/** A route that serves this script. */
export const script = (text) => (_, response) => response.setHeader("content-type", "text/javascript").end(text);

/** What Angular's build would write for a site of one page. */
export async function angularRoutes() {
  const manifest = {
    configVersion: 1,
    timestamp: 1,
    index: "/",
    assetGroups: [{ name: "app", installMode: "prefetch", updateMode: "prefetch", urls: ["/"], patterns: [] }],
    dataGroups: [],
    hashTable: { "/": createHash("sha1").update(PAGE).digest("hex") },
    navigationUrls: [{ positive: true, regex: "^\\/.*$" }],
    navigationRequestStrategy: "performance",
  };
  return {
    "/ngsw.json": (_, response) => response.end(JSON.stringify(manifest)),
    "/ngsw-worker.js": script(await fromPackage("@angular/service-worker/ngsw-worker.js")),
  };
}

export async function mswRoutes() {
  return {
    "/mocks.js": script(await client("msw")),
    "/mockServiceWorker.js": script(await fromPackage("msw/lib/mockServiceWorker.js")),
  };
}

/**
 * One server for Socket.IO, Connect, gRPC-web and sse.js, and a page with their clients. `subscribers` has a function
 * for each open stream, by the name that its page gave, which sends it a text.
 */
export async function startFrameworks(t) {
  const subscribers = {};
  const code = await client("frameworks");
  async function* watch({ value }) {
    for (;;) yield { value: await new Promise((resolve) => (subscribers[value] = resolve)) };
  }
  const app = express().use(
    connectNodeAdapter({ routes: (router) => router.service(Feed, { watch }), fallback: serve }),
  );
  function serve({ url }, response) {
    const name = url.split("/sse?")[1];
    if (url === "/client.js") return script(code)(undefined, response);
    if (!name) return response.setHeader("content-type", "text/html").end(`<script src="/client.js"></script>`);
    response.writeHead(200, STREAM).flushHeaders();
    subscribers[name] = (text) => response.write(`data: ${text}\n\n`);
  }
  const server = http.createServer(app);
  const sockets = new SocketServer(server, { serveClient: false }).on("connection", (socket) => {
    subscribers[socket.handshake.query.name] = (text) => socket.send(text);
  });
  t.after(() => sockets.disconnectSockets(true));
  return { url: await listen(t, server), subscribers };
}

export async function startGradio(t) {
  const [port, cwd] = [await freePort(), await tempDir(t)];
  const env = { GRADIO_ANALYTICS_ENABLED: "False", HF_HUB_DISABLE_TELEMETRY: "1", HF_HUB_OFFLINE: "1" };
  const script = fileURLToPath(new URL("gradio_app.py", import.meta.url));
  await new Child(t, PYTHON, ["-u", script, String(port)], { cwd, env }).printed(/Running on local URL/);
  return `http://127.0.0.1:${port}`;
}

/** An MCP server with both HTTP transports, and a page with the SDK's client. Its one tool names the session. */
export async function startMcp(t) {
  const sessions = new Map();
  async function serve(transport) {
    const server = new McpServer({ name: "test", version: "1" });
    server.registerTool("whoami", {}, ({ sessionId }) => ({ content: [{ type: "text", text: sessionId }] }));
    await server.connect(transport);
    return transport;
  }
  const code = await client("mcp");
  const app = express();
  app.get("/", (_, response) => response.send(`<!doctype html><script src="/client.js"></script>`));
  app.get("/client.js", (_, response) => response.type("js").send(code));
  app.get("/sse", (_, response) => {
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(transport.sessionId, transport);
    return serve(transport);
  });
  app.post("/messages", (request, response) =>
    sessions.get(request.query.sessionId).handlePostMessage(request, response),
  );
  app.all("/mcp", async (request, response) => {
    const options = { sessionIdGenerator: randomUUID, onsessioninitialized: (id) => sessions.set(id, transport) };
    const transport =
      sessions.get(request.headers["mcp-session-id"]) ?? (await serve(new StreamableHTTPServerTransport(options)));
    await transport.handleRequest(request, response);
  });
  return { url: await listen(t, http.createServer(app)), sessions };
}

/** Builds an app with vite-plugin-pwa's stock `autoUpdate` worker. Each load of its page opens a stream of its own. */
export async function buildPwa(t) {
  const root = await tempDir(t);
  const page = `<!doctype html><html><head></head><body><script type="module" src="/main.js"></script></body></html>`;
  await writeFile(path.join(root, "index.html"), page);
  await writeFile(
    path.join(root, "main.js"),
    `sessionStorage.loads = Number(sessionStorage.loads ?? 0) + 1;
    window.id = crypto.randomUUID();
    new EventSource("/events/" + id).onmessage = (event) => (window.heard = event.data);`,
  );
  await build({ root, configFile: false, logLevel: "error", plugins: [VitePWA({ registerType: "autoUpdate" })] });
  return path.join(root, "dist");
}

export async function startPwa(t, folder) {
  const app = express().use(express.static(folder));
  app.get("/events/:id", ({ params }, response) => response.writeHead(200, STREAM).write(`data: ${params.id}\n\n`));
  const server = http.createServer(app);
  return { url: await listen(t, server), server };
}
