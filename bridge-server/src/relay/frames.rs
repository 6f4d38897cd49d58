//! Reads an upstream's frames. Pusher, Soketi, Reverb and Sockudo each spell them a little differently: `data` may be
//! a string, any other value or absent, ids may be numbers, and an empty roster may be an array.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tabwire_protocol::channel::ChannelName;

use crate::{
    json,
    model::Event,
    model::{Info, UserId},
};

/// The largest event that is taken from an upstream. Soketi and Sockudo allow 100 KB.
const MAX_EVENT_BYTES: usize = 1 << 20;

pub type Roster = BTreeMap<UserId, Info>;

#[derive(Debug)]
pub enum Incoming {
    Established {
        socket_id: String,
        activity_timeout: Option<u64>,
    },
    Error {
        code: Option<u16>,
        message: String,
        channel: Option<ChannelName>,
    },
    Ping,
    SignedIn,
    Subscribed(ChannelName, Roster),
    MemberAdded(ChannelName, UserId, Info),
    MemberRemoved(ChannelName, UserId),
    CacheMiss(ChannelName),
    /// The upstream is itself a bridge and has lost events, or sent one that we cannot carry.
    Gap(Vec<ChannelName>),
    Event(Event),
}

#[derive(Deserialize)]
struct Frame {
    event: String,
    channel: Option<String>,
    data: Option<Box<RawValue>>,
    #[serde(default)]
    user_id: Value,
}

#[derive(Deserialize)]
struct Presence {
    presence: Members,
}

#[derive(Deserialize)]
struct Members {
    hash: Roster,
}

#[derive(Deserialize)]
struct Joined {
    user_info: Info,
}

/// None for a frame that means nothing to a relay, or that it cannot read.
pub fn parse(text: &str) -> Option<Incoming> {
    let frame: Frame = serde_json::from_str(text).ok()?;
    let channel: Option<ChannelName> = frame.channel.and_then(|name| name.parse().ok());
    let text = json::data_text(frame.data.as_deref());
    if !["pusher:", "pusher_internal:", "tabwire:"].iter().any(|prefix| frame.event.starts_with(prefix)) {
        let channel = channel?;
        return Some(match Event::parse(channel.clone(), &frame.event, text.into(), MAX_EVENT_BYTES) {
            Ok(event) => Incoming::Event(Event { user_id: id(&frame.user_id), ..event }),
            Err(_) => Incoming::Gap(vec![channel]),
        });
    }
    let data: Value = serde_json::from_str(&text).unwrap_or_default();
    Some(match frame.event.as_str() {
        "pusher:connection_established" => Incoming::Established {
            socket_id: data["socket_id"].as_str()?.into(),
            activity_timeout: data["activity_timeout"].as_u64(),
        },
        "pusher:error" | "pusher:subscription_error" => Incoming::Error {
            code: data["code"].as_u64().and_then(|code| code.try_into().ok()),
            message: data["message"].as_str().or(data["error"].as_str()).unwrap_or("no reason given").into(),
            channel,
        },
        "pusher:ping" => Incoming::Ping,
        "pusher:signin_success" => Incoming::SignedIn,
        "pusher:cache_miss" => Incoming::CacheMiss(channel?),
        "pusher_internal:subscription_succeeded" => {
            let mut roster = serde_json::from_str::<Presence>(&text).map(|data| data.presence.hash).unwrap_or_default();
            // PHP writes a map whose keys are 0, 1, 2… as an array, so `ids` is the surer list.
            for id in data["presence"]["ids"].as_array().into_iter().flatten().filter_map(id) {
                roster.entry(id).or_default();
            }
            Incoming::Subscribed(channel?, roster)
        }
        "pusher_internal:member_added" => {
            let info = serde_json::from_str::<Joined>(&text).ok()?.user_info;
            Incoming::MemberAdded(channel?, id(&data["user_id"])?, info)
        }
        "pusher_internal:member_removed" => Incoming::MemberRemoved(channel?, id(&data["user_id"])?),
        "tabwire:gap" => Incoming::Gap(serde_json::from_value(data["channels"].clone()).ok()?),
        _ => return None,
    })
}

fn id(value: &Value) -> Option<UserId> {
    json::text_or_number(value).ok().map(Into::into)
}
