import { writeFile } from "node:fs/promises";
import path from "node:path";
import { program } from "../../../scripts/programs.js";
import { Child } from "../process.js";
import { until } from "../wait.js";
import { Remote } from "./remote.js";

// Remote control turns off updates, telemetry and the other background services. These go on top.
const PREFERENCES = {
  "devtools.console.stdout.content": true,
  "app.normandy.enabled": false,
  "app.update.enabled": false,
  "browser.newtabpage.enabled": false,
  "browser.region.network.url": "",
  "browser.startup.page": 0,
  "datareporting.policy.dataSubmissionEnabled": false,
  "dom.ipc.processPrelaunch.enabled": false,
  "dom.push.connection.enabled": false,
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "network.dns.forceResolve": "127.0.0.1",
  "network.proxy.type": 0,
  "services.settings.server": "data:,#remote-settings-dummy/v1",
  "telemetry.fog.test.localhost_port": -1,
  "toolkit.telemetry.enabled": false,
};

// Work that no test is about, and that would be a third of the cost of a tab.
const ECONOMIES = {
  "browser.chrome.site_icons": false,
  "browser.ml.enable": false,
  "browser.newtab.preload": false,
  "browser.pagethumbnails.capturing_disabled": true,
  "browser.sessionstore.max_tabs_undo": 0,
  "browser.translations.enable": false,
  "dom.ipc.keepProcessesAlive.web": 4,
  "extensions.formautofill.addresses.enabled": false,
  "extensions.formautofill.creditCards.enabled": false,
  "extensions.webcompat.enable_interventions": false,
  "extensions.webcompat.enable_shims": false,
  "extensions.webextensions.remote": false,
  "layout.frame_rate": 20,
  "places.history.enabled": false,
  "reader.parse-on-load.enabled": false,
  "signon.rememberSignons": false,
  "ui.prefersReducedMotion": 1,
};

// Firefox prints each string argument of a console call in quotes.
const STRING = /"((?:[^"\\]|\\.)*)"/g;

/** Drives Firefox's pages over WebDriver BiDi, which leaves workers and their idle timers alone. */
export async function startFirefox(t, profile, { args = [], prefs = {}, acceptAnyCertificate = false }) {
  const settings = Object.entries({ ...PREFERENCES, ...ECONOMIES, ...prefs }).map(
    ([name, value]) => `user_pref(${JSON.stringify(name)}, ${JSON.stringify(value)});\n`,
  );
  await writeFile(path.join(profile, "user.js"), settings.join(""));
  const child = new Child(
    t,
    program("firefox"),
    ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0", ...args],
    { env: { MOZ_CRASHREPORTER_DISABLE: "1", MOZ_REMOTE_SETTINGS_DEVTOOLS: "1" } },
  );
  const [, endpoint] = await child.printed(/WebDriver BiDi listening on (\S+)/);
  const remote = await Remote.connect(`${endpoint}/session`);
  await remote.send("session.new", { capabilities: { alwaysMatch: { acceptInsecureCerts: acceptAnyCertificate } } });

  const logs = new Map();
  remote.on("log.entryAdded", ({ type, text, source }) => {
    logs.get(source.context)?.push(type === "javascript" ? `Uncaught ${text}` : text);
  });
  await remote.send("session.subscribe", { events: ["log.entryAdded"] });

  // Opening or activating a tab waits for the front one to hide, and fails if that one is closed meanwhile.
  let turn = Promise.resolve();
  function inTurn(method, params) {
    const answer = turn.then(() => remote.send(`browsingContext.${method}`, params));
    turn = answer.catch(() => {});
    return answer;
  }

  return {
    child,
    consoleLines: () =>
      child.lines.flatMap(
        (line) => /^console\.\w+: (.*)/.exec(line)?.[1].replace(STRING, "$1").replaceAll('\\"', '"') ?? [],
      ),

    async newPage(log) {
      const { context } = await inTurn("create", { type: "tab" });
      const send = (method, params) => remote.send(method, { context, ...params });
      logs.set(context, log);
      async function evaluate(expression) {
        const call = { expression, target: { context }, awaitPromise: true };
        const { result, exceptionDetails } = await remote.send("script.evaluate", call);
        if (exceptionDetails) throw new Error(exceptionDetails.text);
        return result.value;
      }
      return {
        evaluate,
        navigate: (url) => send("browsingContext.navigate", { url, wait: "none" }),
        // BiDi has no hard reload in Firefox, but Firefox has an argument of its own for it.
        reload: (hard) => evaluate(`void setTimeout(() => location.reload(${hard}))`),
        activate: () => inTurn("activate", { context }),
        screenshot: () => send("browsingContext.captureScreenshot"),
        close: () => inTurn("close", { context }),
        send,
      };
    },

    stopWorkers() {
      throw new Error("Firefox's workers cannot be stopped from outside: lower dom.serviceWorkers.idle_timeout");
    },

    async quit() {
      // The browser may drop the socket before it answers.
      remote.send("browser.close").catch(() => {});
      await until(() => !child.running, "Firefox to quit");
    },

    send: (method, params) => remote.send(method, params),
  };
}
