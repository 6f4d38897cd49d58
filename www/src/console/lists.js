// Tables and lists that refresh by themselves. Their rows keep their places while somebody points at them.
import { actionButton, setAvailable } from "./actions.js";
import { isMalformed } from "./api.js";
import { fill, h, keyedList } from "./dom.js";
import { reason } from "./format.js";

/** @import { Child } from "./dom.js" */

/**
 * @template Item
 * @typedef {object} List
 * @property {HTMLElement} element
 * @property {(items: Item[], view?: { query?: string, empty?: string }) => void} show a new `query` means that the
 * user asked for other rows, so they appear at once; `empty` stands in their place while there is none
 */

/**
 * @template Item
 * @param {Record<string, (item: Item) => Child>} columns cells by heading
 * @param {(item: Item) => string} keyOf
 * @returns {List<Item>}
 */
export function table(columns, keyOf) {
  const headings = Object.keys(columns);
  const cells = Object.values(columns);
  const head = h("thead", {}, h("tr", {}, ...headings.map((heading) => h("th", { scope: "col" }, heading))));
  const body = h("tbody");
  const showRows = keyedList(
    body,
    keyOf,
    () => h("tr", {}, ...headings.map((heading) => h("td", { "data-label": heading }))),
    (row, item) => cells.forEach((cell, index) => fill(row.children[index], cell(item))),
  );
  return steady(h("table", {}, head, body), keyOf, showRows);
}

/**
 * A list of which one row is chosen.
 * @template {{ chosen: boolean }} Item
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => Child[]} contentOf
 * @param {(key: string) => unknown} choose
 * @returns {List<Item>}
 */
export function choices(keyOf, contentOf, choose) {
  const list = h("ul", { class: "choices" });
  const showRows = keyedList(
    list,
    keyOf,
    (item) => h("li", {}, h("button", { type: "button", click: () => choose(keyOf(item)) })),
    ({ children: [control] }, item) => {
      control.ariaPressed = String(item.chosen);
      fill(control, ...contentOf(item));
    },
  );
  return steady(list, keyOf, showRows);
}

/**
 * Shows a list that the node gives a page at a time, with buttons to turn the pages.
 * @template Item
 * @param {List<Item>} list
 * @param {object} source
 * @param {() => Record<string, string>} source.filter when it changes, the list goes back to its first page
 * @param {(filter: Record<string, string>, cursor?: string) => Promise<{ items: Item[], next?: string | null }>} source.load
 * @param {() => string} source.empty
 * @param {[string, string]} [source.labels] of the buttons that go back and forth
 */
export function paged(list, { filter, load, empty, labels = ["Newer", "Older"] }) {
  /** @type {string[]} The cursor of each page after the first, up to the one shown. */
  let trail = [];
  /** @type {string | null | undefined} */
  let next;
  let shownFilter = "";
  let latestRequest = 0;
  let turning = false;

  const back = actionButton(labels[0], () => turnTo(trail.slice(0, -1)), "small repeatable");
  const forth = actionButton(labels[1], () => turnTo(next ? [...trail, next] : trail), "small repeatable");
  const position = h("span", { class: "muted" });
  const pager = h("div", { class: "pager row", hidden: true }, position, back, forth);

  /** @param {string[]} pages */
  async function read(pages) {
    const request = ++latestRequest;
    const wanted = filter();
    const filterText = JSON.stringify(wanted);
    if (filterText !== shownFilter) pages = [];
    /** @type {string | undefined} */
    let refusal;
    const page = await load(wanted, pages.at(-1)).catch((error) => {
      if (!isMalformed(error)) throw error;
      refusal = reason(error);
      return { items: [], next: null };
    });
    if (request !== latestRequest) return;
    trail = pages;
    next = page.next;
    shownFilter = filterText;
    list.show(page.items, { query: `${filterText} ${pages.at(-1)}`, empty: refusal ?? empty() });
    fill(position, `Page ${trail.length + 1}`);
    setAvailable(back, trail.length > 0);
    setAvailable(forth, Boolean(next));
    pager.hidden = trail.length === 0 && !next;
  }

  /** @param {string[]} pages */
  async function turnTo(pages) {
    turning = true;
    await read(pages).finally(() => (turning = false));
  }

  return {
    element: h("div", {}, list.element, pager),
    async refresh() {
      if (!turning) await read(trail);
    },
  };
}

/**
 * While the pointer or the keyboard is in `content`, its rows are updated but not added, removed or moved.
 * @template Item
 * @param {HTMLElement} content
 * @param {(item: Item) => string} keyOf
 * @param {(items: Item[]) => void} showRows
 * @returns {List<Item>}
 */
function steady(content, keyOf, showRows) {
  const placeholder = h("p", { class: "empty" }, "Loading…");
  const heldNote = h("span", { class: "badge held", "data-tone": "warn", hidden: true }, "Held while you are on it");
  /** @type {Item[]} */
  let latest = [];
  /** @type {Item[]} */
  let shown = [];
  /** @type {string | undefined} */
  let shownQuery;

  function draw() {
    const byKey = new Map(latest.map((item) => [keyOf(item), item]));
    const held = shown.length > 0 && content.matches(":hover, :has(:focus-visible)");
    shown = held ? shown.map((item) => byKey.get(keyOf(item)) ?? item) : latest;
    heldNote.hidden = shown.length === latest.length && shown.every((item, index) => item === latest[index]);
    content.hidden = shown.length === 0;
    placeholder.hidden = shown.length > 0;
    showRows(shown);
  }

  content.hidden = true;
  content.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && draw());
  return {
    element: h("div", { class: "list" }, heldNote, content, placeholder),
    show(items, { query, empty } = {}) {
      if (query !== shownQuery) shown = [];
      shownQuery = query;
      latest = items;
      if (empty) fill(placeholder, empty);
      draw();
    },
  };
}
