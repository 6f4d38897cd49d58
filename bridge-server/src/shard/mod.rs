//! A shard holds its share of one app's connections. It applies the hub's updates to them, and writes their sockets.
//!
//! An app has a shard for each core, each with a lock and a task of its own. Other tasks reach a connection through a
//! [`Handle`]. Nothing here waits: what a connection needs from the log is given out as an [`Errand`].
//!
//! | Type | Job |
//! |---|---|
//! | `Connections` | Holds the connections, and ends them |
//! | `Audiences` | Knows which streams follow what, and claims that in the census |
//! | [`Subscriber`] | Opens one stream, and changes what it follows |
//! | `FanOut` | Gives the hub's updates to the connections that they concern |
//! | `writer` | Writes sockets in the order of the `Schedule`, and moves replays on |
//! | `Upkeep` | Sends heartbeats, and closes the connections that hold too much for too long |

mod audiences;
mod capacity;
mod connections;
mod fan_out;
mod handle;
mod index;
mod locked;
mod schedule;
mod set;
mod subscriber;
#[cfg(test)]
mod tests;
mod upkeep;
mod wire;
mod writer;

use std::{sync::Arc, time::Instant};

pub use capacity::Capacity;
use connections::{Connections, Errand, Task};
use fan_out::FanOut;
pub use handle::{Handle, StreamHandle};
pub use locked::Locked;
use schedule::{Next, Priority};
pub use set::{Found, Shards};
pub use subscriber::{Opening, Subscriber};
use tabwire_protocol::{cursor::Cursor, link::StreamId};
use upkeep::Upkeep;

use crate::{
    connection::{Budget, Connection},
    hub::{Hub, Inbox, Rules, Update},
    metrics::AppMetrics,
    model::{NodeId, Token},
    refusal::{Cause, Result},
    transport::Transport,
};

/// The id of the one stream of a connection that is not a link.
pub const DIRECT: StreamId = 0;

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
    connections: Connections,
    upkeep: Upkeep,
}

impl Shard {
    fn new(context: Context, number: usize, rules: Rules) -> Self {
        let inbox = context.hub.inboxes()[number].clone();
        Self {
            connections: Connections::new(&context, inbox.clone()),
            upkeep: Upkeep::new(context.capacity.clone()),
            context,
            number,
            rules,
            inbox,
            head: None,
            is_stopping: false,
        }
    }

    fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
        for (_, entry) in &mut self.connections.entries {
            entry.connection.outlet.sealer = rules.sealer;
        }
    }

    /// Adds a connection that has neither a socket nor a stream yet.
    fn open(&mut self, transport: Transport, budget: Budget, now: Instant) -> Result<Slot> {
        self.apply(self.inbox.take(), now);
        self.running_head()?;
        let connection = if transport == Transport::Link {
            let links = self.context.metrics.connections(transport.name()).get();
            self.rules.limits.check_app_connections(links as usize)?;
            Connection::link(self.new_token(self.connections.entries.vacant_key()), budget, self.rules.sealer)
        } else {
            Connection::direct(transport, budget, self.rules.sealer)
        };
        let permit = self.context.capacity.take(self.rules.limits.connections)?;
        Ok(self.connections.insert(connection, permit, self.upkeep.seconds()))
    }

    fn apply(&mut self, updates: Vec<Update>, now: Instant) {
        FanOut { connections: &mut self.connections, head: &mut self.head, rules: &self.rules, now }.apply(updates);
    }

    /// One turn of its task. It takes the clock, and not the time, because it measures how long its writes take.
    fn turn(&mut self, clock: impl Fn() -> Instant) -> Next {
        self.apply(self.inbox.take(), clock());
        let next = writer::write_some(&mut self.connections, &self.rules, self.head, &clock);
        self.upkeep.shed_memory(&mut self.connections, &self.rules, clock());
        self.inbox.set_congested(self.connections.schedule.is_congested());
        self.connections.report_counts();
        next
    }

    /// To be called once a second.
    fn tick(&mut self, now: Instant) {
        self.apply(self.inbox.take(), now);
        self.upkeep.tick(&mut self.connections, &self.rules, self.head, now);
        self.connections.report_counts();
        if !self.connections.entries.is_empty() {
            self.inbox.has_work.notify_one();
        }
    }

    /// Ends every connection, and admits no more.
    fn stop(&mut self, now: Instant) {
        self.apply(self.inbox.take(), now);
        self.is_stopping = true;
        let slots: Vec<Slot> = self.connections.entries.iter().map(|(slot, _)| slot).collect();
        slots.into_iter().for_each(|slot| self.connections.send_away(slot));
        self.inbox.has_work.notify_one();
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
