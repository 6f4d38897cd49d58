// The site of the page script's tests.
import { startSite as startPlainSite } from "../gateway/site.js";

/** A first visit's streams wait for the worker even on a machine that is very busy. */
export const tag = (attributes = "") => `<script src="/tabwire.js" data-hold="30000" ${attributes}></script>`;
export const TAG = tag();

export const script = (text, headers) => (_, response) =>
  response.writeHead(200, { "content-type": "text/javascript", ...headers }).end(text);

/** The gateway tests' site, whose `/scripted` has that tag. */
export async function startSite(t, options) {
  const site = await startPlainSite(t, options);
  site.routes["/scripted"] = site.page(TAG);
  return site;
}

/** Leaves requests for the worker unanswered until the function that it returns is called. */
export function withholdWorker(site) {
  const serve = site.routes["/sw.js"];
  let release;
  const released = new Promise((resolve) => (release = resolve));
  site.routes["/sw.js"] = (request, response) => released.then(() => serve(request, response));
  return release;
}
