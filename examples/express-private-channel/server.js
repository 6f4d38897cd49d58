// An Express app whose users each have a private channel. It uses Pusher's own library, pointed at the bridge.
import { randomUUID } from "node:crypto";
import express from "express";
import Pusher from "pusher";

const pusher = new Pusher({
  appId: "1",
  key: "example-key",
  secret: "example-secret",
  host: "127.0.0.1",
  port: "6001",
});
const NAME = /^[a-z]{1,20}$/;

/** @type {Map<string, string>} User names by session id. */
const sessions = new Map();

/** @param {import("express").Request} request */
function userOf(request) {
  return sessions.get(/(?:^|; )session=([^;]+)/.exec(request.headers.cookie ?? "")?.[1] ?? "");
}

const app = express();
app.use(express.static("public"), express.json(), express.urlencoded());

// Stands for your real login: it takes the visitor's word for who they are.
app.post("/login", (request, response) => {
  const { name = "" } = request.body ?? {};
  if (!NAME.test(name)) return response.status(400).send("A name is 1 to 20 lower-case letters.");
  const session = randomUUID();
  sessions.set(session, name);
  response.cookie("session", session, { httpOnly: true, sameSite: "lax" }).end();
});

app.get("/me", (request, response) => response.json(userOf(request) ?? null));

// The bridge calls this, with the viewer's cookies, each time a stream asks for a private channel.
app.post("/pusher/auth", (request, response) => {
  const { socket_id: socketId, channel_name: channel } = request.body ?? {};
  const user = userOf(request);
  if (!user || channel !== `private-inbox-${user}`) return response.sendStatus(403);
  response.json(pusher.authorizeChannel(socketId, channel));
});

app.post("/notes", async (request, response) => {
  const { to = "", text } = request.body ?? {};
  const from = userOf(request);
  if (!from) return response.status(403).send("Log in first.");
  if (!NAME.test(to)) return response.status(400).send("A name is 1 to 20 lower-case letters.");
  await pusher.trigger(`private-inbox-${to}`, "note", { from, text });
  response.end();
});

app.listen(3000, "127.0.0.1", (error) => {
  if (error) throw error;
  console.log("The app is at http://127.0.0.1:3000");
});
