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
 * Gives a function that shows a list of items in `parent`. Each key keeps one element, which is updated in place, so
 * that a refresh takes away neither the keyboard's focus nor a button that is being pressed.
 * @template Item
 * @param {Element} parent
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => HTMLElement} create
 * @param {(element: HTMLElement, item: Item) => void} update called for a new item, and whenever it has changed
 * @returns {(items: Item[]) => void}
 */
export function keyedList(parent, keyOf, create, update) {
  /** @type {Map<string, { state: string, element: HTMLElement }>} */
  let rows = new Map();

  /** @param {Item} item */
  function rowOf(item) {
    const row = rows.get(keyOf(item)) ?? { state: "", element: create(item) };
    const state = JSON.stringify(item);
    if (state !== row.state) update(row.element, item);
    row.state = state;
    return row;
  }

  return (items) => {
    const next = new Map(items.map((item) => [keyOf(item), rowOf(item)]));
    for (const [key, { element }] of rows) if (!next.has(key)) element.remove();
    rows = next;
    [...rows.values()].forEach(({ element }, index) => {
      if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
    });
  };
}

/** @param {Child[]} children */
function nodes(children) {
  return children
    .filter((child) => child !== false && child !== null && child !== undefined && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
}
