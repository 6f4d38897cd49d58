//! Who is where, across all nodes: the sum of their claims.

use std::collections::HashMap;

use indexmap::IndexMap;
use tabwire_protocol::channel::ChannelName;

use super::{Claim, Key};
use crate::{
    auth::{Info, Member, UserId},
    ids::NodeId,
};

#[derive(Default)]
pub struct Census {
    tallies: HashMap<Key, Tally>,
    rosters: HashMap<ChannelName, IndexMap<UserId, Info>>,
}

#[derive(Default)]
struct Tally {
    nodes: Vec<(NodeId, usize)>,
    info: Info,
}

/// What a claim changed for the cluster as a whole.
pub(super) enum Change {
    Count { channel: ChannelName, before: usize, after: usize },
    Joined(ChannelName, Member),
    Left(ChannelName, UserId),
    Online(UserId, bool),
}

impl Census {
    pub fn count(&self, key: &Key) -> usize {
        self.tallies.get(key).map_or(0, |tally| tally.nodes.iter().map(|(_, count)| count).sum())
    }

    pub fn subscribers(&self, channel: &ChannelName) -> usize {
        self.count(&Key::Channel(channel.clone()))
    }

    pub fn members(&self, channel: &ChannelName) -> impl Iterator<Item = Member> {
        self.rosters.get(channel).into_iter().flatten().map(|(id, info)| Member { id: id.clone(), info: info.clone() })
    }

    pub fn member_count(&self, channel: &ChannelName) -> usize {
        self.rosters.get(channel).map_or(0, IndexMap::len)
    }

    pub(super) fn member(&self, channel: &ChannelName, id: &UserId) -> Option<Member> {
        Some(Member { id: id.clone(), info: self.rosters.get(channel)?.get(id)?.clone() })
    }

    /// Everything that some node claims.
    pub fn keys(&self) -> impl Iterator<Item = (&Key, &Info)> {
        self.tallies.iter().map(|(key, tally)| (key, &tally.info))
    }

    pub fn occupied(&self) -> impl Iterator<Item = &ChannelName> {
        self.tallies.keys().filter_map(|key| if let Key::Channel(channel) = key { Some(channel) } else { None })
    }

    /// The claims that would withdraw the chosen ones: members first, so that they leave before their channel empties.
    pub(super) fn withdrawals(&self, chosen: impl Fn(NodeId, &Key) -> bool) -> Vec<Claim> {
        let held = self.tallies.iter().flat_map(|(key, tally)| tally.nodes.iter().map(move |(node, _)| (*node, key)));
        let mut claims: Vec<Claim> = held
            .filter(|(node, key)| chosen(*node, key))
            .map(|(node, key)| Claim { node, key: key.clone(), count: 0, info: None })
            .collect();
        claims.sort_by_key(|claim| matches!(claim.key, Key::Channel(_)));
        claims
    }

    pub(super) fn apply(&mut self, Claim { node, key, count, info }: Claim) -> Option<Change> {
        let before = self.count(&key);
        let tally = self.tallies.entry(key.clone()).or_insert(Tally { nodes: Vec::new(), info: info.clone() });
        tally.nodes.retain(|(other, _)| *other != node);
        if count > 0 {
            tally.nodes.push((node, count));
        } else if tally.nodes.is_empty() {
            self.tallies.remove(&key);
        }
        let after = self.count(&key);
        match key {
            Key::Channel(channel) if before != after => Some(Change::Count { channel, before, after }),
            Key::User(id) if (before > 0) != (after > 0) => Some(Change::Online(id, after > 0)),
            Key::Member(channel, id) | Key::UpstreamMember(channel, id) => self.settle_roster(channel, id, info),
            _ => None,
        }
    }

    fn settle_roster(&mut self, channel: ChannelName, id: UserId, info: Info) -> Option<Change> {
        let keys = [Key::Member(channel.clone(), id.clone()), Key::UpstreamMember(channel.clone(), id.clone())];
        if keys.iter().any(|key| self.tallies.contains_key(key)) {
            let roster = self.rosters.entry(channel.clone()).or_default();
            if roster.contains_key(&id) {
                return None;
            }
            roster.insert(id.clone(), info.clone());
            return Some(Change::Joined(channel, Member { id, info }));
        }
        let roster = self.rosters.get_mut(&channel)?;
        roster.swap_remove(&id)?;
        if roster.is_empty() {
            self.rosters.remove(&channel);
        }
        Some(Change::Left(channel, id))
    }
}
