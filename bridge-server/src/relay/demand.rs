//! What the census asks of the upstream: which channels, on which socket.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use tabwire_protocol::channel::{Access, ChannelName};

use super::client::Wants;
use crate::{census::Census, model::Key, model::UserId};

/// A socket has one identity, so presence and a user's own channel need a socket per user. The rest share one.
pub type Plan = HashMap<Option<UserId>, Wants>;

pub struct Demand {
    linger: Duration,
    max_lingering: usize,
    /// When each channel last had a viewer.
    seen: HashMap<ChannelName, Instant>,
}

impl Demand {
    pub fn new(linger: Duration, max_lingering: usize) -> Self {
        Self { linger, max_lingering, seen: HashMap::new() }
    }

    /// A channel stays subscribed after its last viewer, who can then resume with no gap. Presence does not, because
    /// the upstream would go on showing the user as present.
    pub fn plan(&mut self, census: &Census, now: Instant) -> Plan {
        let mut plan = Plan::from([(None, Wants::new())]);
        for (key, info) in census.keys() {
            match key {
                Key::Member(channel, user) | Key::Wanted(channel, Some(user)) => {
                    plan.entry(Some(user.clone())).or_default().insert(channel.clone(), info.clone());
                }
                Key::Channel(channel) | Key::Wanted(channel, None) if !channel.is_presence() => {
                    self.seen.insert(channel.clone(), now);
                }
                _ => {}
            }
        }
        let linger = if self.seen.len() > self.max_lingering { Duration::ZERO } else { self.linger };
        self.seen.retain(|_, seen| now - *seen <= linger);
        for channel in self.seen.keys() {
            let user = if let Access::User(id) = channel.access() { Some(id.into()) } else { None };
            plan.entry(user).or_default().insert(channel.clone(), None);
        }
        plan
    }
}
