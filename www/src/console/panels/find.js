// Answers "why does this user get nothing?": the connections and recent refusals of a user, a socket or a channel.
import { form, submitButton } from "../actions.js";
import { isMalformed } from "../api.js";
import { fill, h } from "../dom.js";
import { age, count, number, reason } from "../format.js";
import { table } from "../lists.js";
import { badge, card, input, noted, timeOf } from "../widgets.js";

/** @import { Api } from "../api.js" */

/**
 * @typedef {object} Subject
 * @property {string} node
 * @property {string | null} socket_id
 * @property {string | null} user
 * @property {string[]} channels
 */

/** @typedef {Subject & { transport: keyof typeof TRANSPORTS, backlog_bytes: number, age_seconds: number }} Connection */
/** @typedef {Subject & { at: number, count: number, cause: string, message: string }} Refusal */

/**
 * @typedef {object} Lookup
 * @property {number} nodes
 * @property {number} unanswered how many of the nodes
 * @property {boolean} truncated whether there are more connections than these
 * @property {Connection[]} connections
 * @property {Refusal[]} refusals newest first
 */

const TRANSPORTS = { sse: "Direct SSE", link: "On a link", websocket: "WebSocket" };

/**
 * A link to what is known of a user, a socket or a channel.
 * @param {string} subject
 * @param {string} [label]
 */
export function findLink(subject, label) {
  return h("a", { href: addressOf(subject) }, label ?? h("code", {}, subject));
}

/**
 * @param {Api} api
 * @returns {import("../main.js").Panel}
 */
export function findPanel(api) {
  const query = input({ type: "search", "aria-label": "User ID, socket ID or channel" });
  query.placeholder = "A user ID, a socket ID or a channel";
  const verdict = h("p", { class: "verdict" });
  const refusals = refusalTable();
  const connections = connectionTable();
  const connectionCard = card("Connections", null, connections.element);
  let subject = "";

  /** @param {string} wanted */
  function open(wanted) {
    subject = query.value = wanted;
    connectionCard.hidden = !subject;
    showNothing("Looking…", "Loading…");
  }

  async function refresh() {
    const asked = subject;
    try {
      const found = await api.get("lookup", { q: asked });
      if (asked === subject) show(found);
    } catch (error) {
      if (!isMalformed(error)) throw error;
      if (asked === subject) showNothing(reason(error), "Nothing was searched for.");
    }
  }

  /** @param {Lookup} found */
  function show(found) {
    fill(verdict, ...summarise(subject, found));
    refusals.show(found.refusals, { query: subject, empty: "No recent refusal." });
    connections.show(found.connections, { query: subject, empty: "No open connection matches." });
  }

  /**
   * @param {string} why
   * @param {string} empty in place of each list
   */
  function showNothing(why, empty) {
    fill(verdict, why);
    for (const list of [refusals, connections]) list.show([], { empty });
  }

  function search() {
    open(query.value);
    history.pushState(null, "", addressOf(subject));
    return refresh();
  }

  const submit = submitButton("Find");
  const controls = form({ submit, action: search }, h("div", { class: "row" }, query, submit), verdict);
  return {
    title: "Find",
    summary: "Why does this user get nothing? Connections and refusals, on every node.",
    element: h(
      "div",
      { class: "stack" },
      h("div", { class: "card" }, controls),
      card("Recent refusals", null, refusals.element),
      connectionCard,
    ),
    open,
    refresh,
  };
}

/** @param {string} subject */
function addressOf(subject) {
  return `#find/${encodeURIComponent(subject)}`;
}

/**
 * @param {string} subject
 * @param {Lookup} found
 */
function summarise(subject, { nodes, unanswered, truncated, connections, refusals }) {
  const missing = unanswered > 0 && badge(`${number(unanswered)} of ${count(nodes, "node")} did not answer`, "bad");
  if (!subject)
    return ["These are the app’s latest refusals. Search to narrow them, and to see connections. ", missing];
  const open = `${truncated ? "more than " : ""}${count(connections.length, "open connection")}`;
  const refused = refusals.reduce((sum, refusal) => sum + refusal.count, 0);
  // A user's id may start or end with a space, but so may a careless paste.
  const trimmed = subject.trim();
  const other = trimmed !== subject && findLink(trimmed, "Search without the spaces around it.");
  return [`“${subject}” has ${open} and ${count(refused, "recent refusal")}. `, missing, other];
}

function refusalTable() {
  return table(
    {
      Time: (/** @type {Refusal} */ { at, count: times }) => noted(timeOf(at), times > 1 && `${number(times)} times`),
      Reason: ({ cause, message }) =>
        h("div", { class: "wide" }, badge(cause.replaceAll("_", " "), "bad"), " ", message),
      User: ({ user }) => user && findLink(user),
      Channels: ({ channels }) => channelLinks(channels),
      Socket: socketOf,
    },
    ({ node, cause, message, socket_id: socket, user, channels }) =>
      JSON.stringify([node, cause, message, socket, user, channels]),
  );
}

function connectionTable() {
  return table(
    {
      Socket: (/** @type {Connection} */ connection) => socketOf(connection),
      User: ({ user }) => (user ? findLink(user) : "Not signed in"),
      Channels: ({ channels }) => channelLinks(channels) || "None",
      Transport: ({ transport }) => TRANSPORTS[transport],
      Age: ({ age_seconds: seconds }) => h("span", { class: "short" }, age(seconds * 1000)),
      Unread: ({ backlog_bytes: bytes }) => (bytes > 0 ? badge(count(bytes, "byte"), "warn") : "Nothing"),
    },
    ({ node, socket_id: socket }) => `${node} ${socket}`,
  );
}

/** @param {Subject} subject */
function socketOf({ socket_id: socket, node }) {
  return noted(socket && findLink(socket), `Node ${node}`);
}

/** @param {string[]} channels */
function channelLinks(channels) {
  return channels.length > 0 && h("ul", {}, ...channels.map((channel) => h("li", {}, findLink(channel))));
}
