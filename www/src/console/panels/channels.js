// The overview's list of occupied channels, and the members of the chosen one.
import { fill, h, keyedList } from "../dom.js";
import { count, number, reason } from "../format.js";
import { badge, card, choice, facts, input } from "../widgets.js";

/** @import { Api } from "../api.js" */

const ROWS = 200;
/** The API lists all channels at once, which is too much to ask each second of a large app. */
const LISTABLE = 5000;
const CACHED = /^(private-encrypted-|private-|presence-)?cache-/;

/** @param {string} channel */
export function kindOf(channel) {
  if (channel.startsWith("#")) return "user";
  if (channel.startsWith("private-encrypted-")) return "encrypted";
  if (channel.startsWith("private-")) return "private";
  return channel.startsWith("presence-") ? "presence" : "public";
}

/** @param {Api} api */
export function channelCards(api) {
  const prefix = input({ type: "search", placeholder: "Name starts with…", "aria-label": "Channel prefix" });
  const total = h("span", { class: "muted" });
  const list = h("ul", { class: "choices" });
  const remark = h("p", { class: "empty", hidden: true });
  const heading = h("span", {}, "Channel");
  const details = h("div", {}, h("p", { class: "empty" }, "Choose a channel to see its subscribers and members."));
  /** @type {string[]} */
  let names = [];
  let chosen = "";
  let occupied = 0;

  /** @type {(rows: { name: string, pressed: boolean }[]) => void} */
  const showRows = keyedList(
    list,
    (row) => row.name,
    ({ name, pressed }) => {
      const kind = kindOf(name);
      return choice(
        pressed,
        () => choose(name),
        h("code", {}, name),
        badge(kind, kind === "public" ? "neutral" : "accent"),
      );
    },
  );
  const drawList = () => showRows(names.slice(0, ROWS).map((name) => ({ name, pressed: name === chosen })));

  /** @param {string} name */
  function choose(name) {
    chosen = name;
    drawList();
    fill(heading, name);
    fill(details);
    loadDetails();
  }

  /** @param {string} text */
  function setRemark(text) {
    fill(remark, text);
    remark.hidden = !text;
  }

  async function loadList() {
    const wanted = prefix.value.trim();
    const listable = wanted !== "" || occupied <= LISTABLE;
    const query = wanted && `?${new URLSearchParams({ filter_by_prefix: wanted })}`;
    const { channels } = listable ? await api.call("GET", `channels${query}`) : { channels: {} };
    if (wanted !== prefix.value.trim()) return;
    names = Object.keys(channels).toSorted();
    drawList();
    fill(total, `${number(listable ? names.length : occupied)} ${wanted ? "matching" : "occupied"}`);
    if (!listable) setRemark("There are too many to list. Type the start of a name.");
    else if (names.length > ROWS) setRemark(`The first ${ROWS} are shown. Type the start of a name to see others.`);
    else if (names.length > 0) setRemark("");
    else setRemark(wanted ? "No occupied channel starts with that." : "No channel has a subscriber.");
  }

  async function loadDetails() {
    const name = chosen;
    const route = `channels/${encodeURIComponent(name)}`;
    const info = CACHED.test(name) ? "subscription_count,cache" : "subscription_count";
    const content = await Promise.all([
      api.call("GET", `${route}?info=${info}`),
      kindOf(name) === "presence" ? api.call("GET", `${route}/users`) : undefined,
    ]).then(
      ([state, roster]) => describe(state, roster?.users),
      (error) => h("p", { class: "empty" }, reason(error)),
    );
    if (name === chosen) fill(details, content);
  }

  return {
    element: h(
      "div",
      { class: "halves" },
      card("Channels", total, h("div", { class: "toolbar row" }, prefix), list, remark),
      card(heading, null, details),
    ),
    /** @param {number} channels how many are occupied */
    expect(channels) {
      occupied = channels;
    },
    async refresh() {
      await Promise.all([loadList(), chosen && loadDetails()]);
    },
  };
}

/**
 * @param {{ occupied: boolean, subscription_count?: number, cache?: { data: string } | null }} state
 * @param {{ id: string }[]} [members]
 */
function describe(state, members) {
  const entries = facts({
    State: state.occupied ? badge("Occupied", "good") : badge("Vacant"),
    Subscribers: number(state.subscription_count ?? 0),
    "Cached event": state.cache ? h("code", {}, state.cache.data) : state.cache === null && "None",
  });
  const roster = members && [
    h("h3", {}, count(members.length, "member"), members.length > ROWS && `, of whom ${ROWS} are shown`),
    h("ul", { class: "members row" }, ...members.slice(0, ROWS).map(({ id }) => h("li", {}, badge(id, "accent")))),
  ];
  return h("div", { class: "stack padded" }, h("dl", { class: "facts" }, ...entries), ...(roster ?? []));
}
