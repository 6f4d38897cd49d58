// The app's events as they happen, with a filter and a pause.
import { button, toggle } from "../actions.js";
import { isMalformed } from "../api.js";
import { fill, h } from "../dom.js";
import { count, reason } from "../format.js";
import { Log, LOG_ROWS } from "../log.js";
import { channelIn } from "../names.js";
import { readEvents } from "../sse.js";
import { badge, card, input } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @typedef {import("../log.js").Entry & { channel?: string }} Row one with no channel is a remark about the tail */

const RETRY_MS = 2000;
/** The bridge is given a new prefix once typing has stopped for this long. */
const TYPING_MS = 400;
const INTERRUPTED = "Events may be missing here";

/** @param {Api} api */
export function tailCard(api) {
  const log = new Log("Events", "No events to show yet.");
  const prefix = input({ type: "search", placeholder: "Channel starts with…", "aria-label": "Channel prefix" });
  const filter = input({ type: "search", placeholder: "Filter: word, or -word to hide", "aria-label": "Filter" });
  const pause = toggle("Pause", pauseOrResume);
  const state = h("span");
  const pauseNote = h("span");
  /** @type {Row[]} */
  const recent = [];
  /** @type {Row[]} Older rows, which the filter was showing when newer ones took their place. */
  const found = [];
  const rows = () => [...found, ...recent];
  /** @type {{ rows: Row[], arrivals: number } | undefined} The rows as they were when Pause was pressed. */
  let paused;
  /** @type {AbortController | undefined} */
  let following;
  let typing = 0;

  filter.addEventListener("input", redraw);
  prefix.addEventListener("input", () => {
    redraw();
    clearTimeout(typing);
    typing = setTimeout(changePrefix, TYPING_MS);
  });

  /** @param {Row} row */
  function matches({ channel, title, note = "", body = "" }) {
    if (channel === undefined) return true;
    const text = [channel, title, note, body].join("\n").toLowerCase();
    const words = filter.value.toLowerCase().split(/\s+/);
    const fits = (/** @type {string} */ word) =>
      /^-./.test(word) ? !text.includes(word.slice(1)) : text.includes(word);
    return channel.startsWith(channelIn(prefix)) && words.every(fits);
  }

  function redraw() {
    log.replace((paused?.rows ?? rows()).filter(matches));
    drawPauseNote();
  }

  function drawPauseNote() {
    fill(pauseNote, paused && badge(`Paused: ${count(paused.arrivals, "new event")}`, "warn"));
  }

  function pauseOrResume() {
    paused = pause.isOn() ? { rows: rows(), arrivals: 0 } : undefined;
    redraw();
  }

  function clear() {
    recent.length = 0;
    found.length = 0;
    if (paused) paused.rows = [];
    redraw();
  }

  /** @param {Row} row */
  function add(row) {
    recent.push(row);
    const oldest = recent.length > LOG_ROWS && recent.shift();
    if (oldest && filter.value.trim() && matches(oldest)) found.push(oldest);
    if (found.length > LOG_ROWS) found.shift();
    if (!paused && matches(row)) log.add(row);
    if (paused && row.channel) paused.arrivals += 1;
    drawPauseNote();
  }

  function markInterruption() {
    if (recent.at(-1)?.title === INTERRUPTED) return;
    add({ time: new Date(), label: "Interrupted", tone: "warn", title: INTERRUPTED });
  }

  function changePrefix() {
    const channels = channelIn(prefix) ? `channels that start with “${channelIn(prefix)}”` : "all channels";
    add({ time: new Date(), label: "From here", tone: "neutral", title: `Following ${channels}` });
    restart();
  }

  function restart() {
    following?.abort();
    following = new AbortController();
    fill(state, badge("Connecting"));
    follow(channelIn(prefix), following.signal);
  }

  /**
   * @param {string} channels
   * @param {AbortSignal} signal
   */
  async function follow(channels, signal) {
    let cause = "The stream ended.";
    try {
      const response = await api.tail(channels, signal);
      fill(state, badge("Listening", "good"));
      await readEvents(response, { onEvent: receive }).catch(() => (cause = "The stream was cut."));
    } catch (error) {
      if (isMalformed(error)) return fill(state, h("span", { class: "muted" }, reason(error)), badge("Stopped", "bad"));
      cause = reason(error);
    }
    if (signal.aborted) return;
    fill(state, h("span", { class: "muted" }, `${cause} `), badge("Reconnecting", "warn"));
    markInterruption();
    setTimeout(() => signal.aborted || follow(channels, signal), RETRY_MS);
  }

  /** @param {{ data: string }} message */
  function receive(message) {
    const { event, channel, data, user_id: user } = JSON.parse(message.data);
    const note = user && `from ${user}`;
    if (event === "tabwire:gap") markInterruption();
    else if (channel)
      add({ time: new Date(), channel, label: channel, tone: "accent", title: event, note, body: data });
  }

  const toolbar = h("div", { class: "toolbar row" }, prefix, filter, pause.element, button("Clear", clear, "small"));
  return {
    element: card("Tail", h("span", { class: "row" }, pauseNote, state), toolbar, log.element),
    /** The tail costs a connection and a copy of every event, so it waits for the panel's first visit. */
    start() {
      if (!following) restart();
    },
  };
}
