/** A kind in one byte, a stream's number in four and a length in four, big-endian. */
const HEAD_BYTES = 9;

/**
 * Gives a function that finds the frames of one connection, however its bytes are split.
 * @param {(kind: string, stream: number, payload: Uint8Array<ArrayBuffer>) => void} onFrame
 * @returns {(chunk: Uint8Array) => void}
 */
export function frameReader(onFrame) {
  const head = new Uint8Array(HEAD_BYTES);
  const fields = new DataView(head.buffer);
  /** The head or the payload that is being filled. */
  let part = head;
  let filled = 0;

  return (chunk) => {
    while (chunk.length > 0 || filled === part.length) {
      const piece = chunk.subarray(0, part.length - filled);
      part.set(piece, filled);
      filled += piece.length;
      chunk = chunk.subarray(piece.length);
      if (filled < part.length) return;
      const whole = part;
      part = whole === head ? new Uint8Array(fields.getUint32(5)) : head;
      filled = 0;
      if (whole !== head) onFrame(String.fromCharCode(head[0]), fields.getUint32(1), whole);
    }
  };
}
