// Changes to the browser's own objects. Each is a Proxy, which keeps the name, length and source text of the original.

/**
 * Puts `around` in the place of a method. It gets the receiver, the arguments, and a function that calls the original.
 * @param {any} owner
 * @param {string} name
 * @param {(self: any, args: any[], proceed: () => any) => any} around
 * @returns {() => void} Undoes it, unless other code has patched the method since.
 */
export function patchMethod(owner, name, around) {
  const original = owner[name];
  const patched = new Proxy(original, {
    apply: (_, self, args) => around(self, args, () => Reflect.apply(original, self, args)),
  });
  owner[name] = patched;
  return () => {
    if (owner[name] === patched) owner[name] = original;
  };
}

/**
 * Redirects an attribute to the object that `find` gives for the receiver, where it gives one.
 * @param {object} prototype
 * @param {string} name
 * @param {(self: any) => any} find
 */
export function patchAttribute(prototype, name, find) {
  const { get, set } = /** @type {PropertyDescriptor} */ (Object.getOwnPropertyDescriptor(prototype, name));
  /** @type {(accessor: any, redirect: (other: any, value: unknown) => unknown) => any} */
  const patch = (accessor, redirect) =>
    accessor &&
    new Proxy(accessor, {
      apply(_, self, args) {
        const other = find(self);
        return other ? redirect(other, args[0]) : Reflect.apply(accessor, self, args);
      },
    });
  Object.defineProperty(prototype, name, {
    get: patch(get, (other) => other[name]),
    set: patch(set, (other, value) => (other[name] = value)),
  });
}

/**
 * Replaces a global class. `instanceof`, subclasses and `constructor` work as before.
 * @param {"EventSource" | "WebSocket" | "XMLHttpRequest"} name
 * @param {(args: any[], newTarget: Function) => object} construct
 */
export function patchConstructor(name, construct) {
  const patched = new Proxy(window[name], { construct: (_, args, newTarget) => construct(args, newTarget) });
  patched.prototype.constructor = patched;
  Object.assign(window, { [name]: patched });
}
