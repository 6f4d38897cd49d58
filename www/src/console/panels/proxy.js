// What the proxy on this node carries, what it does not and why, and how the app behind it fares.
import { forAdmin } from "../admin.js";
import { fill, h } from "../dom.js";
import { count, number } from "../format.js";
import { table } from "../lists.js";
import { card, figure, names, noted, Notice, timeOf } from "../widgets.js";

/**
 * @typedef {object} Route
 * @property {string} route a method and a path
 * @property {boolean} carried
 * @property {string | null} reason why it is not
 * @property {number} open
 * @property {number} total
 */

/** @typedef {{ at: number, count: number, target: string, route: string, message: string }} Failure */

/**
 * @typedef {object} Status
 * @property {string[]} targets
 * @property {number} requests since the node started
 * @property {number} links
 * @property {number} streams
 * @property {Route[]} routes
 * @property {Failure[]} failures newest first
 */

const SWITCHED_OFF = "The switch in Fleet is off, so browsers keep their streams on connections of their own.";

/** @returns {import("../main.js").Panel} */
export function proxyPanel() {
  const links = figure("Links");
  const streams = figure("Streams carried");
  const left = figure("Not carried");
  const failed = figure("Last failure");
  const warning = new Notice();
  const traffic = h("p", { class: "muted verdict" }, "Loading…");
  const carried = routeTable({});
  const notCarried = routeTable({ Reason: ({ reason }) => h("div", { class: "wide" }, reason) });
  const failures = failureTable();

  /** @param {Status} status */
  function show(status) {
    const routes = status.routes.toSorted((a, b) => b.open - a.open || a.route.localeCompare(b.route));
    const others = routes.filter((route) => !route.carried);
    const held = others.reduce((sum, route) => sum + route.open, 0);

    fill(traffic, `${count(status.requests, "request")} passed to `, names(status.targets), " since the start.");
    links.show(number(status.links), "Open now");
    streams.show(number(status.streams), "On those links");
    left.show(number(held), "A connection each", held > 0 ? "warn" : undefined);
    failed.showTime(status.failures[0]?.at, status.failures[0]?.route);
    carried.show(
      routes.filter((route) => route.carried),
      { empty: "No stream has been carried yet. Open a page of the app through the proxy." },
    );
    notCarried.show(others, { empty: "No other answer has held a connection." });
    failures.show(status.failures, { empty: "The app has answered every request." });
  }

  /** @param {import("../api.js").Api} api */
  async function read(api) {
    const [status, fleet] = await Promise.all([api.get("proxy"), api.get("fleet")]);
    show(status);
    warning.say(fleet.enabled ? "" : SWITCHED_OFF, "warn");
  }

  const content = h(
    "div",
    { class: "stack compact" },
    warning.element,
    h("dl", { class: "figures four" }, links.element, streams.element, left.element, failed.element),
    traffic,
    card("Carried", null, carried.element),
    card("Holding a connection, and not carried", null, notCarried.element),
    card("The app’s failures", null, failures.element),
  );
  return {
    title: "Proxy",
    summary: "This node’s own counts. A link is one connection, which carries the streams of all a browser’s tabs.",
    ...forAdmin("Open the proxy", content, read),
  };
}

/** @param {Record<string, (route: Route) => import("../dom.js").Child>} extraColumns */
function routeTable(extraColumns) {
  return table(
    {
      Route: (/** @type {Route} */ { route }) => h("code", {}, route),
      ...extraColumns,
      "Open now": ({ open }) => number(open),
      "In all": ({ total }) => number(total),
    },
    ({ route, reason }) => JSON.stringify([route, reason]),
  );
}

function failureTable() {
  return table(
    {
      Time: (/** @type {Failure} */ { at, count: times }) => noted(timeOf(at), times > 1 && `${number(times)} times`),
      Route: ({ route, target }) => noted(h("code", {}, route), target),
      Failure: ({ message }) => h("div", { class: "wide" }, message),
    },
    ({ target, route, message }) => JSON.stringify([target, route, message]),
  );
}
