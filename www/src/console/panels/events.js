import { fill, h } from "../dom.js";
import { reason } from "../format.js";
import { Log, LOG_ROWS } from "../log.js";
import { blocks, fieldOf } from "../sse.js";
import { badge, button, card, field, form, input, Notice } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Entry } from "../log.js" */

const RETRY_MS = 2000;

/**
 * @param {Api} api
 * @returns {import("../main.js").Panel}
 */
export function eventsPanel(api) {
  const tail = tailCard(api);
  return {
    title: "Events",
    summary: "Every application and client event, as it happens.",
    element: h("div", { class: "split" }, publishCard(api), tail.element),
    refresh: tail.start,
  };
}

/** @param {Api} api */
function publishCard(api) {
  const channel = input({ required: true, placeholder: "orders" });
  const name = input({ required: true, placeholder: "order-shipped" });
  const data = h("textarea", { class: "mono", rows: 6, spellcheck: "false", placeholder: '{"order": 1042}' });
  const notice = new Notice();

  async function publish() {
    const event = { channel: channel.value.trim(), name: name.value.trim(), data: data.value };
    await api.call("POST", "events", event);
    return `Published ${event.name} to ${event.channel}.`;
  }

  const content = form(
    () => notice.report(publish),
    field("Channel", channel),
    field("Event", name),
    field("Data", data, "Sent exactly as typed, to real subscribers."),
    h("button", { class: "primary" }, "Publish"),
    notice.element,
  );
  return card("Publish", null, content);
}

/** @param {Api} api */
function tailCard(api) {
  const log = new Log("Events", "No events to show yet.");
  const filter = input({
    type: "search",
    placeholder: "Filter: word, or -word to hide",
    "aria-label": "Filter",
    input: redraw,
  });
  const prefix = input({ type: "search", placeholder: "Channel starts with…", "aria-label": "Channel prefix" });
  const pause = button("Pause", togglePause);
  const state = h("span");
  /** @type {Entry[]} */
  const recent = [];
  /** @type {AbortController | undefined} */
  let following;
  let paused = false;

  prefix.addEventListener("change", restart);

  /** @param {Entry} entry */
  function matches({ label, title, note = "", body = "", tone }) {
    const text = [label, title, note, body].join("\n").toLowerCase();
    const words = filter.value.toLowerCase().split(/\s+/);
    const fits = (/** @type {string} */ word) =>
      /^-./.test(word) ? !text.includes(word.slice(1)) : text.includes(word);
    // An interruption matters whatever the filter.
    return tone === "warn" || words.every(fits);
  }

  function redraw() {
    log.replace(recent.filter(matches));
  }

  function togglePause() {
    paused = !paused;
    fill(pause, paused ? "Resume" : "Pause");
    if (!paused) redraw();
  }

  function clear() {
    recent.length = 0;
    redraw();
  }

  /** @param {Entry} entry */
  function add(entry) {
    if (recent.push(entry) > LOG_ROWS) recent.shift();
    if (!paused && matches(entry)) log.add(entry);
  }

  function restart() {
    following?.abort();
    following = new AbortController();
    clear();
    fill(state, badge("Connecting"));
    follow(prefix.value.trim(), following.signal);
  }

  /**
   * @param {string} channels
   * @param {AbortSignal} signal
   */
  async function follow(channels, signal) {
    let opened = false;
    let cause = "The stream ended.";
    try {
      const response = await api.tail(channels, signal);
      opened = true;
      fill(state, badge("Listening", "good"));
      for await (const block of blocks(response)) {
        const envelope = JSON.parse(fieldOf(block, "data") ?? "{}");
        // Heartbeats and the greeting belong to no channel.
        if (envelope.channel) add(entryOf(envelope));
      }
    } catch (error) {
      if (!opened) cause = reason(error);
    }
    if (signal.aborted) return;
    fill(state, h("span", { class: "muted" }, `${cause} `), badge("Reconnecting", "warn"));
    if (opened) add({ time: new Date(), label: "Interrupted", tone: "warn", title: "Events may be missing here" });
    setTimeout(() => signal.aborted || follow(channels, signal), RETRY_MS);
  }

  const toolbar = h("div", { class: "toolbar row" }, prefix, filter, pause, button("Clear", clear));
  return {
    element: card("Tail", state, toolbar, log.element),
    /** The tail costs a connection and a copy of every event, so it waits for the panel's first visit. */
    start() {
      if (!following) restart();
    },
  };
}

/**
 * @param {{ event: string, channel: string, data: string, user_id?: string }} envelope
 * @returns {Entry}
 */
function entryOf({ event, channel, data, user_id: user }) {
  return { time: new Date(), label: channel, tone: "accent", title: event, note: user && `from ${user}`, body: data };
}
