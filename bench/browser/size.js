// What a visitor downloads.
import { gzipSync } from "node:zlib";
import { startBridge, startTabwireProxy } from "../../tests/support/bridge.js";
import { ask } from "../../tests/support/http.js";
import { withScope } from "../../tests/support/scope.js";
import { format } from "../figures.js";
import { NAVIGATION } from "../proxy/headers.js";
import { startApp } from "../proxy/servers.js";
import { asset } from "./site.js";

/** @type {import("../figures.js").Workload} */
export const size = {
  title: "Download size, gzipped",
  servers: ["tabwire"],
  runs: 1,
  figures: {
    proxied: { label: "The script that a proxied page waits for", format: format.bytes },
    worker: { label: "`sw.js`", format: format.bytes },
    page: { label: "`tabwire.js`", format: format.bytes },
  },
  measure: () =>
    withScope(async (t) => {
      const bridge = await startBridge(t);
      const [worker, page] = await Promise.all(["sw.js", "tabwire.js"].map((name) => asset(bridge, name)));
      return { proxied: await taggedScript(t), worker: gzipSync(worker).length, page: gzipSync(page).length };
    }),
};

/** @param {import("../servers.js").Scope} t */
async function taggedScript(t) {
  const { url } = await startTabwireProxy(t, await startApp(t));
  const page = await ask(`${url}/page`, { headers: { ...NAVIGATION, "accept-encoding": "identity" } });
  const source = /<script src="(.+?)"/.exec(String(page.body))?.[1];
  if (!source) throw new Error("the page got no tag");
  return (await ask(url + source, { headers: { "accept-encoding": "gzip" } })).body.length;
}
