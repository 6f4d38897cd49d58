// A page that the app's own worker answers with has not passed the proxy as a page, and so lacks the page script. The
// proxy cannot add it earlier: such a worker may check what it fetches against a hash.

/** What may stand before the tag: the doctype, comments, `<html>`, `<head>` and the declaration of the encoding. */
const PRELUDE =
  /^(?:[\s\xef\xbb\xbf]|<!--.*?-->|<(?:!doctype|html|head|meta(?= charset))(?=[\s>])(?:"[^"]*"|'[^']*'|[^'">])*>)+/is;
const PRELUDE_BYTES = 4096;

/**
 * Adds the page script to the pages that this worker serves from now on.
 * @param {string} attributes Those of the script's tag.
 */
export function tagPages(attributes) {
  const { respondWith } = FetchEvent.prototype;
  FetchEvent.prototype.respondWith = function (answer) {
    const isPage = this.request.mode === "navigate";
    respondWith.call(this, isPage ? Promise.resolve(answer).then((page) => withTag(page, attributes)) : answer);
  };
}

/**
 * @param {Response} page
 * @param {string} attributes
 */
function withTag(page, attributes) {
  const isShown = page?.body && !page.redirected && !page.headers.has("content-disposition");
  if (!isShown || !page.headers.get("content-type")?.startsWith("text/html")) return page;
  const policy = page.headers.get("content-security-policy") ?? "";
  const nonce = /'nonce-([\w+/=-]+)'/.exec(policy)?.[1];
  const isLimited = /(script|default)-src/.test(policy);
  if (isLimited && !nonce && (!policy.includes("'self'") || policy.includes("'strict-dynamic'"))) return page;

  const tag = new TextEncoder().encode(`<script ${attributes}${nonce ? ` nonce="${nonce}"` : ""}></script>`);
  let isFirst = true;
  /** @type {TransformStream<Uint8Array, Uint8Array>} */
  const injector = new TransformStream({
    transform(chunk, output) {
      const place = isFirst ? findPlace(chunk) : 0;
      isFirst = false;
      for (const part of place ? [chunk.slice(0, place), tag, chunk.slice(place)] : [chunk]) output.enqueue(part);
    },
  });
  return new Response(page.body?.pipeThrough(injector), page);
}

/**
 * @param {Uint8Array} start
 * @returns {number} Where the tag goes, or 0 if the page has one or is no whole document.
 */
function findPlace(start) {
  const text = new TextDecoder("latin1").decode(start.subarray(0, PRELUDE_BYTES));
  const prelude = PRELUDE.exec(text)?.[0] ?? "";
  return /<(!doctype|html)/i.test(prelude) && !text.includes("/_tabwire/tabwire.js") ? prelude.length : 0;
}
