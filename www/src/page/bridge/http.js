// A bridge's stream and POST routes. The stream is read with `fetch`: an `EventSource` would hide why it was refused,
// and reconnect by itself under a new socket id.
import { asBridgeError, bridgeError, refusalIn } from "./errors.js";

/** @typedef {{ data?: string }} Block An event, or with no data a comment or a `retry:` line. */

/** The bridge leaves out the events that excluded any of this many earlier socket ids. */
const MAX_FORMER_IDS = 16;

/**
 * Opens a stream with no channels yet, and gives its blocks until it ends or breaks. Throws if it cannot be opened.
 * @param {string} appUrl
 * @param {{ format: "cursors" | "pusher", formerIds: string[] }} stream
 * @param {RequestInit & { signal: AbortSignal }} init
 * @returns {AsyncGenerator<Block>}
 */
export async function* readStream(appUrl, { format, formerIds }, init) {
  const query = new URLSearchParams({ format });
  for (const id of formerIds) query.append("former", id);
  const response = await request(appUrl, `sse?${query}`, { ...init, headers: { accept: "text/event-stream" } });
  if (!response.body || !response.headers.get("content-type")?.startsWith("text/event-stream")) {
    throw bridgeError(`${appUrl}/sse is not an event stream`, { status: response.status });
  }

  const reader = response.body.getReader();
  // A page in the back/forward cache must not stay on presence channels. It resumes when it is shown again.
  /** @param {PageTransitionEvent} event */
  const leave = (event) => event.persisted && reader.cancel().catch(() => {});
  window.addEventListener("pagehide", leave);
  try {
    for await (const block of blocksOf(reader)) {
      if (init.signal.aborted) return;
      yield block;
    }
  } finally {
    window.removeEventListener("pagehide", leave);
    reader.cancel().catch(() => {});
  }
}

/** @param {ReadableStreamDefaultReader<Uint8Array>} reader */
async function* blocksOf(reader) {
  const decoder = new TextDecoder();
  let unfinished = "";
  for (;;) {
    const chunk = await reader.read().catch(() => undefined);
    if (!chunk?.value) return;
    // A bridge ends its lines with LF alone.
    const blocks = (unfinished + decoder.decode(chunk.value, { stream: true })).split("\n\n");
    unfinished = blocks.pop() ?? "";
    yield* blocks.map(parse);
  }
}

/**
 * Sends JSON as plain text, which needs no preflight.
 * @param {string} appUrl
 * @param {string} route
 * @param {object} body
 * @param {RequestInit} [init]
 */
export async function post(appUrl, route, body, init) {
  const response = await request(appUrl, route, { ...init, method: "POST", body: JSON.stringify(body) });
  // A body that is not read keeps its connection.
  await response.arrayBuffer().catch(() => {});
}

/**
 * @param {string[]} formerIds
 * @param {string} socketId
 */
export function withFormerId(formerIds, socketId) {
  return [...formerIds, socketId].slice(-MAX_FORMER_IDS);
}

/**
 * @param {string} appUrl
 * @param {string} route
 * @param {RequestInit} init
 */
async function request(appUrl, route, init) {
  const response = await fetch(`${appUrl}/${route}`, init).catch((error) => {
    throw asBridgeError(error);
  });
  if (!response.ok) throw await refusalIn(response, route.split("?")[0]);
  return response;
}

/**
 * In these formats an event is one `data:` line of JSON.
 * @param {string} text
 * @returns {Block}
 */
function parse(text) {
  return { data: /^data: (.*)$/s.exec(text)?.[1] };
}
