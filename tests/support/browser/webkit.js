import http from "node:http";
import path from "node:path";
import { pipeline } from "node:stream";
import { program } from "../../../scripts/programs.js";
import { Child } from "../process.js";
import { freePort, listen } from "../scope.js";
import { Inspector } from "./inspector.js";

const CONSOLE_LINE = /CONSOLE (?:[A-Z]+ )??(?:LOG|INFO|WARN|ERROR|DEBUG) (.*)/;

/**
 * Drives WebKitGTK's MiniBrowser on a display of its own, through the inspector of each page and never a worker's.
 * WebDriver would not do: it runs one command at a time, and keeps no profile.
 *
 * Each tab is a window, so none is ever hidden.
 */
export async function startWebKit(t, profile, { args = [], acceptAnyCertificate }) {
  const screen = new Child(t, program("Xvfb"), ["-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x900x24"]);
  const [, display] = await screen.printed(/^(\d+)$/m);
  const address = `127.0.0.1:${await freePort()}`;
  // A window shows `about:blank` twice as it opens, in two processes. A page from a server loads once.
  const blank = await listen(t, http.createServer(serveBlankPage));
  const child = new Child(
    t,
    program("webkit"),
    [
      "--enable-developer-extras=true",
      "--enable-write-console-messages-to-stdout=true",
      "--enable-media=false",
      "--javascript-can-open-windows-automatically=true",
      `--cookies-file=${path.join(profile, "cookies.sqlite")}`,
      `--proxy=${await listen(t, http.createServer(forwardTestHosts))}`,
      "--ignore-host=127.0.0.1",
      "--ignore-host=localhost",
      ...(acceptAnyCertificate ? ["--ignore-tls-errors"] : []),
      ...args,
      `${blank}/opener`,
    ],
    {
      env: {
        DISPLAY: `:${display}`,
        GDK_BACKEND: "x11",
        HOME: profile,
        XDG_CACHE_HOME: path.join(profile, "cache"),
        XDG_CONFIG_HOME: path.join(profile, "config"),
        XDG_DATA_HOME: path.join(profile, "data"),
        NO_AT_BRIDGE: "1",
        WEBKIT_DISABLE_COMPOSITING_MODE: "1",
        WEBKIT_DISABLE_DMABUF_RENDERER: "1",
        WEBKIT_INSPECTOR_HTTP_SERVER: address,
      },
    },
  );

  async function inspect(name, log) {
    const row = new RegExp(`${blank}/${name}<.*?'(/socket/[^']+)'`);
    const [, socket] = await child.ready(async () => row.exec(await (await fetch(`http://${address}/`)).text()));
    const page = await Inspector.connect(`ws://${address}${socket}`, log);
    // A window is listed before it has loaded.
    await child.ready(() => page.evaluate(`document.title === "blank" && document.readyState === "complete"`));
    return page;
  }

  const opener = await inspect("opener", []);
  const inspectors = new Set([opener]);
  let opened = 0;

  return {
    child,
    consoleLines: () => child.lines.flatMap((line) => CONSOLE_LINE.exec(line)?.[1] ?? []),

    async newPage(log) {
      const name = `tab-${++opened}`;
      await opener.start(`open("${blank}/${name}", "_blank", "noopener,width=1280,height=800")`);
      const page = await inspect(name, log);
      inspectors.add(page);
      return {
        evaluate: (expression) => page.evaluate(expression),
        navigate: (url) => page.start(`location.assign(${JSON.stringify(url)})`),
        reload: (hard) => page.send("Page.reload", { ignoreCache: hard }),
        activate: () => page.start("focus()"),
        async screenshot() {
          const size = JSON.parse(await page.evaluate("JSON.stringify({ width: innerWidth, height: innerHeight })"));
          const { dataURL } = await page.send("Page.snapshotRect", {
            x: 0,
            y: 0,
            ...size,
            coordinateSystem: "Viewport",
          });
          return { data: dataURL.split(",")[1] };
        },
        async close() {
          inspectors.delete(page);
          await page.closeWindow();
        },
        send: (method, params) => page.send(method, params),
      };
    },

    stopWorkers() {
      throw new Error("WebKit's workers cannot be stopped from outside");
    },

    async quit() {
      for (const page of inspectors) if (page !== opener) await page.closeWindow();
      await child.stop();
    },

    send: (method, params) => opener.send(method, params),
  };
}

function serveBlankPage(_, response) {
  response.writeHead(200, { "content-type": "text/html", "referrer-policy": "no-referrer" });
  response.end("<!doctype html><title>blank</title>");
}

/** MiniBrowser has no host rules, so a proxy sends `*.test` to loopback and refuses every other name. */
function forwardTestHosts(request, response) {
  const url = URL.parse(request.url);
  if (!url?.hostname.endsWith(".test")) return void response.destroy();
  const { method, headers } = request;
  const onward = http.request({ host: "127.0.0.1", port: url.port, path: url.pathname + url.search, method, headers });
  onward.on("response", (answer) => {
    response.writeHead(answer.statusCode, answer.headers).flushHeaders();
    pipeline(answer, response, () => {});
  });
  onward.on("error", () => response.destroy());
  request.pipe(onward);
}
