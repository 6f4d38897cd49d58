//! A shard holds its share of one app's connections. It applies the hub's updates to them, and writes their sockets.
//!
//! An app has a shard for each core, each with a lock and a task of its own. Other tasks reach a connection through a
//! [`Handle`]. Nothing here waits: what a connection needs from the history is given out as a [`Fetch`].

mod capacity;
mod fan_out;
mod handle;
mod index;
mod schedule;
mod set;
mod streams;
mod subscriptions;
#[cfg(test)]
mod tests;
mod upkeep;
mod users;
mod wire;
mod writing;

use std::{sync::Arc, time::Instant};

pub use capacity::Capacity;
use capacity::Permit;
pub use handle::{Handle, Locked, StreamHandle};
use index::Index;
use schedule::{Priority, Schedule};
pub use set::{Found, Shards};
use slab::Slab;
pub use streams::{DIRECT, Opening};
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};
use wire::{Wakeups, Wire};
use writing::Fetch;

use crate::{
    connection::{Connection, Counts},
    hub::{Hub, Inbox, Rules},
    metrics::AppMetrics,
    model::{NodeId, Token, UserId},
    refusal::{Cause, Result},
    transport::Transport,
};

/// A connection's place in its shard. It is used again once the connection has closed.
type Slot = usize;

/// What the shards of one app have in common.
#[derive(Clone)]
pub struct Context {
    pub node: NodeId,
    pub hub: Arc<Hub>,
    pub capacity: Capacity,
    pub metrics: AppMetrics,
}

struct Shard {
    context: Context,
    /// Its place among the app's shards.
    number: usize,
    rules: Rules,
    inbox: Arc<Inbox>,
    /// The last stored record that its connections have been given.
    head: Option<Cursor>,
    is_stopping: bool,
    entries: Slab<Entry>,
    next_serial: u64,
    channels: Index<ChannelName>,
    watchers: Index<UserId>,
    /// The connections that are sent every event whose channel has this prefix.
    taps: Vec<(Slot, String)>,
    schedule: Schedule,
    wakeups: Arc<Wakeups>,
    fetches: Vec<Fetch>,
    /// Not yet in the metrics, whose counters all cores share.
    counts: Counts,
    shed_at: Option<Instant>,
    seconds: u32,
}

struct Entry {
    connection: Connection,
    wire: Wire,
    /// Tells it from the other connections that have had its slot.
    serial: u64,
    /// The shard's `seconds` when it opened.
    opened: u32,
    /// The list of the schedule that it is on.
    priority: Option<Priority>,
    is_fetching: bool,
    _permit: Permit,
}

impl Shard {
    fn new(context: Context, number: usize, rules: Rules) -> Self {
        let inbox = context.hub.inboxes()[number].clone();
        Self {
            schedule: Schedule::new(context.hub.inboxes().len()),
            wakeups: Wakeups::new(inbox.clone()),
            context,
            number,
            rules,
            inbox,
            head: None,
            is_stopping: false,
            entries: Slab::new(),
            next_serial: 0,
            channels: Index::default(),
            watchers: Index::default(),
            taps: Vec::new(),
            fetches: Vec::new(),
            counts: Counts::default(),
            shed_at: None,
            seconds: 0,
        }
    }

    /// Adds a connection that has neither a socket nor a stream yet.
    fn open(&mut self, transport: Transport, now: Instant) -> Result<Slot> {
        self.apply_updates(self.inbox.take(), now);
        self.running_head()?;
        let slot = self.entries.vacant_key();
        let gauge = self.context.metrics.connections(transport.name());
        let connection = if transport == Transport::Link {
            self.rules.limits.check_app_connections(gauge.get() as usize)?;
            Connection::link(self.new_token(slot))
        } else {
            Connection::direct(transport)
        };
        let permit = self.context.capacity.take(self.rules.limits.connections)?;
        gauge.inc();
        self.next_serial += 1;
        Ok(self.entries.insert(Entry {
            connection,
            wire: Wire::new(self.wakeups.waker(slot), transport),
            serial: self.next_serial,
            opened: self.seconds,
            priority: None,
            is_fetching: false,
            _permit: permit,
        }))
    }

    /// Drops a connection, with its socket and whatever it had queued.
    fn close(&mut self, slot: Slot) {
        self.remove_streams(slot);
        self.taps.retain(|(tap, _)| *tap != slot);
        let mut connection = self.entries.remove(slot).connection;
        self.counts += connection.take_counts();
        self.context.metrics.connections(connection.transport.name()).dec();
    }

    fn close_slow_reader(&mut self, slot: Slot) {
        self.context.metrics.slow_readers.inc();
        self.close(slot);
    }

    fn slots(&self) -> Vec<Slot> {
        self.entries.iter().map(|(slot, _)| slot).collect()
    }

    fn running_head(&self) -> Result<Cursor> {
        let head = self.head.filter(|_| !self.is_stopping);
        head.ok_or_else(|| Cause::Unavailable.because("the bridge is starting or stopping"))
    }

    /// [`Shards::connection_of`] reads the slot back.
    fn new_token(&self, slot: Slot) -> Token {
        let shards = self.context.hub.inboxes().len();
        Token::new(self.context.node, slot * shards + self.number, rand::random())
    }
}
