// Signing in and out. A token lasts as long as the tab, and leaves the address bar as soon as it is read.
import { form, submitButton } from "./actions.js";
import { Api, IS_PROXY, isRefused, ROOT } from "./api.js";
import { h } from "./dom.js";
import { reason } from "./format.js";
import { field, input, Notice } from "./widgets.js";

/**
 * @typedef {object} Saved what the tab keeps across a reload
 * @property {string} [app]
 * @property {string} [token] the app's
 * @property {string} [adminToken] the node's
 * @property {string} [problem] why the last session ended
 */

/** @typedef {{ id: string, api: Api }} AppSession */

/** Nodes behind two prefixes of one origin must not be sent each other's tokens. */
const STORAGE_KEY = `tabwire-console-v1:${ROOT.pathname}`;

const TOKEN_HINT = IS_PROXY
  ? "For the proxy, give admin_token and no ID, or open the link that “tabwire proxy” printed when it started."
  : "The app’s api_token. Or give the node’s admin_token and no ID.";

/**
 * Uses the credentials in a link or those of this tab, else asks until the node accepts some.
 * @returns {Promise<AppSession | undefined>} nothing for an operator who gave the admin token alone
 */
export async function signIn() {
  addEventListener("hashchange", () => linked() && location.reload());
  // The back/forward cache would bring a page back with its token, whatever has happened since.
  addEventListener("pagehide", () => (document.body.hidden = true));
  addEventListener("pageshow", (event) => event.persisted && location.reload());

  const { app = "", token, adminToken, problem = "" } = linked() ?? saved();
  if (linked()) history.replaceState(null, "", location.pathname);
  const known = app ? token : adminToken;
  if (!known) return ask(app, problem);
  return verify(app, known).catch((error) => ask(app, reason(error)));
}

export function signOut() {
  sessionStorage.removeItem(STORAGE_KEY);
  location.reload();
}

/** Ends a session whose token the node has stopped taking, and says so on the sign-in form. */
export function signOutRevoked() {
  const problem = "You were signed out: the node no longer accepts that token. It may have been replaced.";
  save({ app: saved().app, problem });
  location.reload();
}

/** The node's admin API, if this tab has its token. */
export function adminApi() {
  const { adminToken } = saved();
  return adminToken ? new Api("admin/", adminToken) : undefined;
}

/** @param {string} adminToken kept if the node accepts it */
export async function signInAsAdmin(adminToken) {
  await new Api("admin/", adminToken).reach("fleet").catch((error) => {
    throw isRefused(error, 401) ? new Error("That is not this node’s admin token.") : error;
  });
  save({ ...saved(), adminToken });
}

export function forgetAdminToken() {
  save({ ...saved(), adminToken: undefined });
}

export function brand() {
  return h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "Tabwire");
}

/** @returns {Saved} */
function saved() {
  return JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "{}");
}

/** @param {Saved} state */
function save(state) {
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(state));
}

/** @returns {Saved | undefined} */
function linked() {
  // A plus sign in a pasted base64 token is not a space.
  const { app, token } = Object.fromEntries(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")));
  if (!token) return undefined;
  return app ? { app, token } : { adminToken: token };
}

/**
 * @param {string} app empty if the token is the node's admin token
 * @param {string} token
 * @returns {Promise<AppSession | undefined>}
 */
async function verify(app, token) {
  if (!app) {
    await signInAsAdmin(token);
    save({ adminToken: token });
    return undefined;
  }
  const api = new Api(`apps/${encodeURIComponent(app)}/`, token);
  await api.reach("stats").catch((error) => {
    if (isRefused(error, 404)) throw new Error(`This node has no app with the ID “${app}”.`);
    if (!isRefused(error, 401)) throw error;
    sessionStorage.removeItem(STORAGE_KEY);
    throw new Error(`That is not the API token of app “${app}”, or the app has none.`);
  });
  save({ app, token, adminToken: saved().adminToken });
  return { id: app, api };
}

/**
 * @param {string} lastApp
 * @param {string} problem
 * @returns {Promise<AppSession | undefined>}
 */
function ask(lastApp, problem) {
  const app = input({ value: lastApp, autocomplete: "username" });
  const token = input({ required: true, type: "password", autocomplete: "current-password" });
  const submit = submitButton("Sign in");
  const notice = new Notice();
  notice.say(problem, "bad");
  return new Promise((resolve) => {
    const action = async () => resolve(await verify(app.value.trim(), token.value.trim()));
    const content = form(
      { submit, action, notice },
      h("h1", {}, "Sign in to the console"),
      field("App ID", app),
      field("API token", token, TOKEN_HINT),
      submit,
    );
    document.body.replaceChildren(h("main", { class: "sign-in stack" }, brand(), h("div", { class: "card" }, content)));
    (lastApp ? token : app).focus();
  });
}
