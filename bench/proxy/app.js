// The app behind the proxy, in a process of its own, and as cheap as can be. `/stream` stays open, `/send` writes one
// event to every stream, and any other path gets 1 KB.
import net from "node:net";

const chunk = (/** @type {string} */ text) => `${text.length.toString(16)}\r\n${text}\r\n`;
const STREAM_HEAD =
  "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nx-accel-buffering: no\r\ntransfer-encoding: chunked\r\n\r\n";
const ANSWER = `HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 1024\r\n\r\n"${"x".repeat(1022)}"`;

/** @type {Set<net.Socket>} */
const streams = new Set();

const server = net.createServer({ noDelay: true }, (socket) => {
  socket.on("error", () => {});
  socket.on("close", () => streams.delete(socket));
  socket.on("data", (request) => {
    const [, path] = String(request).split(" ", 2);
    if (path === "/stream") {
      streams.add(socket);
      return void socket.write(STREAM_HEAD + chunk(": open\n\n"));
    }
    if (path === "/send") for (const stream of streams) stream.write(chunk(`data: ${"x".repeat(200)}\n\n`));
    socket.write(ANSWER);
  });
});
server.listen({ port: Number(process.argv[2]), host: "127.0.0.1", backlog: 4096 }, () => console.log("listening"));
