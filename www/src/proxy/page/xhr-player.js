// Plays a carried answer on the app's `XMLHttpRequest`, whose own request has been answered with a ticket.
import { clearTimeout, setTimeout } from "../protocol.js";
import { untilStop } from "./stop.js";
import { fire, nextTask } from "./tasks.js";

const UNSENT = 0;
export const OPENED = 1;
export const HEADERS_RECEIVED = 2;
const LOADING = 3;
const DONE = 4;

/** The members that the app's object takes from its player. */
export const PLAYED_ATTRIBUTES = /** @type {const} */ ([
  "readyState",
  "status",
  "statusText",
  "responseURL",
  "responseType",
  "response",
  "responseText",
  "responseXML",
  "timeout",
]);
export const PLAYED_METHODS = /** @type {const} */ (["abort", "getResponseHeader", "getAllResponseHeaders"]);

const BYTE_ORDER_MARKS = [
  ["\xef\xbb\xbf", "utf-8"],
  ["\xfe\xff", "utf-16be"],
  ["\xff\xfe", "utf-16le"],
];
const DECLARATION_BYTES = 200;

const invalidState = () => new DOMException("The object is in an invalid state.", "InvalidStateError");

export class Player {
  readyState = OPENED;
  /** @type {string | undefined} */
  mimeType;
  #xhr;
  #sentAt;
  #type;
  #timeout = 0;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  #stopped = new AbortController();
  /** @type {Response | undefined} */
  #answer;
  /** @type {Uint8Array<ArrayBuffer>[]} */
  #chunks = [];
  #text = "";
  #loaded = 0;
  /** @type {unknown} */
  #parsed;

  /**
   * @param {XMLHttpRequest} xhr
   * @param {number} sentAt
   */
  constructor(xhr, sentAt) {
    this.#xhr = xhr;
    this.#sentAt = sentAt;
    this.#type = xhr.responseType;
    this.timeout = xhr.timeout;
    untilStop().addEventListener("abort", () => this.#fail("abort"), { signal: this.#stopped.signal });
  }

  get status() {
    return this.#answer?.status ?? 0;
  }

  get statusText() {
    return this.#answer?.statusText ?? "";
  }

  get responseURL() {
    return this.#answer?.url ?? "";
  }

  get responseType() {
    return this.#type;
  }

  set responseType(type) {
    if (this.readyState >= LOADING) throw invalidState();
    this.#type = type;
  }

  get responseText() {
    if (!this.#isText) throw invalidState();
    return this.#text;
  }

  get response() {
    return this.#isText ? this.#text : this.#whole();
  }

  get responseXML() {
    if (this.#type && this.#type !== "document") throw invalidState();
    return this.#whole();
  }

  get timeout() {
    return this.#timeout;
  }

  set timeout(milliseconds) {
    this.#timeout = milliseconds >>> 0;
    clearTimeout(this.#timer);
    const left = this.#sentAt + this.#timeout - performance.now();
    if (this.#timeout) this.#timer = setTimeout(() => this.#fail("timeout"), left);
  }

  /** @param {string} name */
  getResponseHeader(name) {
    return this.#answer?.headers.get(name) ?? null;
  }

  getAllResponseHeaders() {
    return [...(this.#answer?.headers ?? [])].map(([name, value]) => `${name}: ${value}\r\n`).join("");
  }

  abort() {
    this.#fail("abort");
    this.#forget();
    this.readyState = UNSENT;
  }

  /** Ends the answer with no event, as `open()` does. */
  stop() {
    this.#stopped.abort();
    clearTimeout(this.#timer);
  }

  /** @param {(signal: AbortSignal) => Promise<Response>} redeem */
  async play(redeem) {
    const { signal } = this.#stopped;
    /** A listener may have aborted the request, or opened another. */
    const step = (/** @type {Event} */ event) => {
      signal.throwIfAborted();
      fire(this.#xhr, event);
      signal.throwIfAborted();
    };
    try {
      const answer = await redeem(signal);
      signal.throwIfAborted();
      this.#answer = answer;
      step(this.#enter(HEADERS_RECEIVED));
      await nextTask();
      /** @type {TextDecoder | undefined} */
      let decoder;
      const reader = answer.body?.getReader();
      for (let chunk; (chunk = (await reader?.read())?.value); await nextTask()) {
        signal.throwIfAborted();
        this.#loaded += chunk.length;
        if (this.#type === "arraybuffer" || this.#type === "blob") this.#chunks.push(chunk);
        else this.#text += (decoder ??= this.#decoder(chunk)).decode(chunk, { stream: true });
        step(this.#enter(LOADING));
        step(this.#progress("progress"));
      }
      signal.throwIfAborted();
      this.#text += decoder?.decode() ?? "";
      if (this.#type === "arraybuffer") this.#parsed = await new Blob(this.#chunks).arrayBuffer();
      signal.throwIfAborted();
    } catch {
      return this.#fail("error");
    }
    this.#finish("load");
  }

  get #isText() {
    return !this.#type || this.#type === "text";
  }

  get #isXml() {
    return /^[^;]*[/+]xml\s*(;|$)/i.test(this.#contentType);
  }

  get #contentType() {
    return this.mimeType ?? this.getResponseHeader("content-type") ?? "";
  }

  /** @param {Uint8Array} start A byte order mark outranks the headers, and they outrank an XML declaration. */
  #decoder(start) {
    const charsetIn = (/** @type {string | null} */ type) => /charset="?([^";\s]+)/i.exec(type ?? "")?.[1];
    const opening = String.fromCharCode(...start.subarray(0, DECLARATION_BYTES));
    const [, marked] = BYTE_ORDER_MARKS.find(([mark]) => opening.startsWith(mark)) ?? [];
    const labelled = charsetIn(this.#contentType) ?? charsetIn(this.getResponseHeader("content-type"));
    const declared = !this.#type && this.#isXml ? /^<\?xml[^>]*encoding=["']([^"']+)/.exec(opening)?.[1] : undefined;
    const charset = marked ?? labelled ?? declared;
    try {
      return new TextDecoder(this.#type === "json" ? undefined : charset);
    } catch {
      return new TextDecoder();
    }
  }

  /** The response of a type that is given only at the end. */
  #whole() {
    if (this.readyState !== DONE || !this.#answer) return null;
    const [essence] = this.#contentType.toLowerCase().split(";");
    try {
      if (this.#type === "blob") this.#parsed ??= new Blob(this.#chunks, { type: essence });
      else if (this.#type === "json") this.#parsed ??= JSON.parse(this.#text);
      else if (this.#isXml) this.#parsed ??= new DOMParser().parseFromString(this.#text, "text/xml");
    } catch {
      // What cannot be parsed is null.
    }
    return this.#parsed ?? null;
  }

  /** @param {number} state */
  #enter(state) {
    this.readyState = state;
    return new Event("readystatechange");
  }

  /** @param {string} type */
  #progress(type) {
    const total = this.getResponseHeader("content-encoding") ? 0 : Number(this.getResponseHeader("content-length"));
    return new ProgressEvent(type, { loaded: this.#loaded, total, lengthComputable: total > 0 });
  }

  #forget() {
    this.#answer = undefined;
    this.#chunks = [];
    this.#text = "";
    this.#loaded = 0;
  }

  /** @param {"error" | "abort" | "timeout"} type */
  #fail(type) {
    if (this.#stopped.signal.aborted) return;
    this.#forget();
    this.#finish(type);
  }

  /** @param {string} type */
  #finish(type) {
    this.stop();
    for (const event of [this.#enter(DONE), this.#progress(type), this.#progress("loadend")]) fire(this.#xhr, event);
  }
}
