//! What the bridge reports.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use tabwire_common::json;

use super::event::{self, Event};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// The Unix time in microseconds at which the app's log took the cause. It rises strictly along that log.
    pub sequence: u64,
    /// Empty for an event about a user.
    pub channel: String,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    ChannelOccupied,
    ChannelVacated,
    MemberAdded { user_id: String },
    MemberRemoved { user_id: String },
    ClientEvent { event: String, data: String, socket_id: String, user_id: Option<String> },
    CacheMiss,
    SubscriptionCount(usize),
    UserConnected { user_id: String },
    UserDisconnected { user_id: String },
}

/// An event that the app's server published.
#[derive(Clone, Debug, PartialEq)]
pub struct Published {
    /// As for a [`Notice`].
    pub sequence: u64,
    /// Whether the publisher may repeat it under the same sequence. The outbox then takes it once.
    pub once: bool,
    pub channel: String,
    pub name: Arc<str>,
    pub data: Arc<str>,
}

impl Published {
    /// The JSON of its [`Event`], without a copy of its data on the way.
    pub(crate) fn to_event_json(&self) -> String {
        #[derive(Serialize)]
        struct Borrowed<'a> {
            sequence: u64,
            name: &'a str,
            channel: &'a str,
            data: &'a str,
        }
        json::write(&Borrowed { sequence: self.sequence, name: &self.name, channel: &self.channel, data: &self.data })
    }
}

impl Notice {
    pub(crate) fn name(&self) -> &'static str {
        match &self.kind {
            Kind::ChannelOccupied => event::CHANNEL_OCCUPIED,
            Kind::ChannelVacated => event::CHANNEL_VACATED,
            Kind::MemberAdded { .. } => event::MEMBER_ADDED,
            Kind::MemberRemoved { .. } => event::MEMBER_REMOVED,
            Kind::ClientEvent { .. } => event::CLIENT_EVENT,
            Kind::CacheMiss => event::CACHE_MISS,
            Kind::SubscriptionCount(_) => event::SUBSCRIPTION_COUNT,
            Kind::UserConnected { .. } => event::USER_CONNECTED,
            Kind::UserDisconnected { .. } => event::USER_DISCONNECTED,
        }
    }

    pub(crate) fn channel(&self) -> Option<&str> {
        Some(self.channel.as_str()).filter(|channel| !channel.is_empty())
    }

    pub(crate) fn into_event(self) -> Event {
        let name = self.name().to_owned();
        let channel = self.channel().map(String::from);
        let data = match self.kind {
            Kind::ChannelOccupied | Kind::ChannelVacated | Kind::CacheMiss => json!({}),
            Kind::MemberAdded { user_id }
            | Kind::MemberRemoved { user_id }
            | Kind::UserConnected { user_id }
            | Kind::UserDisconnected { user_id } => json!({ "user_id": user_id }),
            Kind::ClientEvent { event, data, socket_id, user_id } => {
                let mut fields = json!({ "event": event, "data": data, "socket_id": socket_id });
                if let Some(user_id) = user_id {
                    fields["user_id"] = user_id.into();
                }
                fields
            }
            Kind::SubscriptionCount(count) => json!({ "subscription_count": count }),
        };
        Event { sequence: self.sequence, name, channel, data }
    }
}
