// Reads a page's ordinary requests, in which the engine looks for an id that a stream was greeted with. Nothing of them
// is kept or sent anywhere.

const MAX_BODY_BYTES = 16 << 10;
const BROWSERS_HEADER = /^(accept|content-|sec-|user-agent)/;
const TEXT_TYPE = /json|text\/plain|urlencoded/;

/**
 * @param {Request} request
 * @param {(text: string) => void} onText
 */
export async function overhear(request, onText) {
  const { pathname, search } = new URL(request.url);
  const headers = [...request.headers].filter(([name]) => !BROWSERS_HEADER.test(name));
  onText([pathname + search, ...headers.map(([, value]) => value)].join(" "));
  if (request.bodyUsed || !TEXT_TYPE.test(request.headers.get("content-type") ?? "")) return;
  onText(await (await startOf(request.clone())).slice(0, MAX_BODY_BYTES).text());
}

/**
 * Reads no more of an upload than it must, where the browser can give it in parts.
 * @param {Request} copy
 */
async function startOf(copy) {
  const reader = copy.body?.getReader();
  if (!reader) return copy.blob();
  let start = new Blob();
  while (start.size < MAX_BODY_BYTES) {
    const { value } = await reader.read();
    if (!value) break;
    start = new Blob([start, value.subarray(0, MAX_BODY_BYTES)]);
  }
  // This settles only once the original has been sent.
  reader.cancel().catch(() => {});
  return start;
}
