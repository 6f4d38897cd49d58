//! Telling subscribers and webhooks about changes in the census.

use std::{collections::HashMap, mem};

use indexmap::IndexMap;
use tabwire_protocol::channel::ChannelName;
use tabwire_webhooks::{Kind, Notice};

use super::{Claim, Effect, Hub, Message, Outlet, census::Change, subscriptions::MAX_MEMBERS};
use crate::auth::{Member, UserId};

/// Above this many subscribers a channel's count is sent every [`COUNT_TICKS`], not on each change.
const BUSY: usize = 100;
const COUNT_TICKS: u64 = 5;

/// Changes that wait for a tick, because sending each to everyone would cost the square of the audience.
#[derive(Default)]
pub(super) struct Batches {
    ticks: u64,
    /// With the stamp of the last change.
    counts: HashMap<ChannelName, u64>,
    /// A member that joined, or none for one that left.
    members: HashMap<ChannelName, IndexMap<UserId, Option<Member>>>,
}

impl<O: Outlet> Hub<O> {
    /// Sends what was batched. To be called once a second.
    pub fn tick(&mut self) {
        for (channel, changes) in mem::take(&mut self.batches.members) {
            let added = changes.values().flatten().take(MAX_MEMBERS).cloned().collect();
            let left = changes.iter().filter(|(_, member)| member.is_none());
            let removed = left.map(|(id, _)| id.clone()).take(MAX_MEMBERS).collect();
            let count = self.census.member_count(&channel);
            self.broadcast(&channel, &Message::Members { channel: channel.clone(), count, added, removed }, |_| true);
        }
        self.batches.ticks += 1;
        if self.batches.ticks.is_multiple_of(COUNT_TICKS) {
            for (channel, stamp) in mem::take(&mut self.batches.counts) {
                self.send_count(channel, stamp);
            }
        }
    }

    pub(super) fn apply_claim(&mut self, claim: Claim) {
        match self.census.apply(claim) {
            Some(Change::Count { channel, before, after }) => self.count_changed(channel, before, after),
            Some(Change::Joined(channel, member)) => self.roster_changed(channel, member.id.clone(), Some(member)),
            Some(Change::Left(channel, id)) => self.roster_changed(channel, id, None),
            Some(Change::Online(id, is_online)) => self.tell_watchers(id, is_online),
            None => {}
        }
    }

    fn count_changed(&mut self, channel: ChannelName, before: usize, after: usize) {
        match (before, after) {
            (0, _) => self.notice(&channel, Kind::ChannelOccupied),
            (_, 0) => self.notice(&channel, Kind::ChannelVacated),
            _ => {}
        }
        if !self.rules.subscription_count || channel.is_presence() || channel.starts_with('#') {
            return;
        }
        if after > BUSY {
            self.batches.counts.insert(channel, self.stamp);
        } else {
            self.batches.counts.remove(&channel);
            self.send_count(channel, self.stamp);
        }
    }

    fn send_count(&mut self, channel: ChannelName, sequence: u64) {
        let count = self.census.subscribers(&channel);
        self.broadcast(&channel, &Message::Count(channel.clone(), count), |_| true);
        let notice = Notice { sequence, channel: channel.to_string(), kind: Kind::SubscriptionCount(count) };
        self.effects.push_back(Effect::Notice(notice));
    }

    fn roster_changed(&mut self, channel: ChannelName, id: UserId, joined: Option<Member>) {
        let user_id = id.to_string();
        let kind = if joined.is_some() { Kind::MemberAdded { user_id } } else { Kind::MemberRemoved { user_id } };
        self.notice(&channel, kind);
        if channel.is_large() {
            self.batches.members.entry(channel).or_default().insert(id, joined);
            return;
        }
        let message = match joined {
            Some(member) => Message::MemberAdded(channel.clone(), member),
            None => Message::MemberRemoved(channel.clone(), id.clone()),
        };
        // A session's roster has held its own user from the start.
        self.broadcast(&channel, &message, |session| session.member_id(&channel) != Some(&id));
    }
}
