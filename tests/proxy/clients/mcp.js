// Runs in the page.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const transports = {
  sse: () => new SSEClientTransport(new URL("/sse", location.href)),
  streamable: () => new StreamableHTTPClientTransport(new URL("/mcp", location.href)),
};

window.clients = [];
window.connect = async (kind) => {
  const client = new Client({ name: "tab", version: "1" });
  await client.connect(transports[kind]());
  window.clients.push(client);
};
window.whoami = () =>
  Promise.all(window.clients.map(async (client) => (await client.callTool({ name: "whoami" })).content[0].text));
