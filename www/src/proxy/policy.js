// Reads a Content-Security-Policy, so that nothing is tried which the browser would block and report. A policy's text
// may hold several, with commas between them. `proxy/src/scripts/csp.rs` judges the tag by the same rules.

// In each list, the first directive that a policy has is the one that applies.
export const FOR_SCRIPTS = ["script-src-elem", "script-src", "default-src"];
export const FOR_WORKERS = ["worker-src", "child-src", "script-src", "default-src"];
export const FOR_REQUESTS = ["connect-src", "default-src"];

/**
 * Whether `test` holds for the sources of each policy that has one of these directives.
 * @param {string} policies
 * @param {string[]} names
 * @param {(sources: string[], name: string) => boolean} test
 */
export function every(policies, names, test) {
  return policies.split(",").every((policy) => {
    const directives = policy.split(";").map((directive) => directive.trim().split(/\s+/));
    const found = names.map((name) => directives.find(([first]) => first.toLowerCase() === name)).find(Boolean);
    return !found || test(found.slice(1), found[0].toLowerCase());
  });
}

/**
 * Whether a script that is already running may load `url`.
 * @param {string} policies
 * @param {string[]} names
 * @param {URL} url
 */
export function allows(policies, names, url) {
  return every(policies, names, (sources, name) => {
    const trustsScripts = names !== FOR_REQUESTS && /^(script|default)/.test(name) && isStrict(sources);
    return trustsScripts || sources.some((source) => covers(source, url));
  });
}

/** @param {string[]} sources */
export function isStrict(sources) {
  return sources.some((source) => source.toLowerCase() === "'strict-dynamic'");
}

/**
 * @param {string} source
 * @param {URL} url
 */
export function covers(source, { origin, protocol, hostname, port, pathname }) {
  const [, scheme, host, ownPort = "", path] = /^(\w+:(?!\d|\*))?(?:\/\/)?([^:/]*):?([^/]*)(.*)/.exec(source) ?? [];
  const name = host.toLowerCase();
  if (name === "'self'") return origin === location.origin;
  if (scheme && scheme !== protocol && scheme + protocol !== "http:https:") return false;
  if (!host || !hostname) return Boolean(scheme && !host);
  const isHost = name[0] === "*" ? hostname.endsWith(name.slice(1)) : name === hostname;
  const isPort = source === "*" || ownPort === "*" || ownPort.replace(/^(80|443)$/, "") === port;
  return isHost && isPort && (path.endsWith("/") ? pathname.startsWith(path) : !path || path === pathname);
}
