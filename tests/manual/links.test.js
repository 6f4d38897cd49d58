import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { ROOT } from "../../scripts/programs.js";

const inFolder = (folder) => readdirSync(path.join(ROOT, folder)).map((name) => path.join(folder, name));
const MANUAL = inFolder("docs").filter((file) => file.endsWith(".md"));
const PAGES = [...inFolder("."), ...MANUAL, ...inFolder("examples").map((example) => `${example}/README.md`)].filter(
  (file) => file.endsWith(".md"),
);

/** A page without its blocks of code. */
const prose = (file) => readFileSync(path.join(ROOT, file), "utf8").replace(/^ *```[^]*?^ *```/gm, "");

/** The links and images of a page that stay in the repository. */
function linksOf(page) {
  const targets = [
    ...prose(page)
      .replace(/`[^`\n]*`/g, "")
      .matchAll(/\]\(([^)\s]+)\)/g),
  ].map(([, target]) => target);
  return targets
    .filter((target) => !/^\w+:/.test(target))
    .map((target) => {
      const [file, anchor] = target.split("#");
      return { page, target, file: file ? path.join(path.dirname(page), file) : page, anchor };
    });
}

/** As GitHub makes them. */
function anchorsOf(page) {
  const headings = [...prose(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) => heading.toLowerCase());
  return headings.map((heading) => heading.replace(/[^\p{L}\p{N} _-]/gu, "").replaceAll(" ", "-"));
}

function resolves({ file, anchor }) {
  return existsSync(path.join(ROOT, file)) && (!anchor || anchorsOf(file).includes(anchor));
}

test("every link leads to a file and a heading that exist", () => {
  const links = PAGES.flatMap(linksOf);
  assert.ok(links.length > MANUAL.length);
  const broken = links.filter((link) => !resolves(link)).map(({ page, target }) => `${page}: ${target}`);
  assert.deepEqual(broken, []);
});

test("the README leads to every page of the manual", () => {
  const listed = linksOf("README.md").map(({ file }) => file);
  assert.deepEqual(
    MANUAL.filter((page) => !listed.includes(page)),
    [],
  );
});
