import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";

const mcp = new Client({ name: "tab", version: "1" });

export async function start() {
  mcp.onerror = (error) => seen.push(`error ${error.message}`);
  await mcp.connect(new SSEClientTransport(new URL("/mcp", location.href)));
  seen.push("connected");
}

export async function whoAmI() {
  const { content } = await mcp.callTool({ name: "whoami" }, undefined, { timeout: 30_000 });
  seen.push(content[0].text);
}

export const stop = () => mcp.close();
