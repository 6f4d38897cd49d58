import { spawn } from "node:child_process";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { defer } from "./scope.js";
import { until, within } from "./wait.js";

/** The tests' own variables, such as `TABWIRE_BIN`, are not for the product. */
const INHERITED = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("TABWIRE_")));

const running = new Set();

// Children have process groups of their own, so an interrupted run has to take them along.
process.on("exit", () => running.forEach((child) => child.signalGroup("SIGKILL")));
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
  process.once(signal, () => process.exit(128 + os.constants.signals[signal]));
}

/** A child process that is killed, with its own children, when the scope `t` ends. */
export class Child {
  /** `lines` collects standard output and standard error. */
  constructor(t, command, args, { env = {}, cwd, lines = [] } = {}) {
    const child = spawn(command, args, {
      cwd,
      env: { ...INHERITED, ...env },
      stdio: ["ignore", "pipe", "pipe"],
      detached: true,
    });
    this.name = path.basename(command);
    this.pid = child.pid;
    this.lines = lines;
    this.firstLine = lines.length;
    for (const input of [child.stdout, child.stderr]) createInterface({ input }).on("line", (line) => lines.push(line));
    child.on("error", (error) => lines.push(error.message));
    child.on("exit", () => this.signalGroup("SIGKILL"));
    running.add(this);
    /** Gives `{code, signal}` once the process has ended and its output is read. */
    this.exited = new Promise((resolve) => {
      child.on("close", (code, signal) => {
        running.delete(this);
        resolve({ code, signal });
      });
    });
    defer(t, () => this.kill());
  }

  get running() {
    return running.has(this);
  }

  /** Waits for `check`, and fails at once, with the output, if the process ends first. */
  async ready(check) {
    const output = () => this.lines.slice(this.firstLine).join("\n");
    const result = await until(
      () => !this.running || check(),
      () => `${this.name} to start:\n${output()}`,
      { timeout: 120_000 },
    );
    if (!this.running) throw new Error(`${this.name} ended while starting:\n${output()}`);
    return result;
  }

  /** Waits for a line of output, and gives the match. */
  printed(pattern) {
    return this.ready(() => pattern.exec(this.lines.slice(this.firstLine).join("\n")));
  }

  signal(signal) {
    if (this.running) send(this.pid, signal);
  }

  signalGroup(signal) {
    if (this.running && this.pid) send(-this.pid, signal);
  }

  stop(signal = "SIGTERM") {
    this.signal(signal);
    return within(this.exited, `${this.name} to stop`);
  }

  kill() {
    this.signalGroup("SIGKILL");
    return this.exited;
  }
}

function send(pid, signal) {
  try {
    process.kill(pid, signal);
  } catch (error) {
    // The process has just ended. macOS says EPERM for a group that holds only zombies.
    if (error.code !== "ESRCH" && error.code !== "EPERM") throw error;
  }
}
