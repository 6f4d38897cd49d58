//! Who is where, across all nodes. Each node makes [`Claims`] about its own streams, and the [`Census`] is their sum.

mod claims;
mod members;

use std::collections::HashSet;

pub use claims::Claims;
use members::Members;
use rpds::HashTrieMapSync as Map;
use tabwire_protocol::channel::ChannelName;

use crate::{
    model::{Claim, Info, Key, Member, NodeId, Roster, UserId},
    refusal::{Cause, Result},
};

/// Pusher's cap on a presence channel, and the size of a large one's sample.
pub const MAX_MEMBERS: usize = 100;

/// A clone is a snapshot. It shares its memory with the original, so it costs the same at any size.
#[derive(Clone, Default)]
pub struct Census {
    tallies: Map<Key, Tally>,
    rosters: Map<ChannelName, Members>,
    /// Those who wait to join, in the log's order, which decides who gets the last places.
    queues: Map<ChannelName, Members>,
    occupied: usize,
}

#[derive(Clone)]
struct Tally {
    nodes: Vec<(NodeId, usize)>,
    /// That of the first claim.
    info: Info,
}

/// What a claim did to the total of its key.
#[derive(Clone, Debug)]
pub struct Change {
    pub key: Key,
    pub info: Info,
    pub before: usize,
    pub after: usize,
    /// A member joined or left. One who is both here and on a relay's upstream is on the roster once.
    pub alters_roster: bool,
}

impl Census {
    pub fn count(&self, key: &Key) -> usize {
        self.tallies.get(key).map_or(0, Tally::total)
    }

    pub fn subscribers(&self, channel: &ChannelName) -> usize {
        self.count(&Key::Channel(channel.clone()))
    }

    /// Whether some connection is signed in as this user.
    pub fn is_online(&self, user: &UserId) -> bool {
        self.count(&Key::User(user.clone())) > 0
    }

    pub fn members(&self, channel: &ChannelName) -> impl Iterator<Item = Member> {
        self.rosters.get(channel).into_iter().flat_map(Members::iter).cloned()
    }

    pub fn member_count(&self, channel: &ChannelName) -> usize {
        self.rosters.get(channel).map_or(0, Members::count)
    }

    pub fn member(&self, channel: &ChannelName, id: &UserId) -> Option<Member> {
        self.rosters.get(channel)?.get(id).cloned()
    }

    /// What a member is told on joining.
    pub fn roster(&self, channel: &ChannelName, me: Member) -> Roster {
        // The joiner's own claim is not in the census yet, unless another of its tabs is here.
        let known = self.member(channel, &me.id);
        let count = self.member_count(channel) + usize::from(known.is_none());
        let me = known.unwrap_or(me);
        let others = self.members(channel).filter(|other| other.id != me.id);
        let sample = if channel.is_large() { MAX_MEMBERS - 1 } else { usize::MAX };
        let members = others.take(sample).chain([me.clone()]).collect();
        Roster { me, members, count }
    }

    /// Refuses a user if the channel's places are taken: by its members, by those who are ahead in its queue, and by
    /// this node's `own` members whose claims are still on their way through the log.
    pub fn check_room(&self, channel: &ChannelName, user: &UserId, own: &Claims) -> Result<()> {
        if channel.is_large() {
            return Ok(());
        }
        let members = self.rosters.get(channel).into_iter().flat_map(Members::iter).map(|member| &member.id);
        let mut taken: HashSet<&UserId> = members.chain(own.members(channel)).collect();
        if taken.contains(user) {
            return Ok(());
        }
        let queue = self.queues.get(channel).into_iter().flat_map(Members::iter).map(|waiting| &waiting.id);
        taken.extend(queue.take_while(|id| *id != user).take(MAX_MEMBERS));
        if taken.len() < MAX_MEMBERS {
            return Ok(());
        }
        let advice = "presence-large- channels have none";
        Err(Cause::Forbidden.because(format!("{channel} is at its limit of {MAX_MEMBERS} members; {advice}")))
    }

