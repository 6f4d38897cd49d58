//! What the bridge reports.

use std::sync::Arc;

use serde_json::json;

use crate::event::{self, Event};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// The Unix time in microseconds at which the app's log took the cause. It rises strictly along that log.
    pub sequence: u64,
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
    Application { event: Arc<str>, data: Arc<str> },
}

impl Notice {
    /// The event's type. An application event under one of the bridge's own names has none, so it cannot pose as one.
    pub(crate) fn name(&self) -> Option<&str> {
        Some(match &self.kind {
            Kind::ChannelOccupied => event::CHANNEL_OCCUPIED,
            Kind::ChannelVacated => event::CHANNEL_VACATED,
            Kind::MemberAdded { .. } => event::MEMBER_ADDED,
            Kind::MemberRemoved { .. } => event::MEMBER_REMOVED,
            Kind::ClientEvent { .. } => event::CLIENT_EVENT,
            Kind::CacheMiss => event::CACHE_MISS,
            Kind::SubscriptionCount(_) => event::SUBSCRIPTION_COUNT,
            Kind::Application { event, .. } if event::is_built_in(event) => return None,
            Kind::Application { event, .. } => event,
        })
    }

    pub(crate) fn into_event(self) -> Option<Event> {
        let name = self.name()?.to_owned();
        let data = match self.kind {
            Kind::ChannelOccupied | Kind::ChannelVacated | Kind::CacheMiss => json!({}),
            Kind::MemberAdded { user_id } | Kind::MemberRemoved { user_id } => json!({ "user_id": user_id }),
            Kind::ClientEvent { event, data, socket_id, user_id } => {
                let mut fields = json!({ "event": event, "data": data, "socket_id": socket_id });
                if let Some(user_id) = user_id {
                    fields["user_id"] = user_id.into();
                }
                fields
            }
            Kind::SubscriptionCount(count) => json!({ "subscription_count": count }),
            Kind::Application { data, .. } => json!(data),
        };
        Some(Event { sequence: self.sequence, name, channel: Some(self.channel), data })
    }
}
