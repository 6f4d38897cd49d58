import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import path from "node:path";
import { launch } from "../support/browser.js";
import { listen } from "../support/scope.js";
import { until } from "../support/wait.js";

const PAGE = `<script src="/tabwire.js"></script><script>
  received = [];
  sources = ["/orders", "/rates"].map((url) => new EventSource(url));
  for (const source of sources) source.onmessage = (event) => received.push(event.data);
</script>`;

/** The main job, done with the package that is installed in `project`: 20 tabs on two URLs of a plain server. */
export async function checkSharing(t, project) {
  const { resolve } = createRequire(path.join(project, "package.json"));
  const streams = new Map();
  const server = createServer(async ({ url, headers }, response) => {
    if (headers.accept === "text/event-stream") {
      response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
      streams.set(response, url);
      response.on("close", () => streams.delete(response));
    } else if (url.endsWith(".js")) {
      response.writeHead(200, { "content-type": "text/javascript" }).end(await readFile(resolve(`tabwire${url}`)));
    } else {
      response.writeHead(200, { "content-type": "text/html" }).end(PAGE);
    }
  });
  const site = await listen(t, server);
  const tabs = await (await launch(t)).openMany(20, site);
  for (const tab of tabs) await tab.until(() => sources.every((source) => source.readyState === EventSource.OPEN));
  await until(() => streams.size === 2, "two connections");

  for (const [response, url] of streams) response.write(`data: ${url}\n\n`);
  for (const tab of tabs) {
    assert.deepEqual(await tab.until(() => received.length >= 2 && received.toSorted()), ["/orders", "/rates"]);
  }
}
