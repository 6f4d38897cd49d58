// Installs the programs that tests run, with the system's package manager.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import path from "node:path";
import { findProgram, TOOLS } from "./programs.js";
import { ask, Failure, run } from "./run.js";

/**
 * Each program's package, by package manager. `file` is where Debian's package puts a program that also runs
 * from another folder.
 * @type {Record<string, { apt: string, file?: string, brew?: string, dnf: string, snap?: string }>}
 */
const PACKAGES = {
  chromium: {
    apt: "chromium",
    file: "lib/chromium/chromium",
    brew: "google-chrome",
    dnf: "chromium",
    snap: "chromium",
  },
  chromedriver: {
    apt: "chromium-driver",
    file: "bin/chromedriver",
    brew: "chromedriver",
    dnf: "chromedriver",
    snap: "chromium",
  },
  firefox: {
    apt: "firefox-esr",
    file: "lib/firefox-esr/firefox-esr",
    brew: "firefox",
    dnf: "firefox",
    snap: "firefox",
  },
  webkit: { apt: "libwebkit2gtk-4.1-0", dnf: "webkit2gtk4.1" },
  Xvfb: { apt: "xvfb", dnf: "xorg-x11-server-Xvfb" },
  nginx: { apt: "nginx", file: "sbin/nginx", brew: "nginx", dnf: "nginx" },
  "redis-server": { apt: "redis-server", file: "bin/redis-server", brew: "redis", dnf: "redis" },
  "redis-cli": { apt: "redis-tools", file: "bin/redis-cli", brew: "redis", dnf: "redis" },
  openssl: { apt: "openssl", file: "bin/openssl", brew: "openssl", dnf: "openssl" },
  curl: { apt: "curl", file: "bin/curl", brew: "curl", dnf: "curl" },
  wrk: { apt: "wrk", file: "bin/wrk", brew: "wrk", dnf: "wrk" },
  haproxy: { apt: "haproxy", file: "sbin/haproxy", brew: "haproxy", dnf: "haproxy" },
  ps: { apt: "procps", file: "bin/ps", dnf: "procps-ng" },
  python3: { apt: "python3-venv", brew: "python", dnf: "python3" },
};

export const SYSTEM_PROGRAMS = Object.keys(PACKAGES);

/**
 * Installs those of the programs that are not on PATH.
 * @param {string[]} names
 */
export async function installPrograms(names) {
  const missing = names.filter((name) => !isInstalled(name));
  if (missing.length > 0) await install(missing);

  if (names.includes("redis-server")) {
    const major = Number(/v=(\d+)/.exec(ask(["redis-server", "--version"]) ?? "")?.[1]);
    if (!(major >= 7)) throw new Failure("The tests need redis-server 7 or later: put one first on PATH.");
  }
}

/** @param {string} name */
function isInstalled(name) {
  // Debian ships Python without the part that makes virtual environments.
  return name === "python3" ? ask([name, "-c", "import ensurepip"]) !== undefined : findProgram(name) !== undefined;
}

/** @param {string[]} missing */
async function install(missing) {
  /** @param {"apt" | "brew" | "dnf" | "snap"} manager */
  const packages = (manager) => [...new Set(missing.flatMap((name) => PACKAGES[name][manager] ?? []))];
  /** @param {string} command */
  const byHand = (command) => new Failure(`Missing: ${missing.join(", ")}. Run this, then try again:\n  ${command}`);
  const isRoot = process.getuid?.() === 0;
  console.log(`Installing ${missing.join(", ")}`);

  if (findProgram("apt-get")) {
    // Ubuntu's browser packages only point at snaps.
    const isUbuntu = /^ID=ubuntu$/m.test(readFileSync("/etc/os-release", "utf8"));
    if (isUbuntu && packages("snap").length > 0) throw byHand(`sudo snap install ${packages("snap").join(" ")}`);
    if (isRoot) {
      await apt(["update"]);
      await apt(["install", ...packages("apt")]);
    } else if (missing.every((name) => PACKAGES[name].file)) {
      await unpackDebs(missing, packages("apt"));
    } else {
      throw byHand(`sudo apt install ${packages("apt").join(" ")}`);
    }
  } else if (process.platform === "darwin" && findProgram("brew")) {
    await run(["brew", "install", ...packages("brew")]);
  } else if (findProgram("dnf")) {
    if (!isRoot) throw byHand(`sudo dnf install ${packages("dnf").join(" ")}`);
    await run(["dnf", "install", "--assumeyes", ...packages("dnf")], { held: true });
  } else {
    throw new Failure(`Missing: ${missing.join(", ")}. Install them with your package manager, then try again.`);
  }
}

/** @param {string[]} args */
function apt(args) {
  const quiet = ["-qq", "--no-install-recommends", "-o", "Acquire::Retries=3", "-o", "DPkg::Lock::Timeout=300"];
  return run(["apt-get", ...quiet, ...args], { env: { DEBIAN_FRONTEND: "noninteractive" }, held: true });
}

/**
 * Without root: apt downloads and verifies the packages, which are unpacked under .tools, each behind a launcher.
 * @param {string[]} names
 * @param {string[]} packages
 */
async function unpackDebs(names, packages) {
  const [cache, root, bin] = ["apt", "system", "bin"].map((folder) => path.join(TOOLS, folder));
  const archives = path.join(cache, "archives");
  for (const folder of [`${cache}/lists/partial`, `${archives}/partial`, bin]) mkdirSync(folder, { recursive: true });
  const own = ["-o", `Dir::State::Lists=${cache}/lists`, "-o", `Dir::Cache=${cache}`, "-o", "Debug::NoLocking=1"];
  await apt([...own, "update"]);
  await apt([...own, "install", "--download-only", ...packages]);
  for (const deb of readdirSync(archives).filter((file) => file.endsWith(".deb"))) {
    await run(["dpkg-deb", "--extract", path.join(archives, deb), root]);
  }
  rmSync(cache, { recursive: true });

  const libraries = ["usr/lib", "lib"].flatMap((parent) => {
    const folder = path.join(root, parent);
    const children = existsSync(folder) ? readdirSync(folder).filter((child) => child.includes("-linux-")) : [];
    return children.flatMap((child) => [path.join(folder, child), path.join(folder, child, "pulseaudio")]);
  });
  const fonts = path.join(root, "fonts.conf");
  const fontFolders = ["/usr/share/fonts", `${root}/usr/share/fonts`].map((folder) => `<dir>${folder}</dir>`);
  writeFileSync(fonts, `<fontconfig>${fontFolders.join("")}<cachedir>${root}/font-cache</cachedir></fontconfig>\n`);
  for (const name of names) {
    const launcher = `#!/bin/sh
export LD_LIBRARY_PATH=${quote(libraries.join(":"))} FONTCONFIG_FILE=${quote(fonts)}
exec ${quote(`${root}/usr/${PACKAGES[name].file}`)} "$@"
`;
    writeFileSync(path.join(bin, name), launcher, { mode: 0o755 });
  }
}

/** @param {string} word */
function quote(word) {
  return `'${word.replaceAll("'", "'\\''")}'`;
}
