import { once } from "node:events";
import WebSocket from "ws";
import { until, within } from "../wait.js";

const NAVIGATED = "the page navigated";

/**
 * One page, over WebKit's inspector protocol. Commands go to the page's current target, which is the process that
 * shows it, and which a navigation may replace.
 */
export class Inspector {
  #socket;
  #log;
  #lastLine = [];
  #target;
  #pending = new Map();
  #nextId = 1;

  /** `log` collects the page's console lines and uncaught errors. */
  static async connect(url, log) {
    const inspector = new Inspector(new WebSocket(url, { maxPayload: 0 }), log);
    await until(() => inspector.#target, "WebKit to name the page's target");
    return inspector;
  }

  constructor(socket, log) {
    this.#socket = socket;
    this.#log = log;
    socket.on("message", (text) => this.#receive(JSON.parse(text)));
    socket.on("error", () => socket.terminate());
    socket.on("close", () => this.#abandon("the page closed"));
  }

  async send(method, params = {}) {
    if (this.#socket.readyState !== WebSocket.OPEN) throw new Error(`${method}: the page closed`);
    const id = this.#nextId++;
    const answered = new Promise((resolve) => this.#pending.set(id, { method, resolve }));
    const envelope = { targetId: this.#target, message: JSON.stringify({ id, method, params }) };
    this.#socket.send(JSON.stringify({ id, method: "Target.sendMessageToTarget", params: envelope }));
    const { result, error } = await within(answered, method, 120_000).finally(() => this.#pending.delete(id));
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }

  /** Gives the value of an expression, after awaiting it. */
  async evaluate(code) {
    // WebKit would log a rejection as the page's own. And zone.js replaces `Promise`, but not an async function's.
    const attempt = `try { return { value: await (${code}) }; } catch (error) { return { error: String(error) }; }`;
    const expression = `(async () => { ${attempt} })()`;
    const { result: promise, wasThrown } = await this.send("Runtime.evaluate", { expression });
    if (wasThrown) throw new Error(promise.description);
    const awaited = { promiseObjectId: promise.objectId, returnByValue: true };
    const { value, error } = (await this.send("Runtime.awaitPromise", awaited)).result.value;
    if (error) throw new Error(error);
    return value;
  }

  /** Runs code that may take the page away before it could answer. */
  async start(code) {
    await this.send("Runtime.evaluate", { expression: `setTimeout(() => ${code})` }).catch((error) => {
      if (!error.message.endsWith(NAVIGATED)) throw error;
    });
  }

  async closeWindow() {
    if (this.#socket.readyState !== WebSocket.OPEN) return;
    const closed = once(this.#socket, "close");
    // The page may be gone before it answers.
    this.start("window.close()").catch(() => {});
    await within(closed, "the window to close");
  }

  #receive({ id, error, method, params }) {
    // A command that could not be delivered is answered by its envelope.
    if (error) this.#pending.get(id)?.resolve({ error });
    if (method === "Target.targetCreated") {
      const { type, isProvisional, targetId } = params.targetInfo;
      if (type === "page" && !isProvisional) this.#attach(targetId);
    }
    if (method === "Target.didCommitProvisionalTarget") this.#attach(params.newTargetId);
    if (method === "Target.dispatchMessageFromTarget") this.#receiveFromPage(JSON.parse(params.message));
  }

  #receiveFromPage({ id, method, params, ...answer }) {
    this.#pending.get(id)?.resolve(answer);
    if (method === "Console.messagesCleared") this.#abandon(NAVIGATED, "Runtime.awaitPromise");
    if (method === "Console.messageRepeatCountUpdated") this.#log.push(...this.#lastLine);
    if (method === "Console.messageAdded") {
      this.#lastLine = describe(params.message);
      this.#log.push(...this.#lastLine);
    }
  }

  #attach(target) {
    this.#abandon(NAVIGATED);
    this.#target = target;
    // It fails only if the page has moved on again, to a target that gets its own.
    this.send("Console.enable").catch(() => {});
  }

  /** Fails the commands that will never be answered: all of them, or those of one method. */
  #abandon(message, onlyMethod) {
    for (const { method, resolve } of this.#pending.values()) {
      if (method === "Page.reload") resolve({});
      else if (!onlyMethod || method === onlyMethod) resolve({ error: { message } });
    }
  }
}

/** The other drivers report console calls and uncaught errors, and not the browser's own remarks. */
function describe({ source, level, text, parameters }) {
  if (source === "javascript" && level === "error") return [`Uncaught ${text}`];
  if (source !== "console-api") return [];
  return [parameters?.map((value) => value.value ?? value.description).join(" ") ?? text];
}
