import { program } from "../../../scripts/programs.js";
import { Child } from "../process.js";
import { until } from "../wait.js";
import { Remote } from "./remote.js";

/** Keeps the browser from calling home. */
export const QUIET_FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--no-default-browser-check",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-default-apps",
  "--disable-domain-reliability",
  "--disable-extensions",
  "--disable-breakpad",
  "--disable-sync",
  "--no-pings",
  "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
];

/** The address bar's own pages, which nobody sees, would double the cost of a launch. The rest add to that of a tab. */
const UNUSED_FEATURES = [
  "WebUIOmniboxPopup",
  "WebUIOmniboxAimPopup",
  "WebUIOmniboxFullPopup",
  "PreloadTopChromeWebUI",
  "AutofillServerCommunication",
  "MediaRouter",
  "OptimizationHints",
  "SpareRendererForSitePerProcess",
  "Translate",
];

/** Drives Chromium's pages over the DevTools protocol. It attaches to pages one by one, and never to a worker. */
export async function startChromium(t, profile, { args = [], acceptAnyCertificate }) {
  const child = new Child(t, program("chromium"), [
    "--headless",
    ...QUIET_FLAGS,
    ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
    "--disable-dev-shm-usage",
    `--disable-features=${UNUSED_FEATURES}`,
    "--disable-component-extensions-with-background-pages",
    "--password-store=basic",
    "--use-mock-keychain",
    "--enable-logging=stderr",
    "--remote-debugging-port=0",
    `--user-data-dir=${profile}`,
    ...(acceptAnyCertificate ? ["--ignore-certificate-errors"] : []),
    ...args,
    "about:blank",
  ]);
  const [, endpoint] = await child.printed(/DevTools listening on (\S+)/);
  const remote = await Remote.connect(endpoint);

  const logs = new Map();
  remote.on("Runtime.consoleAPICalled", ({ args: values }, session) => {
    logs.get(session)?.push(values.map((value) => value.value ?? value.description).join(" "));
  });
  remote.on("Runtime.exceptionThrown", ({ exceptionDetails }, session) => {
    logs.get(session)?.push(`Uncaught ${describe(exceptionDetails)}`);
  });

  async function attach() {
    const { targetId } = await remote.send("Target.createTarget", { url: "about:blank" });
    const { sessionId } = await remote.send("Target.attachToTarget", { targetId, flatten: true });
    return { targetId, sessionId, send: (method, params) => remote.send(method, params, sessionId) };
  }

  return {
    child,
    consoleLines: () =>
      child.lines.flatMap((line) => /:CONSOLE[^\]]*\] "(.*?)(?:", source: .*)?$/.exec(line)?.[1] ?? []),

    async newPage(log) {
      const { targetId, sessionId, send } = await attach();
      logs.set(sessionId, log);
      await send("Runtime.enable");
      return {
        async evaluate(expression) {
          const { result, exceptionDetails } = await send("Runtime.evaluate", { expression, awaitPromise: true });
          if (exceptionDetails) throw new Error(describe(exceptionDetails));
          return result.value;
        },
        navigate: (url) => send("Page.navigate", { url }),
        reload: (hard) => send("Page.reload", { ignoreCache: hard }),
        activate: () => send("Page.bringToFront"),
        screenshot: () => send("Page.captureScreenshot"),
        close: () => remote.send("Target.closeTarget", { targetId }),
        send,
      };
    },

    async stopWorkers() {
      const { targetId, send } = await attach();
      await send("ServiceWorker.enable");
      await send("ServiceWorker.stopAllWorkers");
      await remote.send("Target.closeTarget", { targetId });
    },

    async quit() {
      // The browser may drop the socket before it answers.
      remote.send("Browser.close").catch(() => {});
      await until(() => !child.running, "Chromium to quit");
    },

    send: (...command) => remote.send(...command),
  };
}

function describe({ exception, text }) {
  return exception?.description ?? exception?.value ?? text;
}
