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
  const body = await request.clone().blob();
  onText(await body.slice(0, MAX_BODY_BYTES).text());
}
