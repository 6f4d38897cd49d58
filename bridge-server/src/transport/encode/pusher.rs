//! Messages as WebSocket frames of Pusher's protocol 7. Whether `data` is an object or a string that holds one
//! follows hosted Pusher, because some clients accept only the one that they know.

use std::sync::Arc;

use serde_json::{json, value::RawValue};
use tokio_tungstenite::tungstenite::protocol::{
    CloseFrame,
    frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use super::{ById, Envelope, object, watchlist};
use crate::{
    hub::{Message, Roster},
    json,
    refusal::{Cause, Refusal},
    transport::{Part, Wire},
};

// pusher-js stays away after a close in 4000-4099, waits a second after 4100-4199 and below 4000, and returns at once
// after 4200-4299.
pub const TOO_LARGE: u16 = 1009;
pub const RESTARTING: u16 = 1012;
pub const UNKNOWN_APP: u16 = 4001;
pub const OVER_QUOTA: u16 = 4004;
pub const MALFORMED_PROTOCOL: u16 = 4006;
pub const UNSUPPORTED_PROTOCOL: u16 = 4007;
pub const NO_PROTOCOL: u16 = 4008;
pub const UNAUTHORIZED: u16 = 4009;
pub const OVER_CAPACITY: u16 = 4100;
pub const NO_PONG: u16 = 4201;
pub const RATE_LIMITED: u16 = 4301;

/// None for a message that means nothing on a WebSocket.
pub fn encode(message: &Message) -> Option<Part> {
    let (event, channel, data) = match message {
        Message::Heartbeat(_) => return None,
        Message::Event { event, .. } => return Some(text(json::write(&Envelope::of(event)))),
        Message::Error { code, message } => return Some(error(*code, message)),
        Message::SignedIn(user_data) => {
            return Some(text(object!("event": "pusher:signin_success", "data": json!({ "user_data": user_data }))));
        }
        Message::Greeting { socket, activity_timeout, .. } => {
            ("pusher:connection_established", None, object!("socket_id": socket, "activity_timeout": activity_timeout))
        }
        Message::Subscribed { channel, roster } => {
            ("pusher_internal:subscription_succeeded", Some(channel), roster.as_ref().map_or(object!(), presence))
        }
        Message::Gap(channels) => {
            let channel = if let [only] = &channels[..] { Some(only) } else { None };
            ("tabwire:gap", channel, object!("channels": channels))
        }
        Message::CacheMiss(channel) => ("pusher:cache_miss", Some(channel), object!()),
        Message::MemberAdded(channel, member) => {
            ("pusher_internal:member_added", Some(channel), object!("user_id": member.id, "user_info": member.info))
        }
        Message::MemberRemoved(channel, id) => {
            ("pusher_internal:member_removed", Some(channel), object!("user_id": id))
        }
        Message::Members { channel, count, added, removed } => (
            "tabwire:members",
            Some(channel),
            object!("channel": channel, "count": count, "added": added, "removed": removed),
        ),
        Message::Count(channel, count) => {
            ("pusher_internal:subscription_count", Some(channel), object!("subscription_count": count))
        }
        Message::Watchlist { online, offline } => {
            ("pusher_internal:watchlist_events", None, watchlist(online, offline).to_string())
        }
    };
    Some(text(json::write(&Envelope { event, channel: channel.map(|channel| &**channel), data: &data, user_id: None })))
}

pub fn error(code: Option<u16>, message: &str) -> Part {
    text(object!("event": "pusher:error", "data": json!({ "message": message, "code": code })))
}

/// Hosted Pusher's refusal names no channel. This one does, so that a client's handler for that channel hears it.
pub fn subscription_error(channel: &str, refusal: &Refusal) -> Part {
    let status = if refusal.cause == Cause::Forbidden { 401 } else { refusal.cause.status() };
    let data = json!({ "type": "AuthError", "error": refusal.message, "status": status });
    text(object!("event": "pusher:subscription_error", "channel": channel, "data": data))
}

pub fn pong() -> Part {
    text(object!("event": "pusher:pong", "data": "{}"))
}

pub fn ping() -> Part {
    format(Frame::ping(Vec::new()))
}

/// An error frame, for old clients, and a close with the same code.
pub fn refuse(wire: &Arc<Wire>, code: u16, reason: &str) {
    wire.send([error(Some(code), reason)]);
    close(wire, code, reason);
}

pub fn close(wire: &Arc<Wire>, code: u16, reason: &str) {
    const MAX_REASON_BYTES: usize = 123;
    let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
    wire.send([format(Frame::close(Some(CloseFrame { code: code.into(), reason })))]);
    wire.end();
}

fn presence(Roster { members, count, .. }: &Roster) -> String {
    let ids: Vec<_> = members.iter().map(|member| &member.id).collect();
    let roster = RawValue::from_string(object!("ids": ids, "hash": ById(members), "count": count));
    object!("presence": roster.expect("object! writes JSON"))
}

fn text(json: String) -> Part {
    format(Frame::message(json, OpCode::Data(Data::Text), true))
}

fn format(frame: Frame) -> Part {
    let mut bytes = Vec::with_capacity(frame.len());
    frame.format(&mut bytes).expect("a Vec takes any write");
    bytes.into()
}
