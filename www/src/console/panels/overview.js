import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { channelCards } from "./channels.js";
import { rateChart } from "./rate-chart.js";

/** @import { Api, Stats } from "../api.js" */

/** @type {{ name: string, note: string, read: (stats: Stats) => number }[]} */
const FIGURES = [
  { name: "Links", note: "One for each browser", read: (stats) => stats.connections.link },
  { name: "Direct SSE", note: "Without the gateway", read: (stats) => stats.connections.sse },
  { name: "WebSockets", note: "Pusher clients", read: (stats) => stats.connections.websocket },
  { name: "Streams", note: "On all connections", read: (stats) => stats.streams },
];

/**
 * @param {Api} api
 * @returns {import("../main.js").Panel}
 */
export function overviewPanel(api) {
  const values = FIGURES.map(() => h("dd", { class: "value" }));
  const figures = FIGURES.map(({ name, note }, index) =>
    h("div", { class: "card figure" }, h("dt", {}, name), values[index], h("dd", { class: "muted" }, note)),
  );
  const chart = rateChart();
  const channels = channelCards(api);
  return {
    title: "Overview",
    summary: "This node’s connections, and the app’s events and channels.",
    element: h("div", { class: "stack" }, h("dl", { class: "figures" }, ...figures), chart.element, channels.element),
    observe(stats) {
      FIGURES.forEach(({ read }, index) => fill(values[index], number(read(stats))));
      chart.record(stats.events, performance.now());
      channels.expect(stats.channels);
    },
    refresh: channels.refresh,
  };
}
