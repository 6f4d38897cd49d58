import { startBridge } from "../support/bridge.js";
import { readiness } from "../cluster/helpers.js";

export const upstreamOf = ({ url }) => ({ url: url.replace(/^http/, "ws"), api_url: url });

/** A bridge that relays `upstream`, once it is connected. */
export async function startRelay(t, upstream, { app, ...config } = {}, options = {}) {
  const settings = { ...config, app: { ...app, upstream: { ...upstreamOf(upstream), ...app?.upstream } } };
  const relay = await startBridge(t, settings, options);
  await readiness(relay);
  return relay;
}
