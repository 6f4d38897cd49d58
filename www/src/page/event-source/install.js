// Patches `EventSource`, so that each of its objects has a `Stream` behind it.
import { defineHandlers } from "../handlers.js";
import { patchAttribute, patchConstructor, patchMethod } from "../patch.js";
import { Stream } from "./stream.js";

const EVENT_TYPES = ["open", "message", "error"];

/** @type {WeakMap<object, Stream>} */
const streams = new WeakMap();

/**
 * Holds the `on…` attributes of the objects that the browser's constructor did not make.
 * @type {WeakMap<object, object>}
 */
const handlers = new WeakMap();

/** @param {import("../worker/gateway.js").Gateway} gateway */
export function installEventSource(gateway) {
  /** @type {Set<Stream>} */
  const open = new Set();
  const page = { native: nativeParts(), gateway, onClosed: (/** @type {Stream} */ stream) => open.delete(stream) };
  let hasStandIns = false;

  patchPrototype();
  patchConstructor("EventSource", (args, newTarget) => {
    if (args.length === 0 || !isHttp(args[0])) return Reflect.construct(page.native.Class, args, newTarget);
    const request = { url: String(args[0]), withCredentials: Boolean(args[1]?.withCredentials), newTarget };
    const stream = new Stream(page, request);
    streams.set(stream.source, stream);
    open.add(stream);
    if (!stream.isGenuine) {
      handlers.set(stream.source, defineHandlers({}, stream.source, EVENT_TYPES));
      // Until a gateway names its events, a stand-in gets only those that it is seen to be asked for.
      if (!hasStandIns) watchListeners(EventTarget.prototype);
      hasStandIns = true;
    }
    return stream.source;
  });
  patchMethod(window, "stop", (_self, _args, proceed) => {
    for (const stream of open) stream.expectStop();
    return proceed();
  });

  gateway.addEventListener("available", () => open.forEach((stream) => stream.moveIfEarly()));
  gateway.addEventListener("enabled", () => open.forEach((stream) => void stream.moveToGateway()));
}

/** @returns {import("./stream.js").Native} */
function nativeParts() {
  const { readyState, url, close } = Object.getOwnPropertyDescriptors(EventSource.prototype);
  return {
    Class: EventSource,
    readyState: (source) => readyState.get?.call(source) ?? EventSource.CLOSED,
    url: (source) => url.get?.call(source) ?? "",
    close: (source) => close.value?.call(source),
  };
}

function patchPrototype() {
  const { prototype } = EventSource;
  for (const name of ["url", "withCredentials", "readyState"]) {
    patchAttribute(prototype, name, (source) => streams.get(source));
  }
  for (const type of EVENT_TYPES) patchAttribute(prototype, `on${type}`, (source) => handlers.get(source));
  patchMethod(prototype, "close", (source, _args, proceed) => {
    const stream = streams.get(source);
    return stream ? stream.close() : proceed();
  });
  Object.defineProperty(prototype, "addEventListener", {
    configurable: true,
    writable: true,
    // It looks the inherited method up at each call, since a framework may yet replace that.
    value: function addEventListener(/** @type {Parameters<EventTarget["addEventListener"]>} */ ...args) {
      return EventTarget.prototype.addEventListener.apply(this, args);
    },
  });
  watchListeners(prototype);
}

/** @param {object} prototype */
function watchListeners(prototype) {
  for (const name of ["addEventListener", "when"].filter((method) => Object.hasOwn(prototype, method))) {
    patchMethod(prototype, name, (target, [type], proceed) => {
      streams.get(target)?.listenFor(String(type));
      return proceed();
    });
  }
}

/**
 * No worker sees other kinds of URL, and the browser has its own error for a bad one.
 * @param {any} url
 */
function isHttp(url) {
  try {
    return /^https?:$/.test(new URL(url, document.baseURI).protocol);
  } catch {
    return false;
  }
}
