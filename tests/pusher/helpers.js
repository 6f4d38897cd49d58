import assert from "node:assert/strict";
import { channelAuth, userAuth } from "../support/pusher.js";
import { listen } from "../support/sse.js";

export const ADA = { id: "ada", user_info: { name: "Ada" } };
export const BOB = { id: "bob", user_info: { name: "Bob" } };

/** A user as a presence channel's channel_data. */
export const member = ({ id, user_info }) => ({ user_id: id, user_info });

/** An SSE stream that has joined `channel` by POST, as `user` if given. Its `roster` is the confirmation's data. */
export async function sseJoined(t, bridge, channel, user) {
  const stream = await listen(t, bridge);
  const grant = channelAuth(bridge.app, stream.socketId, channel, user && member(user));
  const { status, body } = await stream.post("subscribe", grant);
  assert.equal(status, 200, body.message);
  return Object.assign(stream, { roster: (await stream.next("pusher:subscription_succeeded")).json });
}

/** An SSE stream that has signed in as `user`. */
export async function sseSignedIn(t, bridge, user) {
  const stream = await listen(t, bridge);
  const { status, body } = await stream.post("signin", userAuth(bridge.app, stream.socketId, user));
  assert.equal(status, 200, body.message);
  assert.deepEqual(JSON.parse((await stream.next("pusher:signin_success")).json.user_data), user);
  return stream;
}

/** Asserts that a socket's subscribe is refused as an AuthError with its channel, and that it stays open. */
export async function subscribeRefused(socket, request, status = 401) {
  socket.send("pusher:subscribe", request);
  const { channel, json } = await socket.next("pusher:subscription_error");
  assert.deepEqual([channel, json.type, json.status], [request.channel, "AuthError", status], json.error);
  assert.ok(json.error, "the refusal gives a reason");
  const error = await socket.next("pusher:error");
  assert.equal(error.data.code, null);
  await socket.ping();
  return json.error;
}
