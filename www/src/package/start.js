import { install } from "../page/install.js";
import { resolveUrl } from "../page/url.js";

/**
 * Does what the page script's tag does.
 * @param {import("../../types/index.js").RegisterOptions} options
 */
export function start({ worker, scope, hold }) {
  if (worker === false) return install({});
  const url = resolveUrl(worker ?? "/sw.js");
  return install({ worker: { url, scope, isNamed: worker !== undefined }, hold });
}
