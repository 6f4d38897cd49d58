//! This node's claims, and keeping them true when the log loses them.

use std::collections::HashSet;

use tabwire_protocol::cursor::Cursor;

use super::{Claim, Effect, Ending, Hub, Key, Message, Outlet, Signal};
use crate::{auth::Info, ids::NodeId};

impl<O: Outlet> Hub<O> {
    /// Claims one more of something. The first holder's `info` stands until the last lets go.
    pub fn hold(&mut self, key: Key, info: Info) {
        self.claims.entry(key.clone()).or_insert((0, info)).0 += 1;
        self.announce(key);
    }

    pub fn release(&mut self, key: Key) {
        match self.claims.get_mut(&key) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => drop(self.claims.remove(&key)),
        }
        self.announce(key);
    }

    /// Says everything again, after a time in which this node's signals may not have reached the log.
    pub fn reannounce(&mut self) {
        let stale = self.census.withdrawals(|node, key| node == self.node && !self.claims.contains_key(key));
        let mut keys: Vec<Key> = self.claims.keys().cloned().collect();
        keys.sort_by_key(|key| !matches!(key, Key::Channel(_)));
        for key in stale.into_iter().map(|claim| claim.key).chain(keys) {
            self.announce(key);
        }
    }

    /// Starts from a snapshot of the log, at first or when the records that follow ours are gone.
    pub fn start_at(&mut self, head: Cursor, snapshot: Vec<Claim>) {
        // In the same epoch the history still has what we missed, and clients fetch it by resuming. In a new one
        // nobody has it, so they stay and are told.
        let is_same_epoch = self.head.replace(head).is_some_and(|old| old.epoch == head.epoch);
        self.end_where(Ending::Reconnect, |session| is_same_epoch || session.held.is_some());
        for (slot, session) in self.sessions.iter().filter(|(_, session)| !session.channels.is_empty()) {
            self.send_now(slot, &Message::Gap(session.channels.iter().map(|(channel, _)| channel.clone()).collect()));
        }
        self.heartbeat();

        let current: HashSet<(NodeId, &Key)> = snapshot.iter().map(|claim| (claim.node, &claim.key)).collect();
        let stale = self.census.withdrawals(|node, key| node != self.node && !current.contains(&(node, key)));
        for claim in stale.into_iter().chain(snapshot) {
            self.apply_claim(claim);
        }
        // The nodes that saw these changes happen have reported them.
        self.effects.retain(|effect| !matches!(effect, Effect::Notice(_)));
    }

    pub(super) fn apply_node_gone(&mut self, gone: NodeId) {
        for claim in self.census.withdrawals(|node, _| node == gone) {
            self.apply_claim(claim);
        }
        if gone == self.node {
            self.reannounce();
        }
    }

    fn announce(&mut self, key: Key) {
        let (count, info) = self.claims.get(&key).cloned().unwrap_or_default();
        self.effects.push_back(Effect::Signal(Signal::Claim(Claim { node: self.node, key, count, info })));
    }
}
