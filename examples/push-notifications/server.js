// Sends a note to a user: on their open tabs if they have any, and as a notification if they have none.
import { randomUUID } from "node:crypto";
import Beams from "@pusher/push-notifications-server";
import express from "express";
import Pusher from "pusher";

const SITE = "http://127.0.0.1:3000";
const NAME = /^[a-z]{1,20}$/;
const secret = "example-secret";
const beams = new Beams({ instanceId: "1", secretKey: secret, endpoint: "127.0.0.1", port: 6001 });
const pusher = new Pusher({ appId: "1", key: "example-key", secret, host: "127.0.0.1", port: "6001" });

/** @type {Map<string, string>} User names by session id. */
const sessions = new Map();

/** @param {import("express").Request} request */
function userOf(request) {
  return sessions.get(/(?:^|; )session=([^;]+)/.exec(request.headers.cookie ?? "")?.[1] ?? "");
}

const app = express();
app.use(express.static("public"), express.json());

// Stands for your real login: it takes the visitor's word for who they are.
app.post("/login", (request, response) => {
  const { name = "" } = request.body ?? {};
  if (!NAME.test(name)) return response.status(400).send("A name is 1 to 20 lower-case letters.");
  const session = randomUUID();
  sessions.set(session, name);
  response.cookie("session", session, { httpOnly: true, sameSite: "lax" }).json({});
});

app.post("/logout", (request, response) => response.clearCookie("session").json({}));

// The token lets this browser become one of the user's devices.
app.get("/me", (request, response) => {
  const name = userOf(request);
  response.json(name ? { name, token: beams.generateToken(name).token } : null);
});

// Signs a stream in as the user, which is how the bridge knows that they have a tab open.
app.post("/signin", (request, response) => {
  const id = userOf(request);
  if (!id) return response.status(403).send("Log in first.");
  response.json(pusher.authenticateUser(request.body?.socket_id, { id }));
});

// Anyone may send a note, so that you can try it with curl.
app.post("/notes", async (request, response) => {
  const { to = "", text } = request.body ?? {};
  if (!NAME.test(to) || typeof text !== "string") return response.status(400).send("Give to and text.");
  const { live } = await beams.publishToUsers([to], {
    live: { name: "note", data: text },
    web: { notification: { title: "New note", body: text, deep_link: SITE } },
  });
  response.send(live.includes(to) ? "Sent to an open tab.\n" : "Pushed.\n");
});

app.listen(3000, "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`The app is at ${SITE}`);
});
