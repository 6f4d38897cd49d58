// Signing in and out. The token lasts as long as the tab, and leaves the address bar as soon as it is read.
import { Api, ApiError, BRIDGE } from "./api.js";
import { h } from "./dom.js";
import { reason } from "./format.js";
import { field, form, input, Notice } from "./widgets.js";

/** @import { Stats } from "./api.js" */
/** @typedef {{ app: string, token: string }} Credentials */
/** @typedef {{ api: Api, stats: Stats }} Session */

/** Bridges behind two prefixes of one origin must not be sent each other's tokens. */
const STORAGE_KEY = `tabwire-console-v1:${BRIDGE.pathname}`;

/** Uses the credentials in a link or those of this tab, else asks until the bridge accepts some. */
export async function signIn() {
  addEventListener("hashchange", () => linked() && location.reload());
  const known = linked() ?? JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "null");
  if (linked()) history.replaceState(null, "", location.pathname);
  if (!known) return ask("", "");
  return verify(known).catch((error) => ask(known.app, reason(error)));
}

export function signOut() {
  sessionStorage.removeItem(STORAGE_KEY);
  location.reload();
}

/** @returns {Credentials | undefined} */
function linked() {
  // A plus sign in a pasted base64 token is not a space.
  const { app, token } = Object.fromEntries(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")));
  return app && token ? { app, token } : undefined;
}

/**
 * @param {Credentials} credentials
 * @returns {Promise<Session>}
 */
async function verify(credentials) {
  if (!/^[ -~]+$/.test(credentials.token)) throw new Error("An API token holds ASCII characters only.");
  const api = new Api(credentials);
  const stats = await api.stats().catch((error) => {
    if (error instanceof ApiError && error.status === 401) sessionStorage.removeItem(STORAGE_KEY);
    throw error;
  });
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(credentials));
  return { api, stats };
}

/**
 * @param {string} lastApp
 * @param {string} problem
 * @returns {Promise<Session>}
 */
function ask(lastApp, problem) {
  const app = input({ required: true, value: lastApp, autocomplete: "username" });
  const token = input({ required: true, type: "password", autocomplete: "current-password" });
  const notice = new Notice();
  notice.say(problem, "bad");
  return new Promise((resolve) => {
    const content = form(
      () => notice.report(async () => resolve(await verify({ app: app.value.trim(), token: token.value.trim() }))),
      h("h1", {}, "Sign in to the console"),
      field("App ID", app),
      field("API token", token, "The app’s api_token in the bridge’s configuration."),
      notice.element,
      h("button", { class: "primary" }, "Sign in"),
    );
    document.body.replaceChildren(h("main", { class: "sign-in stack" }, brand(), h("div", { class: "card" }, content)));
    (lastApp ? token : app).focus();
  });
}

export function brand() {
  return h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "Tabwire");
}
