import { createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcWebTransport } from "@connectrpc/connect-web";
import { io } from "socket.io-client";
import { SSE } from "sse.js";
import { Feed } from "./feed-service.js";

const heard = (window.heard = []);

async function watch(createTransport, value) {
  const feed = createClient(Feed, createTransport({ baseUrl: location.origin }));
  for await (const message of feed.watch({ value })) heard.push(message.value);
}

const CLIENTS = {
  "Socket.IO": (name) =>
    io({ transports: ["polling"], forceNew: true, query: { name } }).on("message", (text) => heard.push(text)),
  Connect: (name) => watch(createConnectTransport, name),
  "gRPC-web": (name) => watch(createGrpcWebTransport, name),
  "sse.js": (name) => {
    const source = new SSE(`/sse?${name}`, { headers: { accept: "text/event-stream" }, payload: "question" });
    source.addEventListener("message", ({ data }) => heard.push(data));
  },
};

window.subscribe = (kind, name) => void CLIENTS[kind](name);
