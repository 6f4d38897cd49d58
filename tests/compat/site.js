// An app's web server, as the compatibility tests and the soak see it.
import http from "node:http";
import path from "node:path";
import { build } from "esbuild";
import express from "express";
import { ROOT } from "../../scripts/programs.js";
import { reset } from "../support/reset.js";
import { listen } from "../support/scope.js";

export const DIST = path.join(ROOT, "www/dist");

/** Bundles a module and the npm packages that it imports. Its exports become the global `client`. */
export async function bundle(url) {
  const { outputFiles } = await build({
    entryPoints: [decodeURIComponent(url.pathname)],
    bundle: true,
    globalName: "client",
    define: { "process.env.NODE_ENV": '"production"' },
    logLevel: "error",
    write: false,
  });
  return outputFiles[0].text;
}

export function page(head = "", body = "") {
  return `<!doctype html><html><head><meta charset="utf-8"><link rel="icon" href="data:,">${head}</head><body>${body}</body></html>`;
}

/** Serves Tabwire's browser files. Add the app's routes to `site.app`. */
export async function startSite(t) {
  const open = new Set();
  let ticks = 0;
  const app = express();
  app.use((request, response, next) => {
    if (request.method === "GET" && request.get("accept")?.includes("text/event-stream")) {
      open.add(response);
      response.on("close", () => open.delete(response));
    }
    next();
  });
  for (const file of ["sw.js", "tabwire.js"]) {
    app.get(`/${file}`, (_, response) => response.sendFile(file, { root: DIST }));
  }
  return {
    app,
    url: await listen(t, http.createServer(app)),
    /** Serves a fixed text, typed by the extension of its path. */
    serve: (route, text) => app.get(route, (_, response) => response.type(path.extname(route) || "html").send(text)),
    /** The event streams that the server holds open. */
    get streams() {
      return open.size;
    },
    /** Sends them all an event that no app listens for, by which a gateway can tell that they are one broadcast. */
    tick() {
      ticks += 1;
      for (const response of open) {
        if (response.headersSent && !response.writableEnded) response.write(`event: tick\ndata: ${ticks}\n\n`);
      }
    },
    /** Resets their connections. */
    cut: () => open.forEach((response) => reset(response.socket)),
    /** Ends them cleanly. */
    end: () => open.forEach((response) => response.end()),
  };
}
