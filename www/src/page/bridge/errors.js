/**
 * @param {string} message
 * @param {Partial<Tabwire.BridgeError>} [details]
 * @returns {Tabwire.BridgeError}
 */
export function bridgeError(message, details) {
  return Object.assign(new Error(message), { status: 0 }, details);
}

/**
 * @param {any} error
 * @returns {Tabwire.BridgeError}
 */
export function asBridgeError(error) {
  return bridgeError(String(error?.message ?? error), { status: error?.status ?? 0, code: error?.code, cause: error });
}

/**
 * The error in a bridge's answer. A proxy's answer has only its status to tell.
 * @param {Response} response
 * @param {string} route
 */
export async function refusalIn(response, route) {
  const body = await response.json().catch(() => undefined);
  const { status } = response;
  return bridgeError(body?.message ?? `${route} answered ${status}`, { status, code: body?.error });
}
