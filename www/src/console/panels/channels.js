// The overview's list of the busiest channels, and the state of the chosen one.
import { isMalformed } from "../api.js";
import { fill, h } from "../dom.js";
import { age, count, number, reason } from "../format.js";
import { choices } from "../lists.js";
import { channelIn, isCached, kindOf } from "../names.js";
import { badge, card, facts, input, select } from "../widgets.js";
import { findLink } from "./find.js";

/** @import { Api } from "../api.js" */
/** @typedef {{ name: string, subscribers: number, events: number }} Channel `events` are those of the last 30 to 60 s */
/** @typedef {{ name: string, data: string, age_seconds: number }} CachedEvent */

const MEMBERS = 200;

/** @param {Api} api */
export function channelCards(api) {
  const prefix = input({ type: "search", placeholder: "Name starts with…", "aria-label": "Channel prefix" });
  const order = select({ subscribers: "Most subscribers", events: "Most events" });
  order.ariaLabel = "Order";
  const total = h("span", { class: "muted" });
  const heading = h("span", {}, "Channel");
  const details = h("div", {}, h("p", { class: "empty" }, "Choose a channel to see its subscribers and members."));
  const detailCard = card(heading, null, details);
  const list = choices((/** @type {Channel & { chosen: boolean }} */ { name }) => name, rowOf, choose);
  /** @type {Channel[]} */
  let busiest = [];
  let listed = "";
  let chosen = "";

  const query = () => ({ prefix: channelIn(prefix), order: order.value });

  function drawList() {
    const rows = busiest.map((channel) => ({ ...channel, chosen: channel.name === chosen }));
    const empty = channelIn(prefix) ? "No channel in use starts with that." : "No channel is in use.";
    list.show(rows, { query: listed, empty });
  }

  /** @param {string} name */
  async function choose(name) {
    chosen = name;
    drawList();
    fill(heading, name);
    fill(details, h("p", { class: "empty" }, "Loading…"));
    await loadDetails();
    // On a narrow screen the details are below the list.
    detailCard.scrollIntoView({ block: "nearest" });
  }

  async function loadList() {
    const wanted = query();
    const answer = await api.get("busiest", wanted).catch((error) => {
      if (!isMalformed(error)) throw error;
      return { channels: [], total: 0 };
    });
    if (JSON.stringify(wanted) !== JSON.stringify(query())) return;
    busiest = answer.channels;
    listed = JSON.stringify(wanted);
    drawList();
    const part = answer.total > busiest.length && `The busiest ${busiest.length} of `;
    fill(total, part, `${number(answer.total)} ${wanted.prefix ? "matching" : "in use"}`);
  }

  async function loadDetails() {
    const name = chosen;
    const route = `channels/${encodeURIComponent(name)}`;
    const content = await Promise.all([
      subscribersOf(api, name),
      isCached(name) ? api.get(`${route}/cached`) : undefined,
      kindOf(name) === "presence" ? api.get(`${route}/users`) : undefined,
    ]).then(
      ([subscribers, cached, roster]) => describe(name, subscribers, cached?.event, roster?.users),
      (error) => h("p", { class: "empty" }, reason(error)),
    );
    if (name === chosen) fill(details, content);
  }

  const channels = card("Busiest channels", total, h("div", { class: "toolbar row" }, prefix, order), list.element);
  return {
    element: h("div", { class: "halves" }, channels, detailCard),
    async refresh() {
      await Promise.all([loadList(), chosen && loadDetails()]);
    },
  };
}

/**
 * @param {Api} api
 * @param {string} name
 * @returns {Promise<number>}
 */
async function subscribersOf(api, name) {
  // These are valid names, but a browser takes them out of a URL's path.
  if (name === "." || name === "..") {
    const { channels } = await api.get("busiest", { prefix: name });
    return channels.find((/** @type {Channel} */ channel) => channel.name === name)?.subscribers ?? 0;
  }
  const state = await api.get(`channels/${encodeURIComponent(name)}`, { info: "subscription_count" });
  return state.subscription_count ?? 0;
}

/** @param {Channel} channel */
function rowOf({ name, subscribers, events }) {
  const kind = kindOf(name);
  return [
    h("code", {}, name),
    kind !== "public" && badge(kind, "accent"),
    h(
      "span",
      { class: "counts short" },
      count(subscribers, "subscriber"),
      h("small", {}, count(events, "recent event")),
    ),
  ];
}

/**
 * @param {string} name
 * @param {number} subscribers
 * @param {CachedEvent | null} [cache]
 * @param {{ id: string }[]} [members]
 */
function describe(name, subscribers, cache, members) {
  const entries = facts({
    State: subscribers > 0 ? badge("Occupied", "good") : badge("Vacant"),
    Subscribers: number(subscribers),
    Connections: findLink(name, "Show them, with any refusals"),
    "Cached event": cache ? `${cache.name}, ${age(cache.age_seconds * 1000)} old` : cache === null && "None",
    "Its data": cache && h("code", {}, cache.data),
  });
  const roster = members && [
    h("h3", {}, count(members.length, "member"), members.length > MEMBERS && `, of whom ${MEMBERS} are shown`),
    h("ul", { class: "members row" }, ...members.slice(0, MEMBERS).map(({ id }) => h("li", {}, findLink(id)))),
  ];
  return h("div", { class: "stack padded" }, h("dl", { class: "facts" }, ...entries), ...(roster ?? []));
}
