// The app behind the proxy, in a process of its own, and as cheap as can be. `/stream` stays open, and `/send` writes one
// event to every stream. `/page` is 50 KB of HTML, gzipped if that is accepted, `/large` is 500 KB, and the rest 1 KB.
import { createHash } from "node:crypto";
import net from "node:net";
import { gzipSync } from "node:zlib";

const PAGE_BYTES = 50_000;
const STREAM_HEAD =
  "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nx-accel-buffering: no\r\ntransfer-encoding: chunked\r\n\r\n";

const chunk = (/** @type {string} */ text) => `${text.length.toString(16)}\r\n${text}\r\n`;

/** @type {(headers: string, body: Buffer) => Buffer} */
const answer = (headers, body) =>
  Buffer.concat([Buffer.from(`HTTP/1.1 200 OK\r\n${headers}\r\ncontent-length: ${body.length}\r\n\r\n`), body]);

/** A table of payments, which compresses about as well as most pages do. */
function page() {
  let html = '<!doctype html><html><head><meta charset="utf-8"><title>Payments</title></head><body><table>\n';
  for (let row = 0; html.length < PAGE_BYTES; row++) {
    const hash = createHash("sha256").update(String(row)).digest();
    const id = hash.toString("hex", 0, 8);
    html += `<tr class="payment"><td><a href="/payments/${id}">${id}</a></td><td>Day ${hash[8]}</td>`;
    html += `<td class="amount">${hash.readUInt16BE(9) / 100}</td><td>${hash[11] % 4 ? "Settled" : "Pending"}</td></tr>\n`;
  }
  return Buffer.from(html);
}

const SMALL = answer("content-type: application/json", Buffer.alloc(1024, "1"));
const LARGE = answer("content-type: application/json", Buffer.alloc(500_000, "1"));
const PLAIN_PAGE = answer("content-type: text/html", page());
const GZIPPED_PAGE = answer("content-type: text/html\r\ncontent-encoding: gzip", gzipSync(page()));

/** @type {Set<net.Socket>} */
const streams = new Set();

const server = net.createServer({ noDelay: true }, (socket) => {
  socket.on("error", () => {});
  socket.on("close", () => streams.delete(socket));
  socket.on("data", (bytes) => {
    const request = String(bytes);
    const [, path] = request.split(" ", 2);
    if (path === "/stream") {
      streams.add(socket);
      return void socket.write(STREAM_HEAD + chunk(": open\n\n"));
    }
    if (path === "/page") return void socket.write(request.includes("gzip") ? GZIPPED_PAGE : PLAIN_PAGE);
    if (path === "/send") for (const stream of streams) stream.write(chunk(`data: ${"x".repeat(200)}\n\n`));
    socket.write(path === "/large" ? LARGE : SMALL);
  });
});
server.listen({ port: Number(process.argv[2]), host: "127.0.0.1", backlog: 4096 }, () => console.log("listening"));
