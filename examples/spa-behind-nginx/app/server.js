// Stands for an app that you cannot change: a page, a stream of prices and an ordinary API. It knows nothing of Tabwire.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";

const page = readFileSync(new URL("index.html", import.meta.url));
/** @type {Set<import("node:http").ServerResponse>} */
const streams = new Set();
let tick = 0;

setInterval(() => {
  tick += 1;
  const price = (100 + 5 * Math.sin(tick / 10)).toFixed(2);
  for (const stream of streams) stream.write(`id: ${tick}\ndata: ${price}\n\n`);
}, 500);

createServer((request, response) => {
  if (request.url === "/prices") {
    response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
    streams.add(response);
    response.on("close", () => streams.delete(response));
  } else if (request.url === "/api/streams") {
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(streams.size));
  } else {
    response.writeHead(200, { "content-type": "text/html; charset=utf-8" }).end(page);
  }
}).listen(3000, "127.0.0.1", () => console.log("The app is at http://127.0.0.1:3000"));
