import { writeFile } from "node:fs/promises";
import path from "node:path";
import { stringify } from "smol-toml";
import { TARGET } from "../../scripts/programs.js";
import { Child } from "./process.js";
import { freePort, tempDir } from "./scope.js";
import { until } from "./wait.js";

export const BINARY = process.env.TABWIRE_BIN ?? path.join(TARGET, "debug/tabwire");
export const APP = { id: "1", key: "app-key", secret: "app-secret", api_token: "test-api-token-0123456789abcdef" };

/**
 * Runs the real binary until the scope `t` ends. `config` is the TOML file as an object. Without `apps` there is one
 * app, `APP`, and `config.app` adds to it. The options are `args`, `env`, `binary`, and a `prefix` command to run it.
 *
 *     const bridge = await startBridge(t, { app: { client_events: true }, history: { events: 5 } });
 *     const demo = await startBridge(t, {}, { args: ["--demo"] });
 */
export async function startBridge(t, config = {}, options = {}) {
  const bridge = new Bridge(t, await tempDir(t), await freePort(), options);
  await bridge.start(config);
  return bridge;
}

/**
 * Runs `tabwire proxy` before the app at `url`, in an empty folder. The options are those of `startBridge`. For a
 * `[proxy]` table, use `startBridge(t, { apps: [], proxy: { targets: [{ url }] } })`.
 *
 *     const proxy = await startTabwireProxy(t, app.url, { args: ["--pusher"] });
 */
export async function startTabwireProxy(t, url, options = {}) {
  const proxy = new Bridge(t, await tempDir(t), await freePort(), { ...options, target: url });
  await proxy.start();
  return proxy;
}

class Bridge {
  #scope;
  #options;
  #child;
  #changes = {};

  /** Every line printed so far, across restarts. */
  lines = [];

  constructor(t, folder, port, options) {
    this.#scope = t;
    this.#options = options;
    this.port = port;
    this.folder = folder;
    this.configFile = path.join(folder, "tabwire.toml");
  }

  get logs() {
    return this.lines.join("\n");
  }

  get pid() {
    return this.#child.pid;
  }

  get running() {
    return this.#child.running;
  }

  /** Starts a stopped bridge on the same port and folder. `changes` replaces top-level keys of its config. */
  async start(changes = {}) {
    const { prefix = [], args = [], binary = BINARY, env, target } = this.#options;
    if (!target) await this.#configure(changes);
    const role = target
      ? ["proxy", "--listen", `127.0.0.1:${this.port}`, target]
      : ["serve", "--config", this.configFile];
    const [command, ...words] = [...prefix, binary, ...role, ...args];
    this.#child = new Child(this.#scope, command, words, { env, cwd: this.folder, lines: this.lines });
    [, this.url] = await this.#child.printed(/tabwire listening on (\S+)/);
    this.port = Number(new URL(this.url).port);
  }

  /** Rewrites the config as `start` does, and sends SIGHUP. Gives the line of the log that tells the outcome. */
  async reload(changes = {}) {
    await this.#configure(changes);
    return this.hangUp();
  }

  /** Like `reload`, but leaves the config file as it is. */
  hangUp() {
    const seen = this.lines.length;
    this.signal("SIGHUP");
    return until(() => this.lines.slice(seen).find((line) => /reloaded|the reload failed/.test(line)));
  }

  async #configure(changes) {
    const { app, ...rest } = Object.assign(this.#changes, changes);
    this.config = {
      listen: `127.0.0.1:${this.port}`,
      data_dir: path.join(this.folder, "data"),
      apps: [{ ...APP, ...app }],
      ...rest,
    };
    this.app = this.config.apps[0];
    this.dataDir = this.config.data_dir;
    await writeFile(this.configFile, stringify(this.config));
  }

  /** SIGTERM. Gives `{code, signal}`. */
  stop() {
    return this.#child.stop();
  }

  /** SIGKILL. */
  kill() {
    return this.#child.kill();
  }

  signal(signal) {
    this.#child.signal(signal);
  }

  /** Stops the bridge if it runs, then starts it. */
  async restart(changes) {
    await this.stop();
    await this.start(changes);
  }

  /** The path of the first app's stream of these channels. */
  ssePath(...channels) {
    return `/app/${this.app.key}/sse?${new URLSearchParams(channels.map((channel) => ["channel", channel]))}`;
  }

  /** Calls `/apps/{id}/{route}` of the first app with its bearer token, and gives the `Response`. */
  api(method, route, body) {
    return fetch(`${this.url}/apps/${this.app.id}/${route}`, {
      method,
      headers: { authorization: `Bearer ${this.app.api_token}`, "content-type": "application/json" },
      body: body === undefined ? undefined : JSON.stringify(body),
    });
  }

  /** Like `api`, but gives the parsed body and throws on a refusal. */
  async call(method, route, body) {
    const response = await this.api(method, route, body);
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${route} answered ${response.status}: ${text}`);
    return text ? JSON.parse(text) : undefined;
  }

  /** Publishes to a channel or a list of them. `extra` adds fields such as `socket_id`. */
  publish(channels, name, data = "", extra = {}) {
    const text = typeof data === "string" ? data : JSON.stringify(data);
    return this.call("POST", "events", { channels: [channels].flat(), name, data: text, ...extra });
  }

  stats() {
    return this.call("GET", "stats");
  }
}
