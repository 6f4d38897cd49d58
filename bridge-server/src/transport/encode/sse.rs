//! Messages as Server-Sent Events. Protocol events have the names that pusher-js shows to apps.

use tabwire_protocol::{
    cursor::Cursor,
    sse::encoder::{self, Event},
};

use super::{ById, Envelope, Format, object, watchlist};
use crate::{
    hub::{Message, Roster},
    json,
};

pub fn encode(message: &Message, format: Format) -> String {
    let (event, channel, data) = match message {
        Message::Event { event, id } => return block(&Envelope::of(event), *id, format),
        Message::Heartbeat(cursor) => return encoder::heartbeat(&cursor.to_string()),
        Message::Greeting { socket, token, channels, activity_timeout, .. } => (
            "pusher:connection_established",
            None,
            object!("socket_id": socket, "token": token.expose(), "channels": channels, "activity_timeout": activity_timeout),
        ),
        Message::Subscribed { channel, roster } => (
            "pusher:subscription_succeeded",
            Some(channel),
            match roster {
                Some(Roster { me, members, count }) => {
                    object!("channel": channel, "count": count, "members": ById(members), "me": me)
                }
                None => object!("channel": channel),
            },
        ),
        Message::Gap(channels) => ("tabwire:gap", None, object!("channels": channels)),
        Message::CacheMiss(channel) => ("pusher:cache_miss", Some(channel), object!("channel": channel)),
        Message::MemberAdded(channel, member) => {
            ("pusher:member_added", Some(channel), object!("channel": channel, "id": member.id, "info": member.info))
        }
        Message::MemberRemoved(channel, id) => {
            ("pusher:member_removed", Some(channel), object!("channel": channel, "id": id))
        }
        Message::Members { channel, count, added, removed } => (
            "tabwire:members",
            Some(channel),
            object!("channel": channel, "count": count, "added": added, "removed": removed),
        ),
        Message::Count(channel, count) => {
            ("pusher:subscription_count", Some(channel), object!("channel": channel, "subscription_count": count))
        }
        Message::SignedIn(user_data) => ("pusher:signin_success", None, object!("user_data": user_data)),
        Message::Watchlist { online, offline } => {
            ("pusher:watchlist_events", None, watchlist(online, offline).to_string())
        }
        Message::Error { code, message } => ("pusher:error", None, object!("code": code, "message": message)),
    };
    let id = if let Message::Greeting { cursor, .. } = message { Some(*cursor) } else { None };
    block(&Envelope { event, channel: channel.map(|channel| &**channel), data: &data, user_id: None }, id, format)
}

fn block(envelope: &Envelope, id: Option<Cursor>, format: Format) -> String {
    let id = id.map(|cursor| cursor.to_string());
    match format {
        Format::Named => Event { id: id.as_deref(), name: Some(envelope.event), data: envelope.data }.encode(),
        Format::Envelope => Event { id: id.as_deref(), name: None, data: &json::write(envelope) }.encode(),
    }
}
