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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Claim, NodeId};

    const MINUTE: Duration = Duration::from_secs(60);

    struct Rig(Demand, Census);

    impl Rig {
        fn new(limit: usize) -> Self {
            Self(Demand::new(MINUTE, limit), Census::default())
        }

        fn set(&mut self, key: Key, count: usize, now: Instant) -> String {
            self.1.apply(Claim { node: NodeId(1), key: key.clone(), count, info: None });
            describe(self.0.review(Subscription::of(&key).unwrap(), &self.1, now))
        }
    }

    fn describe(order: Option<Order>) -> String {
        match order {
            Some(Order::Subscribe(subscription, _)) => format!("+{}", subscription.channel),
            Some(Order::Unsubscribe(subscription)) => format!("-{}", subscription.channel),
            None => String::new(),
        }
    }

    fn channel(name: &str) -> Key {
        Key::Channel(name.parse().unwrap())
    }

    #[test]
    fn a_channel_lingers_from_the_time_that_its_last_viewer_left() {
        let mut rig = Rig::new(10);
        let start = Instant::now();
        assert_eq!(rig.set(channel("a"), 1, start), "+a");
        assert_eq!(rig.set(channel("a"), 0, start), "");
        assert_eq!(rig.set(channel("a"), 1, start), "");
        assert_eq!(describe(rig.0.expire(start + 2 * MINUTE)), "");
        assert_eq!(rig.set(channel("a"), 0, start + 2 * MINUTE), "");
        assert_eq!(describe(rig.0.expire(start + 2 * MINUTE)), "");
        assert_eq!(describe(rig.0.expire(start + 3 * MINUTE)), "-a");
    }

    #[test]
    fn at_the_limit_only_the_oldest_lingering_channel_makes_room() {
        let mut rig = Rig::new(2);
        let start = Instant::now();
        for (name, left) in [("b", start), ("a", start + MINUTE / 4)] {
            rig.set(channel(name), 1, start);
            rig.set(channel(name), 0, left);
        }
        rig.set(channel("c"), 1, start);
        assert_eq!(describe(rig.0.expire(start + MINUTE / 2)), "-b");
        assert_eq!(describe(rig.0.expire(start + MINUTE / 2)), "");
    }

    #[test]
    fn a_member_is_subscribed_from_waiting_until_leaving() {
        let mut rig = Rig::new(10);
        let now = Instant::now();
        let room: ChannelName = "presence-room".parse().unwrap();
        let waiting = Key::Wanted(room.clone(), Some("ada".into()));
        let member = Key::Member(room, "ada".into());
        assert_eq!(rig.set(waiting.clone(), 1, now), "+presence-room");
        assert_eq!(rig.set(member.clone(), 1, now), "");
        assert_eq!(rig.set(waiting, 0, now), "");
        assert_eq!(rig.set(member, 0, now), "-presence-room");
    }
}
