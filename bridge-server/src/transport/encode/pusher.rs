//! Messages as the frames of Pusher's protocol 7. Whether `data` is an object or a string that holds one follows
//! hosted Pusher, because some clients accept only the one that they know.

use serde::Serialize;
use serde_json::json;

use super::{ById, Envelope, sse, watchlist};
use crate::{
    model::{Info, Member, Message, Roster, SocketId, UserId},
    refusal::Cause,
};

#[derive(Serialize)]
#[serde(untagged)]
enum Data<'a> {
    Greeting { socket_id: SocketId, activity_timeout: u64 },
    Roster { presence: Presence<'a> },
    Member { user_id: &'a str, user_info: &'a Info },
}

#[derive(Serialize)]
struct Presence<'a> {
    ids: Vec<&'a UserId>,
    hash: ById<'a>,
    count: usize,
}

pub fn on_websocket(message: &Message) -> Envelope<'_> {
    let envelope = envelope(message);
    // Pusher's Java client decrypts any data on an encrypted channel, and throws if it is not ciphertext.
    match (message, message.channel()) {
        (Message::Gap(_), Some(channel)) if channel.is_encrypted() => Envelope { channel: None, ..envelope },
        (Message::CacheMiss(_), Some(channel)) if channel.is_encrypted() => Envelope { data: None, ..envelope },
        _ => envelope,
    }
}

/// With what the page script needs to stand in for a WebSocket, in fields that pusher-js ignores.
pub fn on_link(message: &Message) -> Envelope<'_> {
    let token = match message {
        Message::Greeting { token, .. } => Some(token.expose()),
        _ => None,
    };
    Envelope { token, ..envelope(message).with_cursor_of(message) }
}

fn envelope(message: &Message) -> Envelope<'_> {
    let about = message.channel().map(|channel| &**channel);
    let plain = |event, data| Envelope::with_text(event, about, &data);
    let typed = |event, data: Data| Envelope::with_text(event, about, &data);
    match message {
        Message::Greeting { socket, activity_timeout, .. } => typed(
            "pusher:connection_established",
            Data::Greeting { socket_id: *socket, activity_timeout: *activity_timeout },
        ),
        Message::Subscribed { roster: Some(Roster { members, count, .. }), .. } => {
            let ids = members.iter().map(|member| &member.id).collect();
            let presence = Presence { ids, hash: ById(members), count: *count };
            typed("pusher_internal:subscription_succeeded", Data::Roster { presence })
        }
        Message::Subscribed { .. } => plain("pusher_internal:subscription_succeeded", json!({})),
        // Hosted Pusher's refusal names no channel. This one does, so that a client's handler for that channel hears it.
        Message::SubscriptionRefused { channel, refusal } => {
            let status = if refusal.cause == Cause::Forbidden { 401 } else { refusal.cause.status() };
            let data = json!({ "type": "AuthError", "error": refusal.message, "status": status });
            Envelope::with_object("pusher:subscription_error", channel.as_deref(), data)
        }
        Message::Gap(channels) => plain("tabwire:gap", json!({ "channels": channels })),
        Message::CacheMiss(_) => plain("pusher:cache_miss", json!({})),
        Message::MemberAdded(_, Member { id, info }) => {
            typed("pusher_internal:member_added", Data::Member { user_id: id, user_info: info })
        }
        Message::MemberRemoved(_, id) => plain("pusher_internal:member_removed", json!({ "user_id": id })),
        Message::Count(_, count) => plain("pusher_internal:subscription_count", json!({ "subscription_count": count })),
        Message::SignedIn(user_data) => {
            Envelope::with_object("pusher:signin_success", None, json!({ "user_data": user_data }))
        }
        Message::Watchlist { online, offline } => plain("pusher_internal:watchlist_events", watchlist(online, offline)),
        Message::Error { code, message } => {
            Envelope::with_object("pusher:error", None, json!({ "code": code, "message": message }))
        }
        Message::Event { .. }
        | Message::Members { .. }
        | Message::Pong
        | Message::Heartbeat(_)
        | Message::Close { .. } => sse::envelope(message),
    }
}
