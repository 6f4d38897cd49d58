/**
 * Resolves a URL of Tabwire's own. A page that was opened as `https://user:password@host/` passes both on to its
 * relative URLs, and then `fetch` refuses them and no worker's scope matches them.
 * @param {string | URL} url
 * @param {string} [base]
 */
export function resolveUrl(url, base = document.baseURI) {
  return Object.assign(new URL(url, base), { username: "", password: "" }).href;
}
