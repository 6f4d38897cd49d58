/** What `proxy/src/scripts/mod.rs` puts in front of the page script. */
declare const tabwireSettings: {
  version: string;
  /** The path of the link's script, and its hash. */
  link: string;
  linkIntegrity: string;
  /** The path of the bridge's client and push. */
  extras: string;
  /** Where the fleet takes reports. */
  report?: string;
  /** Other origins that are behind the proxy. */
  origins: string[];
  /** Hosts that may be. */
  hosts: string[];
  /** Patterns of routes, each with who is to serve it. The first that matches decides. */
  routes: [pattern: string, server: "always" | "never" | "gateway" | "auto"][];
  pusher: boolean;
};
