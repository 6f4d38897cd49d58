import { h } from "../dom.js";
import { count, number } from "../format.js";
import { figure } from "../widgets.js";
import { channelCards } from "./channels.js";
import { rateChart } from "./rate-chart.js";
import { isFailing } from "./webhooks.js";

/** @import { Api, Stats } from "../api.js" */
/** @import { Lookup } from "./find.js" */
/** @import { Endpoint } from "./webhooks.js" */

/** @type {{ name: string, note: string, read: (stats: Stats) => number }[]} */
const COUNTS = [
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
  const counts = COUNTS.map(({ name }) => figure(name));
  const refused = figure(h("a", { href: "#find" }, "Last refusal"));
  const failing = figure(h("a", { href: "#webhooks" }, "Failing webhooks"));
  for (const { element } of [refused, failing]) element.classList.add("wide");
  const chart = rateChart();
  const channels = channelCards(api);

  /** @param {Lookup} lookup */
  function showRefusal({ refusals: [latest] }) {
    const subject = [latest?.user, latest?.channels[0]].filter(Boolean).join(" on ");
    refused.showTime(latest?.at, subject || latest?.message);
  }

  /** @param {{ endpoints: Endpoint[] }} list */
  function showWebhooks({ endpoints }) {
    const troubled = endpoints.filter(isFailing);
    if (troubled.length > 0) failing.show(number(troubled.length), troubled[0].url, "bad");
    else failing.show("0", `Of ${count(endpoints.length, "endpoint")}`);
  }

  const figures = h("dl", { class: "figures four" }, ...[...counts, refused, failing].map(({ element }) => element));
  return {
    title: "Overview",
    summary: "This node’s connections, and the app’s events and channels.",
    element: h("div", { class: "stack" }, figures, chart.element, channels.element),
    observe(stats) {
      COUNTS.forEach(({ read, note }, index) => counts[index].show(number(read(stats)), note));
      chart.record(stats.events, performance.now());
    },
    async refresh() {
      await Promise.all([
        channels.refresh(),
        api.get("lookup").then(showRefusal),
        api.get("webhooks").then(showWebhooks),
      ]);
    },
  };
}
