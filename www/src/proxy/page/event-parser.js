// "Interpreting an event stream" in the HTML standard.

/** @typedef {{ id: string, type: string, data: string | undefined }} Block Without data, it only sets the id. */

/**
 * Gives a function that takes a stream's bytes, and gives the blocks that they complete.
 * @param {string} id The last event id so far.
 * @param {(milliseconds: number) => void} onRetry
 * @returns {(chunk: Uint8Array) => Generator<Block>}
 */
export function eventParser(id, onRetry) {
  const decoder = new TextDecoder();
  let unfinished = "";
  let endedInReturn = false;
  let type = "";
  /** @type {string[]} */
  let data = [];

  return function* (chunk) {
    const text = decoder.decode(chunk, { stream: true });
    const lines = text.slice(endedInReturn && text[0] === "\n" ? 1 : 0).split(/\r\n?|\n/);
    if (text) endedInReturn = text.endsWith("\r");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      const [, name, value] = /^([^:]*):? ?(.*)/s.exec(line) ?? [];
      if (name === "data") data.push(value);
      else if (name === "event") type = value;
      else if (name === "id" && !value.includes("\0")) id = value;
      else if (name === "retry" && /^\d+$/.test(value)) onRetry(Number(value));
      if (line) continue;
      yield { id, type: type || "message", data: data.length > 0 ? data.join("\n") : undefined };
      type = "";
      data = [];
    }
  };
}
