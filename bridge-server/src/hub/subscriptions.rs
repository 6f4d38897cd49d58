//! Joining and leaving channels.

use std::collections::HashSet;

use tabwire_protocol::channel::ChannelName;

use super::{CatchUp, Hub, Key, Message, Outlet, Resume, Roster, SessionId, unindex};
use crate::{
    auth::{Grant, Member, UserId},
    refusal::{Cause, Result},
};

/// Pusher's cap on a presence channel, and the size of a large one's sample.
pub(super) const MAX_MEMBERS: usize = 100;

impl<O: Outlet> Hub<O> {
    /// Adds a channel to an open session. A repeat is confirmed again, and replays nothing.
    pub fn subscribe(&mut self, id: SessionId, grant: Grant, resume: Resume) -> Result<Option<CatchUp>> {
        let (slot, grant) = (self.slot(id)?, self.vet(id, grant)?);
        let (session, channel) = (&self.sessions[slot], grant.channel.clone());
        if session.is_on(&channel) {
            let me = session.member_id(&channel).map(|id| Member { id: id.clone(), info: None });
            self.confirm(slot, channel, me);
            return Ok(None);
        }
        self.admit_channels(session.channels.len(), std::slice::from_ref(&grant))?;
        self.join(slot, grant);
        Ok(self.begin_catch_up(slot, vec![channel], resume, false))
    }

    pub fn unsubscribe(&mut self, id: SessionId, channel: &ChannelName) -> Result<()> {
        let slot = self.slot(id)?;
        let channels = &mut self.sessions[slot].channels;
        if let Some(index) = channels.iter().position(|(name, _)| name == channel) {
            let (channel, member) = channels.remove(index);
            self.leave(slot, channel, member);
        }
        Ok(())
    }

    /// Settles a grant against the session's sign-in.
    pub fn vet(&self, id: SessionId, grant: Grant) -> Result<Grant> {
        grant.for_user(self.sessions[self.slot(id)?].user.as_deref())
    }

    /// Checks that a session which is `already` on so many channels may join these too.
    pub(super) fn admit_channels(&self, already: usize, grants: &[Grant]) -> Result<()> {
        let limits = &self.rules.limits;
        limits.check_channels_per_stream(already + grants.len())?;
        let new = grants.iter().filter(|grant| !self.subscribers.contains_key(&grant.channel)).count();
        if new > 0 && self.subscribers.len() + new > limits.channels {
            return Err(Cause::RateLimited.because(format!("the app is at limits.channels, {}", limits.channels)));
        }
        let is_full =
            |grant: &&Grant| grant.member.as_ref().is_some_and(|member| self.is_full_for(&grant.channel, member));
        grants.iter().find(is_full).map_or(Ok(()), |Grant { channel, .. }| {
            let advice = "presence-large- channels have none";
            Err(Cause::Forbidden.because(format!("{channel} is at its limit of {MAX_MEMBERS} members; {advice}")))
        })
    }

    pub(super) fn join(&mut self, slot: usize, Grant { channel, member }: Grant) {
        // Sharing the name that the index holds saves a copy per subscriber.
        let channel = self.subscribers.get_key_value(&channel).map_or(channel, |(shared, _)| shared.clone());
        self.subscribers.entry(channel.clone()).or_default().insert(slot);
        let channels = &mut self.sessions[slot].channels;
        channels.reserve_exact(1);
        channels.push((channel.clone(), member.as_ref().map(|member| member.id.clone())));
        self.hold(Key::Channel(channel.clone()), None);
        if let Some(member) = &member {
            self.hold(Key::Member(channel.clone(), member.id.clone()), member.info.clone());
        }
        self.confirm(slot, channel, member);
    }

    pub(super) fn leave(&mut self, slot: usize, channel: ChannelName, member: Option<UserId>) {
        unindex(&mut self.subscribers, &channel, slot);
        if let Some(id) = member {
            self.release(Key::Member(channel.clone(), id));
        }
        self.release(Key::Channel(channel));
    }

    /// Counts this node's joiners whose claims are still on their way through the log, but cannot see another's.
    fn is_full_for(&self, channel: &ChannelName, member: &Member) -> bool {
        if channel.is_large() || self.census.member(channel, &member.id).is_some() {
            return false;
        }
        let local = self.subscribers.get(channel).into_iter().flatten();
        let local = local.filter_map(|slot| self.sessions[*slot].member_id(channel).cloned());
        let members: HashSet<UserId> = self.census.members(channel).map(|other| other.id).chain(local).collect();
        members.len() >= MAX_MEMBERS && !members.contains(&member.id)
    }

    fn confirm(&mut self, slot: usize, channel: ChannelName, me: Option<Member>) {
        let roster = me.map(|me| {
            // The joiner's own claim has not come back through the log yet, unless another of its tabs is here.
            let known = self.census.member(&channel, &me.id);
            let count = self.census.member_count(&channel) + usize::from(known.is_none());
            let me = known.unwrap_or(me);
            let others = self.census.members(&channel).filter(|other| other.id != me.id);
            let sample = if channel.is_large() { MAX_MEMBERS - 1 } else { usize::MAX };
            let members = others.take(sample).chain([me.clone()]).collect();
            Roster { me, members, count }
        });
        // It goes ahead of anything held, so that it comes before the replay of its channel.
        self.send_now(slot, &Message::Subscribed { channel, roster });
    }
}
