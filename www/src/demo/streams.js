// The part that stands for your app: plain EventSources, which know nothing of the gateway.

/** @typedef {{ url: string, purpose: string, open: boolean }} Stream */

/**
 * @param {string} key the app's public key
 * @param {string} tab this tab's id
 * @param {{ changed: () => void, message: (text: string, own: boolean) => void }} listener
 * @returns {Stream[]} kept up to date
 */
export function openStreams(key, tab, listener) {
  /**
   * @param {string} channel
   * @param {string} purpose
   */
  function open(channel, purpose) {
    const source = new EventSource(`../app/${encodeURIComponent(key)}/sse?channel=${channel}`);
    const stream = { url: source.url.slice(location.origin.length), purpose, open: false };
    source.onopen = source.onerror = () => {
      stream.open = source.readyState === EventSource.OPEN;
      listener.changed();
    };
    return { source, stream };
  }

  const everyone = open("demo", "Messages for every tab");
  everyone.source.onmessage = (event) => listener.message(event.data, false);

  const own = open(`demo-tab-${tab}`, "Messages for this tab alone");
  own.source.onmessage = (event) => listener.message(event.data, true);

  const clock = open("demo-clock", "The server’s clock");
  clock.source.addEventListener("tick", (event) => {
    clock.stream.purpose = `The server’s clock: tick ${JSON.parse(event.data).n}`;
    listener.changed();
  });

  return [everyone.stream, own.stream, clock.stream];
}
