// Where the project's folders and outside programs are.
import { accessSync, constants } from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("..", import.meta.url));
export const TOOLS = path.join(ROOT, ".tools");
export const TARGET = path.resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target");
export const PYTHON = path.join(TOOLS, "python/bin/python");

/** The project's own tools come first. Debian keeps nginx in /usr/sbin, which is on root's PATH alone. */
export const PATH = [path.join(TOOLS, "bin"), process.env.PATH, "/usr/sbin"].join(path.delimiter);

/** The browser engines that tests run in. WebKit is driven through its GTK port, which only Linux has. */
export const ENGINES = process.platform === "linux" ? ["chromium", "firefox", "webkit"] : ["chromium", "firefox"];

/** @type {Record<string, (string | undefined)[]>} */
const ALIASES = {
  chromium: [
    process.env.CHROMIUM_BIN,
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
  ],
  firefox: [process.env.FIREFOX_BIN, "firefox", "firefox-esr", "/Applications/Firefox.app/Contents/MacOS/firefox"],
  webkit: [
    process.env.WEBKIT_BIN,
    `/usr/lib/${os.machine()}-linux-gnu/webkit2gtk-4.1/MiniBrowser`,
    "/usr/libexec/webkit2gtk-4.1/MiniBrowser",
  ],
};

/** @param {string} file */
function isExecutable(file) {
  try {
    accessSync(file, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/**
 * @param {string} name
 * @returns {string | undefined} the program's full path
 */
export function findProgram(name) {
  return (ALIASES[name] ?? [name])
    .flatMap((alias) => (alias ? PATH.split(path.delimiter).map((folder) => path.resolve(folder, alias)) : []))
    .find(isExecutable);
}

/**
 * The full path of a program that must be there.
 * @param {string} name
 */
export function program(name) {
  const found = findProgram(name);
  if (!found) throw new Error(`${name} is not installed: run \`npm run setup\``);
  return found;
}
