import type { Plugin } from "vite";
import type { Config } from "./index.js";

export interface Options {
  /** The worker's name at the root of the site. The default is `sw.js`. */
  fileName?: string;
  /** The gateway's modes and rules. */
  config?: Config;
}

/** Serves the gateway in development, and writes it into the build. */
export default function tabwire(options?: Options): Plugin;
