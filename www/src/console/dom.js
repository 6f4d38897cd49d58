// Builds and updates elements. Strings only ever become text nodes or attribute values, never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * Makes an element. A function among the attributes listens to the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Sets an element's content, and touches nothing if that is the same, so that a selection survives a refresh.
 * @param {Element} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const next = nodes(children);
  const current = element.childNodes;
  if (next.length === current.length && next.every((node, index) => node.isEqualNode(current[index]))) return;
  element.replaceChildren(...next);
}

/**
 * Gives a function that shows a list of items in `parent`. A row stays in place for as long as its item is unchanged,
 * and the keyboard's focus follows a row that is drawn again.
 * @template Item
 * @param {Element} parent
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => HTMLElement} draw
 * @returns {(items: Item[]) => void}
 */
export function keyedList(parent, keyOf, draw) {
  /** @type {Map<string, { state: string, element: HTMLElement }>} */
  let rows = new Map();
  return (items) => {
    const before = rows;
    const focused = [...before].find(([, row]) => row.element.contains(document.activeElement))?.[0];
    rows = new Map(
      items.map((item) => {
        const state = JSON.stringify(item);
        const row = before.get(keyOf(item));
        return [keyOf(item), row?.state === state ? row : { state, element: draw(item) }];
      }),
    );
    for (const [key, row] of before) if (rows.get(key) !== row) row.element.remove();
    [...rows.values()].forEach(({ element }, index) => {
      if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
    });
    if (focused !== undefined) rows.get(focused)?.element.querySelector("button")?.focus({ preventScroll: true });
  };
}

/** @param {Child[]} children */
function nodes(children) {
  return children
    .filter((child) => child !== false && child !== null && child !== undefined && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
}
