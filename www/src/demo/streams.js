// The part that stands for your app: plain EventSources, which know nothing of the gateway.
import { findApp, RETRY_MS } from "./app.js";

/** @typedef {{ url: string, purpose: string, open: boolean }} Stream */

/**
 * @typedef {object} Listener
 * @property {() => void} changed
 * @property {(text: string, own: boolean) => void} message
 * @property {(channel: string) => void} gap some of its messages may have been missed
 */

/**
 * @param {string} key the app's public key
 * @param {string} tab this tab's id
 * @param {Record<string, string>} cursors where each channel was left off, kept up to date
 * @param {Listener} listener
 * @returns {Stream[]} kept up to date
 */
export function openStreams(key, tab, cursors, listener) {
  /**
   * @param {string} channel
   * @param {string} purpose
   * @param {Record<string, (event: MessageEvent) => void>} handlers by event name
   */
  function follow(channel, purpose, handlers) {
    const stream = { url: "", purpose, open: false };

    /** @param {string} currentKey */
    function open(currentKey) {
      const url = new URL(`../app/${encodeURIComponent(currentKey)}/sse?channel=${channel}`, location.href);
      stream.url = url.pathname + url.search;
      if (cursors[channel]) url.searchParams.set("last_event_id", cursors[channel]);
      const source = new EventSource(url);
      for (const [name, handler] of Object.entries(handlers)) source.addEventListener(name, handler);
      source.onopen = source.onerror = () => {
        stream.open = source.readyState === EventSource.OPEN;
        listener.changed();
        // An EventSource retries a lost connection by itself, but gives up on an error page, such as a proxy's 502.
        if (source.readyState === EventSource.CLOSED) setTimeout(async () => open((await findApp()).key), RETRY_MS);
      };
    }

    open(key);
    return stream;
  }

  /**
   * @param {string} channel
   * @param {string} purpose
   * @param {boolean} own
   */
  function followMessages(channel, purpose, own) {
    const advance = (/** @type {MessageEvent} */ event) => (cursors[channel] = event.lastEventId);
    return follow(channel, purpose, {
      "pusher:connection_established": advance,
      "tabwire:gap": () => listener.gap(channel),
      message(event) {
        advance(event);
        listener.message(event.data, own);
      },
    });
  }

  const everyone = followMessages("demo", "Messages for every tab", false);
  const own = followMessages(`demo-tab-${tab}`, "Messages for this tab alone", true);
  const clock = follow("demo-clock", "The server’s clock", {
    tick(event) {
      clock.purpose = `The server’s clock: tick ${JSON.parse(event.data).n}`;
      listener.changed();
    },
  });
  return [everyone, own, clock];
}
