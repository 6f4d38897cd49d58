// Stands for a Laravel app: it has the same auth route, and broadcasts as `broadcast($event)->toOthers()` does.
import express from "express";
import Pusher from "pusher";

const pusher = new Pusher({
  appId: "1",
  key: "example-key",
  secret: "example-secret",
  host: "127.0.0.1",
  port: "6001",
});

const app = express();
app.use(express.static("dist"), express.json(), express.urlencoded());

// A real app takes the user from its session. This one takes the visitor's word.
app.post("/broadcasting/auth", (request, response) => {
  const { socket_id: socketId, channel_name: channel } = request.body ?? {};
  const name = request.get("X-Name");
  if (!name || channel !== "presence-chat") return response.sendStatus(403);
  response.json(pusher.authorizeChannel(socketId, channel, { user_id: name, user_info: { name } }));
});

app.post("/messages", async (request, response) => {
  const { name, text } = request.body ?? {};
  const sender = request.get("X-Socket-ID");
  await pusher.trigger(
    "presence-chat",
    "App\\Events\\MessageSent",
    { name, text },
    sender ? { socket_id: sender } : {},
  );
  response.end();
});

app.listen(3000, "127.0.0.1", (error) => {
  if (error) throw error;
  console.log("The app is at http://127.0.0.1:3000");
});
