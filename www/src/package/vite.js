// `tabwire/vite`: puts the gateway at the root of a Vite site, in development and in the build.
import { existsSync, readFileSync } from "node:fs";
import path from "node:path";

const GATEWAY = new URL("../../dist/sw.js", import.meta.url);

/** @type {typeof import("../../types/vite.js").default} */
const tabwire = ({ fileName = "sw.js", config } = {}) => {
  const settings = config ? `self.tabwireConfig = ${JSON.stringify(config)};\n` : "";
  const source = settings + readFileSync(GATEWAY, "utf8");
  let base = "/";
  return {
    name: "tabwire",
    configResolved(resolved) {
      base = resolved.base;
      if (resolved.publicDir && existsSync(path.join(resolved.publicDir, fileName))) {
        throw new Error(`${fileName} is in ${resolved.publicDir} already: remove it, or give tabwire() a fileName`);
      }
    },
    configureServer(server) {
      server.middlewares.use((request, response, next) => {
        if (request.url?.split("?")[0] !== base + fileName) return next();
        response.writeHead(200, { "content-type": "text/javascript", "cache-control": "no-cache" }).end(source);
      });
    },
    generateBundle() {
      if (this.environment?.config.consumer !== "server") this.emitFile({ type: "asset", fileName, source });
    },
  };
};

export default tabwire;