    /// Everything that some node claims.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.tallies.keys()
    }

    /// None if no node claims it.
    pub fn info(&self, key: &Key) -> Option<&Info> {
        self.tallies.get(key).map(|tally| &tally.info)
    }

    /// The channels that have subscribers, with how many.
    pub fn occupied(&self) -> impl Iterator<Item = (&ChannelName, usize)> {
        self.tallies.iter().filter_map(|(key, tally)| match key {
            Key::Channel(channel) => Some((channel, tally.total())),
            _ => None,
        })
    }

    pub fn occupied_count(&self) -> usize {
        self.occupied
    }

    /// The claims that would withdraw the chosen ones: members first, so that they leave before their channel empties.
    pub fn withdrawals(&self, is_chosen: impl Fn(NodeId, &Key) -> bool) -> Vec<Claim> {
        let mut claims = Vec::new();
        for (key, tally) in &self.tallies {
            let nodes = tally.nodes.iter().map(|(node, _)| *node).filter(|node| is_chosen(*node, key));
            claims.extend(nodes.map(|node| Claim { node, key: key.clone(), count: 0, info: None }));
        }
        claims.sort_by_key(|claim| matches!(claim.key, Key::Channel(_)));
        claims
    }

    /// Gives nothing for a claim that leaves its key's total as it was.
    pub fn apply(&mut self, Claim { node, key, count, info }: Claim) -> Option<Change> {
        let mut tally = self.tallies.get(&key).cloned().unwrap_or(Tally { nodes: Vec::new(), info });
        let before = tally.total();
        tally.nodes.retain(|(other, _)| *other != node);
        if count > 0 {
            tally.nodes.push((node, count));
        }
        let after = tally.total();
        if after == before {
            return None;
        }
        let info = tally.info.clone();
        if after == 0 {
            self.tallies.remove_mut(&key);
        } else {
            self.tallies.insert_mut(key.clone(), tally);
        }
        let mut alters_roster = false;
        match &key {
            Key::Channel(_) if before == 0 => self.occupied += 1,
            Key::Channel(_) if after == 0 => self.occupied -= 1,
            Key::Member(channel, id) | Key::UpstreamMember(channel, id) => {
                alters_roster = self.update_roster(channel, id, &info);
            }
            Key::Joining(channel, id) if before == 0 || after == 0 => self.update_queue(channel, id, after > 0),
            _ => {}
        }
        Some(Change { key, info, before, after, alters_roster })
    }

    fn update_queue(&mut self, channel: &ChannelName, id: &UserId, is_waiting: bool) {
        let mut queue = self.queues.get(channel).cloned().unwrap_or_default();
        let user = Member { id: id.clone(), info: None };
        if !is_waiting {
            queue.remove(id);
        } else if self.member(channel, id).is_some() {
            // A member's new tab keeps the place, even if the old tab leaves first.
            queue.add_first(user);
        } else {
            queue.add(user);
        }
        store(&mut self.queues, channel, queue);
    }

    /// Returns whether the roster changed.
    fn update_roster(&mut self, channel: &ChannelName, id: &UserId, info: &Info) -> bool {
        let keys = [Key::Member(channel.clone(), id.clone()), Key::UpstreamMember(channel.clone(), id.clone())];
        let is_present = keys.iter().any(|key| self.tallies.contains_key(key));
        let mut roster = self.rosters.get(channel).cloned().unwrap_or_default();
        if roster.get(id).is_some() == is_present {
            return false;
        }
        if is_present {
            roster.add(Member { id: id.clone(), info: info.clone() });
        } else {
            roster.remove(id);
        }
        store(&mut self.rosters, channel, roster);
        true
    }
}

fn store(lists: &mut Map<ChannelName, Members>, channel: &ChannelName, list: Members) {
    if list.count() == 0 {
        lists.remove_mut(channel);
    } else {
        lists.insert_mut(channel.clone(), list);
    }
}

impl Tally {
    fn total(&self) -> usize {
        self.nodes.iter().map(|(_, count)| count).sum()
    }
}
