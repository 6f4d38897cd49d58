//! What the census asks of the upstream: which channels, on which socket. No IO and no clock.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use tabwire_protocol::channel::{Access, ChannelName};

use crate::{
    census::Census,
    model::{Info, Key, UserId},
};

/// A channel on one of the upstream's sockets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subscription {
    /// A socket has one identity, so presence and a user's own channel need a socket per user. The rest share one.
    pub user: Option<UserId>,
    pub channel: ChannelName,
}

#[derive(Debug)]
pub enum Order {
    /// With the user's info, on a presence channel.
    Subscribe(Subscription, Info),
    Unsubscribe(Subscription),
}

/// A channel stays subscribed after its last viewer, who can then resume with no gap. Presence does not, because the
/// upstream would go on showing the user as present.
pub struct Demand {
    linger: Duration,
    /// While there are more subscriptions than this, none lingers.
    limit: usize,
    wanted: HashMap<Subscription, Wanted>,
    /// Those without a viewer, by the time when the last one left.
    lingering: BTreeSet<(Instant, Subscription)>,
}

struct Wanted {
    info: Info,
    lingers_since: Option<Instant>,
}

impl Subscription {
    /// The one that a key of the census asks for.
    pub fn of(key: &Key) -> Option<Self> {
        let (channel, user) = match key {
            Key::Member(channel, user) | Key::Wanted(channel, Some(user)) => (channel, Some(user.clone())),
            Key::Channel(channel) | Key::Wanted(channel, None) => match channel.access() {
                Access::Presence => return None,
                Access::User(id) => (channel, Some(id.into())),
                Access::Public | Access::Private => (channel, None),
            },
            _ => return None,
        };
        Some(Self { user, channel: channel.clone() })
    }

    /// The keys that count its viewers, and those who wait to become one.
    fn keys(&self) -> [Key; 2] {
        let channel = || self.channel.clone();
        match self.user.clone().filter(|_| self.channel.is_presence()) {
            Some(user) => [Key::Member(channel(), user.clone()), Key::Wanted(channel(), Some(user))],
            None => [Key::Channel(channel()), Key::Wanted(channel(), None)],
        }
    }
}

impl Demand {
    pub fn new(linger: Duration, limit: usize) -> Self {
        Self { linger, limit, wanted: HashMap::new(), lingering: BTreeSet::new() }
    }

    /// What a node must do when it begins to lead.
    pub fn all(&self) -> Vec<Order> {
        let order = |(subscription, wanted): (&Subscription, &Wanted)| {
            Order::Subscribe(subscription.clone(), wanted.info.clone())
        };
        self.wanted.iter().map(order).collect()
    }

    /// Looks at a subscription whose viewers may have changed.
    pub fn review(&mut self, subscription: Subscription, census: &Census, now: Instant) -> Option<Order> {
        let viewer = subscription.keys().iter().find_map(|key| census.info(key));
        match (self.wanted.get_mut(&subscription), viewer) {
            (None, None) => None,
            (None, Some(info)) => {
                self.wanted.insert(subscription.clone(), Wanted { info: info.clone(), lingers_since: None });
                Some(Order::Subscribe(subscription, info.clone()))
            }
            (Some(wanted), Some(_)) => {
                let since = wanted.lingers_since.take()?;
                self.lingering.remove(&(since, subscription));
                None
            }
            (Some(_), None) if subscription.channel.is_presence() => {
                self.wanted.remove(&subscription);
                Some(Order::Unsubscribe(subscription))
            }
            (Some(wanted), None) => {
                let since = *wanted.lingers_since.get_or_insert(now);
                self.lingering.insert((since, subscription));
                None
            }
        }
    }

    /// Ends the subscription that has lingered longest, if its time is up or its place is needed.
    pub fn expire(&mut self, now: Instant) -> Option<Order> {
        let (since, _) = self.lingering.first()?;
        if now - *since < self.linger && self.wanted.len() <= self.limit {
            return None;
        }
        let (_, subscription) = self.lingering.pop_first()?;
        self.wanted.remove(&subscription);
        Some(Order::Unsubscribe(subscription))
    }
}
