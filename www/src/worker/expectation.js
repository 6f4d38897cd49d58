// Behind the proxy, the page script adds a header to each request that it expects a stream for. It is meant for this
// worker alone.

const HEADER = "tabwire-expect";

/** @param {Request} request */
export function expectsStream(request) {
  return request.headers.has(HEADER);
}

/**
 * Sends a request as the app made it.
 * @param {Request} request
 */
export function forward(request) {
  if (!expectsStream(request)) return fetch(request);
  const headers = new Headers(request.headers);
  headers.delete(HEADER);
  return fetch(request, { headers, referrer: request.referrer, referrerPolicy: request.referrerPolicy });
}
