// Reads the bridge's own streams, whose lines end in LF alone. An EventSource can neither send a token nor show the
// raw text.

export const GREETING = "pusher:connection_established";

/**
 * Gives each block of a response as it was sent, less the blank line that ends it.
 * @param {Response} response
 */
export async function* blocks(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const parts = (rest + chunk.value).split("\n\n");
    rest = parts.pop() ?? "";
    yield* parts;
  }
}

/**
 * The value of a block's field, if it has one.
 * @param {string} block
 * @param {"event" | "data"} name
 */
export function fieldOf(block, name) {
  const lines = block.split("\n").filter((line) => line.startsWith(`${name}:`));
  return lines.length > 0 ? lines.map((line) => line.slice(name.length + 1).replace(/^ /, "")).join("\n") : undefined;
}
