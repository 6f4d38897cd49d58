//! Applies the log's records in order, and says what follows from each. It does no IO and reads no clock.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use indexmap::IndexMap;
use tabwire_outbox::{Kind, Notice};
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use super::{Rules, Update, bookmarks::Bookmarks, recent::Recent, revocations::Revocations};
use crate::{
    census::{Census, Change, MAX_MEMBERS},
    model::{Claim, Entry, Event, Key, Member, Message, NodeId, Record, Signal, Stored, UserId},
    transport::Packet,
};

/// Above this many subscribers a channel's count is sent every [`COUNT_SECONDS`], not on each change.
const BUSY: usize = 100;
const COUNT_SECONDS: u64 = 5;
/// Events are counted for this period and the one before it.
const ACTIVITY_SECONDS: u64 = 30;

pub enum Effect {
    Update(Update),
    /// For the app's webhooks. Every node reports the same ones with the same stamps, and the outbox keeps one of each.
    Notice(Notice),
    Change(Change),
    Signal(Signal),
}

#[derive(Default)]
pub struct Sequencer {
    pub rules: Rules,
    pub recent: Recent,
    pub revocations: Revocations,
    pub bookmarks: Bookmarks,
    head: Option<Cursor>,
    /// That of the record being applied.
    stamp: u64,
    seconds: u64,
    census: Census,
    /// Changes that wait for a tick, because sending each to everyone would cost the square of the audience.
    /// A count has the stamp of its last change. A member that left is `None`.
    unsent_counts: HashMap<ChannelName, u64>,
    unsent_members: HashMap<ChannelName, IndexMap<UserId, Option<Member>>>,
    activity: [HashMap<ChannelName, u32>; 2],
    effects: Vec<Effect>,
}

impl Sequencer {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn head(&self) -> Option<Cursor> {
        self.head
    }

    pub fn census(&self) -> &Census {
        &self.census
    }

    pub fn activity(&self) -> HashMap<ChannelName, u32> {
        let mut sums = self.activity[1].clone();
        for (channel, count) in &self.activity[0] {
            *sums.entry(channel.clone()).or_default() += count;
        }
        sums
    }

