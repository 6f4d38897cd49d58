// Reads the bridge's streams from a `fetch`. An EventSource can neither send a token nor hear events of every name.
import { createParser } from "eventsource-parser";

export const GREETING = "pusher:connection_established";

/**
 * Settles when the stream ends.
 * @param {Response} response
 * @param {import("eventsource-parser").ParserCallbacks} callbacks
 */
export async function readEvents({ body }, callbacks) {
  const parser = createParser(callbacks);
  await body?.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream({ write: (text) => parser.feed(text) }));
}
