//! Joining and leaving channels.

use std::collections::HashSet;

use tabwire_protocol::{channel::ChannelName, cursor::Cursor, link::StreamId};

use super::{Locked, Shard, Slot};
use crate::{
    auth::Grant,
    census::{Claims, MAX_MEMBERS},
    connection::{Ids, Joins, Resume, Subscription},
    hub::ClaimsGuard,
    model::{Key, Member, Message, Roster},
    refusal::{Cause, Result},
};

impl Locked<'_> {
    /// Adds a channel to an open stream. A repeat is confirmed again, and replays nothing.
    pub fn subscribe(&mut self, id: StreamId, grant: Grant, resume: Resume) -> Result<()> {
        let head = self.shard.running_head()?;
        let channel = grant.channel.clone();
        let stream = self.stream(id);
        if let Some(subscription) = stream.subscription(&channel) {
            let me = subscription.member.clone().map(|id| Member { id, info: None });
            self.confirm(id, channel, me, None);
            return Ok(());
        }
        let already = stream.subscriptions.len();
        let hub = self.shard.context.hub.clone();
        let mut claims = hub.claims();
        self.admit_channels(already, std::slice::from_ref(&grant), claims.current())?;

        let resume = resume.within(head);
        let start = (resume == Resume::Fresh && !channel.is_cached()).then_some(head);
        self.join(id, grant, start, &mut claims);
        self.connection().plan(id, &[channel], resume, Ids::Omit, head);
        Ok(())
    }

    pub fn unsubscribe(&mut self, id: StreamId, channel: &ChannelName) {
        let subscriptions = &mut self.stream(id).subscriptions;
        let Some(index) = subscriptions.iter().position(|own| own.channel == *channel) else { return };
        let subscription = subscriptions.remove(index);
        self.connection().unplan(id, channel);
        self.shard.leave(self.slot, id, subscription);
    }

    /// Checks that a stream which is `already` on so many channels may join these too.
    pub(super) fn admit_channels(&mut self, already: usize, grants: &[Grant], claims: &Claims) -> Result<()> {
        let limits = self.shard.rules.limits;
        limits.check_channels_per_stream(already + grants.len())?;
        let count = |is_counted: &dyn Fn(&Grant) -> bool| grants.iter().filter(|grant| is_counted(grant)).count();
        let new_to_node = count(&|grant| !claims.has_channel(&grant.channel));
        if new_to_node > 0 && claims.channel_count() + new_to_node > limits.channels {
            return Err(Cause::RateLimited.because(format!("the app is at limits.channels, {}", limits.channels)));
        }
        if let Some(Grant { channel, .. }) = grants.iter().find(|grant| self.is_full_for(grant, claims)) {
            let advice = "presence-large- channels have none";
            let problem = format!("{channel} is at its limit of {MAX_MEMBERS} members; {advice}");
            return Err(Cause::Forbidden.because(problem));
        }
        let joins = Joins {
            subscriptions: grants.len(),
            channels: count(&|grant| !self.shard.channels.has(&grant.channel, self.slot)),
            with_webhooks: count(&|grant| grant.member.is_some() || !claims.has_channel(&grant.channel)),
        };
        let now = self.now;
        self.connection().budget.admit(joins, &limits, now)
    }

    /// `start` is where a subscription that has nothing to catch up with begins.
    pub(super) fn join(&mut self, id: StreamId, grant: Grant, start: Option<Cursor>, claims: &mut ClaimsGuard) {
        let Grant { channel, member } = grant;
        let channel = self.shard.channels.shared(channel);
        let is_first = self.shard.channels.insert(channel.clone(), self.slot, id);
        self.connection().budget.add_subscription(is_first);
        let member_id = member.as_ref().map(|member| member.id.clone());
        let subscriptions = &mut self.stream(id).subscriptions;
        subscriptions.reserve_exact(1);
        subscriptions.push(Subscription { channel: channel.clone(), member: member_id });
        claims.hold(Key::Channel(channel.clone()), None);
        if let Some(member) = &member {
            claims.hold(Key::Member(channel.clone(), member.id.clone()), member.info.clone());
        }
        self.confirm(id, channel, member, start);
    }

    /// Counts this node's joiners whose claims are still on their way through the log, but cannot see another's.
    fn is_full_for(&self, Grant { channel, member }: &Grant, claims: &Claims) -> bool {
        let Some(member) = member.as_ref().filter(|_| !channel.is_large()) else { return false };
        let logged = self.census.members(channel).map(|other| other.id);
        let members: HashSet<_> = logged.chain(claims.members(channel).cloned()).collect();
        members.len() >= MAX_MEMBERS && !members.contains(&member.id)
    }

    /// The confirmation goes ahead of anything held, so that it comes before the replay of its channel.
    fn confirm(&mut self, id: StreamId, channel: ChannelName, me: Option<Member>, cursor: Option<Cursor>) {
        let roster = me.map(|me| self.roster(&channel, me));
        self.connection().send(id, Message::Subscribed { channel, roster, cursor });
    }

    fn roster(&self, channel: &ChannelName, me: Member) -> Roster {
        // The joiner's own claim is not in the census yet, unless another of its tabs is here.
        let known = self.census.member(channel, &me.id);
        let count = self.census.member_count(channel) + usize::from(known.is_none());
        let me = known.unwrap_or(me);
        let others = self.census.members(channel).filter(|other| other.id != me.id);
        let sample = if channel.is_large() { MAX_MEMBERS - 1 } else { usize::MAX };
        let members = others.take(sample).chain([me.clone()]).collect();
        Roster { me, members, count }
    }
}

impl Shard {
    pub(super) fn leave(&mut self, slot: Slot, id: StreamId, Subscription { channel, member }: Subscription) {
        let was_last = self.channels.remove(&channel, slot, id);
        self.entries[slot].connection.budget.remove_subscription(was_last);
        let mut claims = self.context.hub.claims();
        if let Some(user) = member {
            claims.release(Key::Member(channel.clone(), user));
        }
        claims.release(Key::Channel(channel));
    }
}
