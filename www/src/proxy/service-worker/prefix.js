// What the proxy puts in front of the app's own service worker. It answers no request.
//
// A page that this worker serves from its cache has not passed the proxy as a page, and so lacks the tag. The proxy
// cannot add it earlier: the worker may check what it fetches against a hash.
import { handlePush } from "../../worker/push.js";
import { injector, tagFor } from "./tag.js";

// A page may load the same file.
if ("registration" in self) {
  const { respondWith } = FetchEvent.prototype;
  FetchEvent.prototype.respondWith = function (answer) {
    respondWith.call(this, this.request.mode === "navigate" ? Promise.resolve(answer).then(withTag) : answer);
  };
  // For a device that subscribed through this worker.
  handlePush();
}

/** @param {Response} page */
function withTag(page) {
  if (!page?.body || page.redirected || !/^text\/html/i.test(page.headers.get("content-type") ?? "")) return page;
  const isDownload = /^attachment/i.test(page.headers.get("content-disposition") ?? "");
  const tag = !isDownload && !/no-transform/i.test(page.headers.get("cache-control") ?? "") && tagFor(page.headers);
  return tag ? new Response(page.body.pipeThrough(injector(tag)), page) : page;
}
