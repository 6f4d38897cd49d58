// The proxy before small apps, which are written for each test.
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import zlib from "node:zlib";
import { defer, listen } from "../support/scope.js";

export { metric, runProxy, serveProxy } from "../proxy/setup.js";

export const HTML = { "content-type": "text/html" };
export const NAVIGATION = { accept: "text/html", "accept-encoding": "gzip", "sec-fetch-dest": "document" };
export const PAGE = "<!doctype html><html><head><meta charset=utf-8><title>Café</title></head><body>text</body></html>";
export const TAG = /<script src="\/_tabwire\/tabwire\.js[^>]*><\/script>/;

/** An app that answers with `handler`. Each request is logged in `app.requests`. */
export async function startApp(t, handler = (request, response) => response.end(request.url)) {
  const requests = [];
  const server = http.createServer(handler).prependListener("request", (request) => requests.push(request));
  return { server, requests, url: await listen(t, server) };
}

/** An app that writes its own bytes. `onHead` is given each request's head as text, and the socket. */
export async function startRawApp(t, onHead) {
  const sockets = new Set();
  const server = net.createServer({ allowHalfOpen: true }, (socket) => {
    sockets.add(socket);
    socket.on("close", () => sockets.delete(socket)).on("error", () => {});
    let unread = "";
    socket.on("data", (bytes) => {
      const heads = (unread + bytes.toString("latin1")).split("\r\n\r\n");
      unread = heads.pop();
      for (const head of heads) onHead(head, socket);
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(t, () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { url: `http://127.0.0.1:${server.address().port}` };
}

/** Writes `text` to a server. `socket.received` is all that has come back, and `socket.ended` says if that is all. */
export function sendRaw(t, { port }, text) {
  const socket = Object.assign(net.connect({ port, host: "127.0.0.1", allowHalfOpen: true }), { received: "" });
  socket.on("data", (bytes) => (socket.received += bytes.toString("latin1")));
  for (const event of ["end", "error"]) socket.on(event, () => (socket.ended = true));
  t.after(() => socket.destroy());
  socket.write(text);
  return socket;
}

/** One Zstandard frame, which stores up to 128 KiB as they are. Node 20 has no encoder. */
export function zstdFrame(text) {
  const block = Buffer.alloc(3);
  block.writeUIntLE((Buffer.byteLength(text) << 3) | 1, 0, 3);
  return Buffer.concat([Buffer.from("28b52ffd0038", "hex"), block, Buffer.from(text)]);
}

/** The text of a response from `ask` that is plain or in gzip. */
export function textOf({ headers, body }) {
  return String(headers["content-encoding"] === "gzip" ? zlib.gunzipSync(body) : body);
}
