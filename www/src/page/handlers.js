// Attributes such as `onmessage`, for an object that stands in for one of the browser's.

// Taken before a framework can wrap them: the browser's own attributes pass through no wrapper.
const { addEventListener, removeEventListener } = EventTarget.prototype;

/**
 * Defines on `holder` an `on…` attribute for each type of event that `target` fires.
 * @param {object} holder
 * @param {EventTarget} target
 * @param {string[]} types
 */
export function defineHandlers(holder, target, types) {
  for (const type of types) {
    /** @type {Function | null} */
    let handler = null;
    /** @param {Event} event */
    const listener = (event) => handler?.call(target, event);
    Object.defineProperty(holder, `on${type}`, {
      configurable: true,
      get: () => handler,
      set(value) {
        handler = typeof value === "function" ? value : null;
        (handler ? addEventListener : removeEventListener).call(target, type, listener);
      },
    });
  }
  return holder;
}
