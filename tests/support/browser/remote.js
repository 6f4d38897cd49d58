import { EventEmitter, once } from "node:events";
import WebSocket from "ws";
import { within } from "../wait.js";

/** Commands and events over a WebSocket, which Chromium's DevTools protocol and WebDriver BiDi frame alike. */
export class Remote extends EventEmitter {
  #socket;
  #pending = new Map();
  #nextId = 1;

  static async connect(url) {
    const socket = new WebSocket(url, { maxPayload: 0 });
    await once(socket, "open");
    return new Remote(socket);
  }

  constructor(socket) {
    super();
    this.#socket = socket;
    socket.on("message", (text) => {
      const message = JSON.parse(text);
      if (message.method) this.emit(message.method, message.params, message.sessionId);
      else this.#pending.get(message.id)?.(message);
    });
    socket.on("error", () => socket.terminate());
    socket.on("close", () => this.#pending.forEach((answer) => answer({ error: { message: "the browser closed" } })));
  }

  async send(method, params = {}, sessionId) {
    if (this.#socket.readyState !== WebSocket.OPEN) throw new Error(`${method}: the browser closed`);
    const id = this.#nextId++;
    const answered = new Promise((resolve) => this.#pending.set(id, resolve));
    this.#socket.send(JSON.stringify({ id, method, params, sessionId }));
    const { result, error, message } = await within(answered, method, 120_000).finally(() => this.#pending.delete(id));
    if (error) throw new Error(`${method}: ${error.message ?? `${error}: ${message}`}`);
    return result;
  }
}
