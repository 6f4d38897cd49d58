// Reads what the page script's `status()` gives.

/**
 * The browser's connections that the gateway holds. The requests that the proxy carries share one.
 * @param {Tabwire.Status} status
 */
export function connectionsOf({ upstreams, carried = 0 }) {
  return upstreams - carried + Math.min(carried, 1);
}

/**
 * The streams that the gateway serves, in all tabs.
 * @param {Tabwire.Status} status
 */
export function streamsOf({ keys }) {
  return keys.reduce((sum, key) => sum + key.tabs, 0);
}
