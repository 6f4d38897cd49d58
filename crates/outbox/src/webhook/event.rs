//! An event as the outbox keeps it, before any endpoint's format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tabwire_common::clock::Time;

pub const CHANNEL_OCCUPIED: &str = "channel_occupied";
pub const CHANNEL_VACATED: &str = "channel_vacated";
pub const MEMBER_ADDED: &str = "member_added";
pub const MEMBER_REMOVED: &str = "member_removed";
pub const CLIENT_EVENT: &str = "client_event";
pub const CACHE_MISS: &str = "cache_miss";
pub const SUBSCRIPTION_COUNT: &str = "subscription_count";
/// These two have the prefix that no published event may have, so no app already uses their names.
pub const USER_CONNECTED: &str = "tabwire:user_connected";
pub const USER_DISCONNECTED: &str = "tabwire:user_disconnected";
pub const ENDPOINT_DISABLED: &str = "endpoint.disabled";
pub const ENDPOINT_PING: &str = "endpoint.ping";
pub const DROPPED: &str = "tabwire.dropped";

pub const CHANNEL_EVENTS: [&str; 7] =
    [CHANNEL_OCCUPIED, CHANNEL_VACATED, MEMBER_ADDED, MEMBER_REMOVED, CLIENT_EVENT, CACHE_MISS, SUBSCRIPTION_COUNT];
pub const USER_EVENTS: [&str; 2] = [USER_CONNECTED, USER_DISCONNECTED];
const ENDPOINT_EVENTS: [&str; 3] = [ENDPOINT_DISABLED, ENDPOINT_PING, DROPPED];

/// A channel reports one cache miss in this many microseconds.
pub const CACHE_MISS_SPACING: u64 = 3_000_000;

pub fn is_built_in(name: &str) -> bool {
    CHANNEL_EVENTS.contains(&name) || USER_EVENTS.contains(&name) || ENDPOINT_EVENTS.contains(&name)
}

/// A sequence in RFC 3339. It always has six decimals, so that the texts sort as the events do.
pub fn timestamp(sequence: u64) -> String {
    format!("{:.6}", Timestamp::from_microsecond(sequence as i64).unwrap_or(Timestamp::MAX))
}

/// The departure that goes with an arrival, and the other way round.
pub fn counterpart(name: &str) -> Option<&'static str> {
    match name {
        CHANNEL_OCCUPIED => Some(CHANNEL_VACATED),
        CHANNEL_VACATED => Some(CHANNEL_OCCUPIED),
        MEMBER_ADDED => Some(MEMBER_REMOVED),
        MEMBER_REMOVED => Some(MEMBER_ADDED),
        USER_CONNECTED => Some(USER_DISCONNECTED),
        USER_DISCONNECTED => Some(USER_CONNECTED),
        _ => None,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub sequence: u64,
    pub name: String,
    /// `None` for an event about an endpoint or a user.
    pub channel: Option<String>,
    /// The fields of a built-in event, or the published text of an application event.
    pub data: Value,
}

impl Event {
    pub fn about_endpoint(name: &str, data: Value, now: Time) -> Self {
        Self { sequence: now.sequence(), name: name.to_owned(), channel: None, data }
    }

    /// Who arrives or departs, if anyone does.
    ///
    /// Departures that fall due together leave in the order of their subjects, and "member" sorts before "occupancy":
    /// a channel is vacated after its last member is removed.
    pub fn subject(&self) -> Option<String> {
        let channel = self.channel.as_deref();
        let user_id = self.data["user_id"].as_str();
        match self.name.as_str() {
            MEMBER_ADDED | MEMBER_REMOVED => Some(format!("member {} {}", channel?, user_id?)),
            CHANNEL_OCCUPIED | CHANNEL_VACATED => Some(format!("occupancy {}", channel?)),
            USER_CONNECTED | USER_DISCONNECTED => Some(format!("user {}", user_id?)),
            _ => None,
        }
    }

    pub fn departure_of(subject: &str, now: Time) -> Option<Self> {
        let (name, channel, data) = match subject.split_once(' ')? {
            ("member", member) => {
                let (channel, user_id) = member.split_once(' ')?;
                (MEMBER_REMOVED, Some(channel), json!({ "user_id": user_id }))
            }
            ("user", user_id) => (USER_DISCONNECTED, None, json!({ "user_id": user_id })),
            (_, channel) => (CHANNEL_VACATED, Some(channel), json!({})),
        };
        Some(Self { sequence: now.sequence(), name: name.to_owned(), channel: channel.map(String::from), data })
    }

    pub fn is_departure(&self) -> bool {
        [MEMBER_REMOVED, CHANNEL_VACATED, USER_DISCONNECTED].contains(&self.name.as_str())
    }

    /// About how many bytes a built-in event takes in memory.
    pub fn memory(&self) -> usize {
        let fields = self.data.as_object().into_iter().flat_map(|fields| fields.values());
        let texts = fields.map(|value| 256 + value.as_str().map_or(0, str::len));
        256 + self.channel.as_ref().map_or(0, String::len) + texts.sum::<usize>()
    }
}
