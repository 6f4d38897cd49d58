// The bank's site and its API, told apart by their hosts.
import { randomUUID } from "node:crypto";
import http from "node:http";

const APPS = ["accounts", "cards", "payments", "loans", "savings", "markets", "messages", "settings"];
const SCRIPT = { "content-type": "text/javascript" };
const WORKER = "onfetch = (event) => event.respondWith(fetch(event.request));";

/** Runs in each page. */
async function main(api, app, hasWorker) {
  if (hasWorker) await navigator.serviceWorker?.register(trustedWorkerUrl());
  await fetch(`${api}/login`, { method: "POST", credentials: "include" });
  const feed = new EventSource(`${api}/feed?app=${app}`, { withCredentials: true });
  feed.onmessage = ({ data }) => (document.querySelector("output").value = data);

  function trustedWorkerUrl() {
    return (
      window.trustedTypes?.createPolicy("bank", { createScriptURL: (url) => url }).createScriptURL("sw.js") ?? "sw.js"
    );
  }
}

function serveSite({ url, headers }, response) {
  const [, app, file] = url.split("/");
  if (!APPS.includes(app)) return response.writeHead(404).end();
  if (file === "sw.js") return response.writeHead(200, SCRIPT).end(WORKER);

  const api = `http://${headers.host.replace("www.", "api.")}`;
  const nonce = randomUUID();
  const policy = [
    "default-src 'none'",
    `script-src 'nonce-${nonce}' 'strict-dynamic'`,
    "worker-src 'self'",
    `connect-src 'self' ${api}`,
    "require-trusted-types-for 'script'",
  ];
  const links = APPS.map((name) => `<a href="/${name}/" target="_blank">${name}</a>`).join(" ");
  const settings = JSON.stringify([api, app, APPS.indexOf(app) % 2 === 1]);
  response.writeHead(200, { "content-type": "text/html; charset=utf-8", "content-security-policy": policy.join("; ") });
  response.end(`<!doctype html><title>${app}</title><nav>${links}</nav><h1><output>Waiting…</output></h1>
    <script nonce="${nonce}">(${main})(...${settings})</script>`);
}

function serveApi({ url, headers }, response) {
  const { pathname, searchParams } = new URL(url, "http://api");
  response.setHeader("access-control-allow-origin", `http://${headers.host.replace("api.", "www.")}`);
  response.setHeader("access-control-allow-credentials", "true");
  if (pathname === "/login")
    return response.writeHead(204, { "set-cookie": "customer=Ann; HttpOnly; SameSite=Strict" }).end();

  const customer = /customer=(\w+)/.exec(headers.cookie ?? "")?.[1];
  const app = APPS.find((name) => name === searchParams.get("app"));
  if (!customer || !app) return response.writeHead(customer ? 404 : 401).end();
  response.writeHead(200, { "content-type": "text/event-stream", "x-accel-buffering": "no" });
  const clock = setInterval(
    () => response.write(`data: ${customer}'s ${app} at ${new Date().toLocaleTimeString()}\n\n`),
    500,
  );
  response.on("close", () => clearInterval(clock));
}

http
  .createServer((request, response) =>
    (request.headers.host?.startsWith("api.") ? serveApi : serveSite)(request, response),
  )
  .listen(3000, "127.0.0.1", () => console.log("The bank is at http://www.bank.localhost:3000/accounts/"));
