//! This node's part of the census. In a cluster it is a little ahead of what the log has brought back.

use std::collections::{HashMap, HashSet};

use tabwire_protocol::channel::ChannelName;

use crate::model::{Claim, Info, Key, NodeId, UserId};

pub struct Claims {
    node: NodeId,
    held: HashMap<Key, (usize, Info)>,
    members: HashMap<ChannelName, HashSet<UserId>>,
    channels: usize,
}

impl Claims {
    pub fn new(node: NodeId) -> Self {
        Self { node, held: HashMap::new(), members: HashMap::new(), channels: 0 }
    }

    /// Claims one more of something. The first holder's `info` stands until the last lets go.
    pub fn hold(&mut self, key: Key, info: Info) -> Claim {
        let (count, info) = self.held.entry(key.clone()).or_insert((0, info));
        *count += 1;
        match (&key, *count) {
            (Key::Channel(_), 1) => self.channels += 1,
            (Key::Member(channel, id), 1) => self.members.entry(channel.clone()).or_default().extend([id.clone()]),
            _ => {}
        }
        Claim { node: self.node, key, count: *count, info: info.clone() }
    }

    pub fn release(&mut self, key: Key) -> Claim {
        let (count, info) = self.held.get_mut(&key).expect("only what is held is released");
        *count -= 1;
        if *count > 0 {
            return Claim { node: self.node, key, count: *count, info: info.clone() };
        }
        self.held.remove(&key);
        match &key {
            Key::Channel(_) => self.channels -= 1,
            Key::Member(channel, id) => self.forget_member(channel, id),
            _ => {}
        }
        Claim { node: self.node, key, count: 0, info: None }
    }

    pub fn has_channel(&self, channel: &ChannelName) -> bool {
        self.held.contains_key(&Key::Channel(channel.clone()))
    }

    pub fn channels(&self) -> impl Iterator<Item = &ChannelName> {
        self.held.keys().filter_map(|key| if let Key::Channel(channel) = key { Some(channel) } else { None })
    }

    pub fn channel_count(&self) -> usize {
        self.channels
    }

    pub fn members(&self, channel: &ChannelName) -> impl Iterator<Item = &UserId> {
        self.members.get(channel).into_iter().flatten()
    }

    /// Gives back the memory that a crowd left behind.
    pub fn shrink(&mut self) {
        self.held.shrink_to(2 * self.held.len());
        self.members.shrink_to(2 * self.members.len());
    }

    fn forget_member(&mut self, channel: &ChannelName, id: &UserId) {
        let Some(members) = self.members.get_mut(channel) else { return };
        members.remove(id);
        if members.is_empty() {
            self.members.remove(channel);
        }
    }
}
