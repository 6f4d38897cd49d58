//! Messages as an event stream presents them. Protocol events have the names that pusher-js shows to apps.

use serde::Serialize;
use serde_json::json;
use tabwire_protocol::channel::ChannelName;

use super::{ById, Envelope, watchlist};
use crate::model::{EventId, Info, Member, Message, Roster, SocketId, UserId};

/// Types, and not `json!`, keep the order of these fields, and a member's info exactly as the app wrote it.
#[derive(Serialize)]
#[serde(untagged)]
enum Data<'a> {
    Greeting { socket_id: SocketId, token: String, channels: &'a [ChannelName], activity_timeout: u64 },
    Roster { channel: &'a str, count: usize, members: ById<'a>, me: &'a Member },
    Member { channel: &'a str, id: &'a str, info: &'a Info },
    Members { channel: &'a str, count: usize, added: &'a [Member], removed: &'a [UserId] },
}

/// What moves the reader's `Last-Event-ID`.
pub fn id(message: &Message) -> Option<&EventId> {
    match message {
        Message::Event { id, .. } => id.as_ref(),
        Message::Greeting { id, .. } => Some(id),
        _ => None,
    }
}

pub fn envelope(message: &Message) -> Envelope<'_> {
    let about = message.channel().map(|channel| &**channel);
    let plain = |event, data| Envelope::with_text(event, about, &data);
    let typed = |event, data: Data| Envelope::with_text(event, about, &data);
    match message {
        Message::Event { event, .. } => Envelope::of_event(event),
        Message::Greeting { socket, token, channels, activity_timeout, .. } => typed(
            "pusher:connection_established",
            Data::Greeting { socket_id: *socket, token: token.expose(), channels, activity_timeout: *activity_timeout },
        ),
        Message::Subscribed { channel, roster: Some(Roster { me, members, count }), .. } => {
            typed("pusher:subscription_succeeded", Data::Roster { channel, count: *count, members: ById(members), me })
        }
        Message::Subscribed { channel, .. } => plain("pusher:subscription_succeeded", json!({ "channel": channel })),
        Message::SubscriptionRefused { channel, refusal } => {
            plain("pusher:subscription_error", json!({ "channel": channel, "error": refusal.message }))
        }
        Message::Gap(channels) => Envelope::with_text("tabwire:gap", None, &json!({ "channels": channels })),
        Message::CacheMiss(channel) => plain("pusher:cache_miss", json!({ "channel": channel })),
        Message::MemberAdded(channel, Member { id, info }) => {
            typed("pusher:member_added", Data::Member { channel, id, info })
        }
        Message::MemberRemoved(channel, id) => plain("pusher:member_removed", json!({ "channel": channel, "id": id })),
        Message::Members { channel, count, added, removed } => {
            typed("tabwire:members", Data::Members { channel, count: *count, added, removed })
        }
        Message::Count(channel, count) => {
            plain("pusher:subscription_count", json!({ "channel": channel, "subscription_count": count }))
        }
        Message::SignedIn(user_data) => plain("pusher:signin_success", json!({ "user_data": user_data })),
        Message::Watchlist { online, offline } => plain("pusher:watchlist_events", watchlist(online, offline)),
        Message::Error { code, message } => plain("pusher:error", json!({ "code": code, "message": message })),
        Message::Pong => plain("pusher:pong", json!({})),
        Message::Heartbeat(_) => plain("tabwire:cursor", json!({})),
        Message::Close { code, reason } => {
            Envelope::with_object("tabwire:close", None, json!({ "code": code, "reason": reason }))
        }
    }
}
