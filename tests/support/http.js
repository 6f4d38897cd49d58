import http from "node:http";

/** One request by `node:http`, which sends any header and decodes nothing. Gives the response with its `body`. */
export function ask(url, { body, ...options } = {}) {
  return new Promise((resolve, reject) => {
    const request = http.request(url, { agent: false, ...options }, (response) => {
      response.toArray().then((chunks) => resolve(Object.assign(response, { body: Buffer.concat(chunks) })), reject);
    });
    request.on("error", reject).end(body);
  });
}