    pub fn effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }

    pub fn apply(&mut self, Record { stamp, entry }: Record) {
        self.stamp = stamp;
        match entry {
            Entry::Stored(seq, stored) => self.apply_stored(seq, stored),
            Entry::Signal(Signal::Claim(claim)) => self.apply_claim(claim),
            Entry::Signal(Signal::NodeGone(gone)) => {
                for claim in self.census.withdrawals(|node, _| node == gone) {
                    self.apply_claim(claim);
                }
            }
            Entry::Signal(signal) => {
                match &signal {
                    Signal::ClientEvent(event) => self.apply_client_event(event.clone()),
                    Signal::Terminate(user) => self.terminate(user),
                    Signal::Reauthorize(channels) => self.reauthorize(channels),
                    Signal::Bookmark(bookmark) => self.bookmarks.add(bookmark, self.seconds),
                    Signal::Returned(client) => self.bookmarks.returned(*client),
                    _ => {}
                }
                self.effects.push(Effect::Signal(signal));
            }
        }
    }

    /// Starts from a snapshot of the log.
    pub fn reset(&mut self, head: Cursor, snapshot: Vec<Claim>) {
        self.head = Some(head);
        self.recent = Recent::starting_after(head.seq);
        self.effects.push(Effect::Update(Update::Reset(head)));
        let current: HashSet<(NodeId, &Key)> = snapshot.iter().map(|claim| (claim.node, &claim.key)).collect();
        let stale = self.census.withdrawals(|node, key| !current.contains(&(node, key)));
        // Arrivals come first, so that a member who has only moved to another node is never seen to leave.
        for claim in snapshot.into_iter().chain(stale) {
            self.apply_claim(claim);
        }
        // The nodes that saw these changes happen have reported them.
        self.effects.retain(|effect| !matches!(effect, Effect::Notice(_)));
    }

    /// Sends what was batched, and forgets what is old. To be called once a second.
    pub fn tick(&mut self) {
        self.seconds += 1;
        self.recent.tick(&self.rules);
        self.bookmarks.expire(self.seconds);
        for (channel, changes) in mem::take(&mut self.unsent_members) {
            let added = changes.values().flatten().take(MAX_MEMBERS).cloned().collect();
            let left = changes.iter().filter(|(_, member)| member.is_none());
            let removed = left.map(|(id, _)| id.clone()).take(MAX_MEMBERS).collect();
            let count = self.census.member_count(&channel);
            self.broadcast(Message::Members { channel, count, added, removed });
        }
        if self.seconds.is_multiple_of(COUNT_SECONDS) {
            for (channel, stamp) in mem::take(&mut self.unsent_counts) {
                self.send_count(channel, stamp);
            }
        }
        if self.seconds.is_multiple_of(ACTIVITY_SECONDS) {
            self.activity[1] = mem::take(&mut self.activity[0]);
        }
    }

    fn apply_stored(&mut self, seq: u64, stored: Stored) {
        let Some(head) = &mut self.head else { return };
        head.seq = seq;
        let cursor = *head;
        let channel = stored.channel().clone();
        let packet = Packet::new(match stored {
            Stored::Event(event) => {
                self.count_event(&channel);
                Message::Event { event, id: Some(self.rules.sealer.id_on(cursor, &channel)) }
            }
            Stored::Gap(channel) => Message::Gap(vec![channel]),
        });
        self.recent.push(seq, channel, &packet, &self.rules);
        self.effects.push(Effect::Update(Update::Channel(packet, Some(seq))));
    }

    fn apply_client_event(&mut self, event: Event) {
        if let Some(sender) = event.except {
            let kind = Kind::ClientEvent {
                event: event.name.to_string(),
                data: event.data.to_string(),
                socket_id: sender.to_string(),
                user_id: event.user_id.as_deref().map(str::to_owned),
            };
            self.notice(&event.channel, kind);
        }
        self.count_event(&event.channel);
        self.broadcast(Message::Event { event, id: None });
    }

    /// Pusher ends the connections that are signed in. Reverb has no sign-in, and ends presence members.
    fn terminate(&mut self, user: &UserId) {
        let with_members = !self.census.is_online(user);
        self.effects.push(Effect::Update(Update::Terminate { user: user.clone(), with_members }));
    }

    pub fn reauthorize(&mut self, channels: &[ChannelName]) {
        self.revocations.add(channels);
        // Their bookmarks may never reach the log.
        self.bookmarks.expect_returns(channels, self.seconds);
        self.effects.push(Effect::Update(Update::Reauthorize(channels.to_vec())));
    }

    fn count_event(&mut self, channel: &ChannelName) {
        let counts = &mut self.activity[0];
        if let Some(count) = counts.get_mut(channel) {
            *count += 1;
        } else if counts.len() < self.rules.limits.channels {
            counts.insert(channel.clone(), 1);
        }
    }

    fn apply_claim(&mut self, claim: Claim) {
        let Some(change) = self.census.apply(claim) else { return };
        let Change { key, info, before, after, alters_roster } = &change;
        match key {
            Key::Channel(channel) => self.count_changed(channel, *before, *after),
            Key::Member(channel, id) | Key::UpstreamMember(channel, id) if *alters_roster => {
                let joined = (*after > 0).then(|| Member { id: id.clone(), info: info.clone() });
                self.roster_changed(channel, id, joined);
            }
            Key::User(id) if *before == 0 || *after == 0 => self.user_changed(id, *after > 0),
            _ => {}
        }
        self.effects.push(Effect::Change(change));
    }

    fn count_changed(&mut self, channel: &ChannelName, before: usize, after: usize) {
        match (before, after) {
            (0, _) => self.notice(channel, Kind::ChannelOccupied),
            (_, 0) => self.notice(channel, Kind::ChannelVacated),
            _ => {}
        }
        if !self.rules.subscription_count || channel.is_presence() || channel.starts_with('#') {
            return;
        }
        if after > BUSY {
            self.unsent_counts.insert(channel.clone(), self.stamp);
        } else {
            self.unsent_counts.remove(channel);
            self.send_count(channel.clone(), self.stamp);
        }
    }

    fn send_count(&mut self, channel: ChannelName, sequence: u64) {
        let count = self.census.subscribers(&channel);
        let notice = Notice { sequence, channel: channel.to_string(), kind: Kind::SubscriptionCount(count) };
        self.effects.push(Effect::Notice(notice));
        self.broadcast(Message::Count(channel, count));
    }

    fn roster_changed(&mut self, channel: &ChannelName, id: &UserId, joined: Option<Member>) {
        let user_id = id.to_string();
        let kind = if joined.is_some() { Kind::MemberAdded { user_id } } else { Kind::MemberRemoved { user_id } };
        self.notice(channel, kind);
        if channel.is_large() {
            self.unsent_members.entry(channel.clone()).or_default().insert(id.clone(), joined);
            return;
        }
        self.broadcast(match joined {
            Some(member) => Message::MemberAdded(channel.clone(), member),
            None => Message::MemberRemoved(channel.clone(), id.clone()),
        });
    }

    fn user_changed(&mut self, id: &UserId, is_online: bool) {
        let user_id = id.to_string();
        self.notice("", if is_online { Kind::UserConnected { user_id } } else { Kind::UserDisconnected { user_id } });
        let users = vec![id.clone()];
        let message = match is_online {
            true => Message::Watchlist { online: users, offline: Vec::new() },
            false => Message::Watchlist { online: Vec::new(), offline: users },
        };
        self.effects.push(Effect::Update(Update::Watchers(id.clone(), Packet::new(message))));
    }

    fn broadcast(&mut self, message: Message) {
        self.effects.push(Effect::Update(Update::Channel(Packet::new(message), None)));
    }

    fn notice(&mut self, channel: &str, kind: Kind) {
        self.effects.push(Effect::Notice(Notice { sequence: self.stamp, channel: channel.into(), kind }));
    }
}
