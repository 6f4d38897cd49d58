//! One app's sessions on one node: subscriptions, presence, users and fan-out, for every transport alike.
//!
//! The hub does no IO and reads no clock. Requests and the log's [`Record`]s go in; messages go out through each
//! session's [`Outlet`], and the rest as [`Effect`]s. It never changes the [`Census`] directly: it emits a claim, and
//! acts when the log brings it back, so a single node and a cluster run the same code.

mod catch_up;
mod census;
mod claims;
mod client_events;
mod fan_out;
mod message;
mod occupancy;
mod rate;
mod sessions;
mod subscriptions;
#[cfg(test)]
mod tests;
mod users;

use std::collections::{HashMap, VecDeque};

pub use crate::model::{Claim, Entry, Key, Record, Signal, Stored};
pub use catch_up::{CatchUp, Resume};
pub use census::Census;
use indexmap::IndexSet;
pub use message::{Ending, Message, Outlet, Roster};
pub use rate::Rate;
pub use sessions::{Opening, SessionId};
use slab::Slab;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};
use tabwire_webhooks::{Kind, Notice};

use crate::{
    auth::{Info, UserId},
    config::Limits,
    ids::NodeId,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    pub limits: Limits,
    pub activity_timeout: u64,
    pub client_events: bool,
    pub subscription_count: bool,
    pub watchlists: bool,
}

pub enum Effect {
    /// To be put in the log.
    Signal(Signal),
    /// For the app's webhooks.
    Notice(Notice),
}

pub struct Hub<O> {
    node: NodeId,
    rules: Rules,
    /// The last stored record applied; none until the history is known, and after a shutdown.
    head: Option<Cursor>,
    /// The stamp of the last record applied.
    stamp: u64,
    sessions: Slab<sessions::Session<O>>,
    /// The slots of the sessions on each channel.
    subscribers: HashMap<ChannelName, IndexSet<usize>>,
    /// The slots of the sessions that watch each user.
    watchers: HashMap<UserId, IndexSet<usize>>,
    /// The sessions that are sent every event whose channel has a prefix.
    taps: Vec<(usize, String)>,
    /// This node's part of the census.
    claims: HashMap<Key, (usize, Info)>,
    census: Census,
    batches: occupancy::Batches,
    effects: VecDeque<Effect>,
}

impl<O: Outlet> Hub<O> {
    pub fn new(node: NodeId, rules: Rules) -> Self {
        Self {
            node,
            rules,
            head: None,
            stamp: 0,
            sessions: Slab::new(),
            subscribers: HashMap::new(),
            watchers: HashMap::new(),
            taps: Vec::new(),
            claims: HashMap::new(),
            census: Census::default(),
            batches: occupancy::Batches::default(),
            effects: VecDeque::new(),
        }
    }

    pub fn head(&self) -> Option<Cursor> {
        self.head
    }

    pub fn census(&self) -> &Census {
        &self.census
    }

    pub fn session_count(&self) -> usize {
        self.sessions.len()
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Applies the log's next record.
    pub fn apply(&mut self, Record { stamp, entry }: Record) {
        self.stamp = stamp;
        match entry {
            Entry::Stored(seq, stored) => {
                self.head = self.head.map(|head| Cursor { seq, ..head });
                match stored {
                    Stored::Event(event) => self.send_event(event, self.head),
                    Stored::Gap(channel) => self.broadcast(&channel, &Message::Gap(vec![channel.clone()]), |_| true),
                }
            }
            Entry::Signal(Signal::Claim(claim)) => self.apply_claim(claim),
            Entry::Signal(Signal::NodeGone(node)) => self.apply_node_gone(node),
            Entry::Signal(Signal::ClientEvent(event)) => self.apply_client_event(event),
            Entry::Signal(Signal::Terminate(user)) => self.terminate(&user),
            Entry::Signal(Signal::Passing(_)) => {}
        }
    }

    fn notice(&mut self, channel: &ChannelName, kind: Kind) {
        self.effects.push_back(Effect::Notice(Notice { sequence: self.stamp, channel: channel.to_string(), kind }));
    }
}

/// Takes a slot out of an index, and the key with it if that was its last.
fn unindex<K: std::hash::Hash + Eq>(index: &mut HashMap<K, IndexSet<usize>>, key: &K, slot: usize) {
    if index.get_mut(key).is_some_and(|slots| slots.swap_remove(&slot) && slots.is_empty()) {
        index.remove(key);
    }
}
