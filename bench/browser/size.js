// What a visitor downloads.
import { gzipSync } from "node:zlib";
import { startBridge } from "../../tests/support/bridge.js";
import { withScope } from "../../tests/support/scope.js";
import { format } from "../figures.js";
import { asset } from "./site.js";

/** @type {import("../figures.js").Workload} */
export const size = {
  title: "Download size, gzipped",
  servers: ["tabwire"],
  runs: 1,
  figures: {
    worker: { label: "`sw.js`", format: format.bytes },
    page: { label: "`tabwire.js`", format: format.bytes },
  },
  measure: () =>
    withScope(async (t) => {
      const bridge = await startBridge(t);
      const [worker, page] = await Promise.all(["sw.js", "tabwire.js"].map((name) => asset(bridge, name)));
      return { worker: gzipSync(worker).length, page: gzipSync(page).length };
    }),
};
