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
      for (const folder of [resolved.publicDir, resolved.root]) {
        if (folder && existsSync(path.join(folder, fileName))) throw taken(fileName, folder);
      }
      const outDir = path.resolve(resolved.root, resolved.build.outDir);
      const isKept =
        resolved.command === "build" && !(resolved.build.emptyOutDir ?? outDir.startsWith(resolved.root + path.sep));
      if (isKept && isSitesOwn(path.join(outDir, fileName))) throw taken(fileName, outDir);
    },
    configureServer(server) {
      server.middlewares.use((request, response, next) => {
        if (request.url?.split("?")[0] !== base + fileName) return next();
        response.writeHead(200, { "content-type": "text/javascript", "cache-control": "no-cache" }).end(source);
      });
    },
    generateBundle(_options, bundle) {
      if (this.environment?.config.consumer === "server") return;
      if (fileName in bundle) throw taken(fileName, "the build");
      this.emitFile({ type: "asset", fileName, source });
    },
  };
};

/** @param {string} file */
function isSitesOwn(file) {
  return existsSync(file) && !readFileSync(file, "utf8").includes("/*! Tabwire gateway ");
}

/** @type {(fileName: string, place: string) => Error} */
function taken(fileName, place) {
  const advice = "give tabwire() another fileName, and import that at the top of your own worker";
  return new Error(`${fileName} is in ${place} already: ${advice}`);
}

export default tabwire;
