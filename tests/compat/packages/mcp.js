import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";

export const client = new URL("mcp.client.js", import.meta.url);

export const scenarios = [
  {
    title: "the MCP SDK's SSE transport: each tab keeps its own session",
    async play({ site, tabs, settle, tempt }) {
      const transports = new Map();
      site.app.get("/mcp", async (_, response) => {
        const transport = new SSEServerTransport("/messages", response);
        transports.set(transport.sessionId, transport);
        const text = `session ${transports.size}`;
        const server = new McpServer({ name: "test", version: "1" });
        server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text }] }));
        await server.connect(transport);
      });
      site.app.post("/messages", (request, response) =>
        transports.get(request.query.sessionId).handlePostMessage(request, response),
      );

      for (const tab of tabs) await tab.evaluate(() => client.start());
      await tempt();
      await Promise.all(tabs.map((tab) => tab.evaluate(() => client.whoAmI())));
      await settle(3);
      for (const tab of tabs) await tab.evaluate(() => client.stop());
      await settle(0);
    },
    expected: [1, 2, 3].map((session) => ["connected", `session ${session}`]),
  },
];
