// The page script, `tabwire.js`. Its settings are the attributes of its tag.
import { install } from "./install.js";
import { carryPusherSockets } from "./pusher/install.js";
import { resolveUrl } from "./url.js";

const script = /** @type {HTMLScriptElement | null} */ (document.currentScript);
const { worker, scope, hold, pusher } = script?.dataset ?? {};

const url = worker ? resolveUrl(worker) : resolveUrl("sw.js", script?.src || location.origin);
const gateway = install({
  worker: worker === "" ? undefined : { url, scope, isNamed: worker !== undefined },
  hold: /^\d+$/.test(hold ?? "") ? Number(hold) : undefined,
});
if (gateway && pusher !== undefined) carryPusherSockets(gateway);
