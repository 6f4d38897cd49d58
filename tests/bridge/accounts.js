// An app whose users can be let into private channels and put out again, for the tests of access.
import http from "node:http";
import { text } from "node:stream/consumers";
import { APP } from "../support/bridge.js";
import { channelAuth } from "../support/pusher.js";
import { listen as serve } from "../support/scope.js";

/**
 * Its auth endpoint signs any channel for the user in the `session` cookie, unless that user is in `barred`. `config`
 * gives a bridge that endpoint. While `pause` is a promise, an answer that is already decided waits for it.
 */
export async function startAccounts(t) {
  const accounts = { barred: new Set(), asked: 0, pause: undefined };
  accounts.sign = (user, socketId, channel) => {
    const member = channel.startsWith("presence-") ? { user_id: user } : undefined;
    return accounts.barred.has(user) ? undefined : channelAuth(APP, socketId, channel, member);
  };
  const server = http.createServer(async (request, response) => {
    const form = new URLSearchParams(await text(request));
    const [, user = "anyone"] = /session=(\w+)/.exec(request.headers.cookie ?? "") ?? [];
    const signed = accounts.sign(user, form.get("socket_id"), form.get("channel_name"));
    accounts.asked += 1;
    await accounts.pause;
    response.writeHead(signed ? 200 : 403).end(JSON.stringify(signed ?? {}));
  });
  accounts.config = { app: { auth_endpoint: await serve(t, server) } };
  return accounts;
}
