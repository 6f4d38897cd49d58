//! One app's endpoints, devices, deliveries and delivery logs, in SQLite or in Redis.
//!
//! Deliveries wait in queues. An endpoint's queue has the endpoint's id for a name, and exists while the endpoint does.
//! A push service's queue always exists, keeps no finished delivery, and shares the log [`PUSH_LOG`] with the others.
//!
//! Each method is one transaction. Batching and the wait before a departure happen in here and not in memory, so that
//! a crash loses neither and all nodes agree on both.

mod devices;
mod records;
pub mod redis;
pub mod sqlite;

use std::time::Duration;

use futures::{future::BoxFuture, stream::BoxStream};
use tabwire_common::clock::Time;

pub use self::{devices::*, records::*};
use crate::{endpoint::Endpoint, error::Result, health::Health, notice::Published};

pub const BATCH_WINDOW: Duration = Duration::from_secs(1);
pub const BATCH_EVENTS: u32 = 100;
/// Leaves room under the 100 kB that Express accepts by default.
pub const BATCH_BYTES: u32 = 64 * 1024;
pub const DEPARTURE_WAIT: Duration = Duration::from_secs(3);
/// How long a publish that is marked `once` is remembered. It must exceed the window of `idempotency_key`.
pub const ONCE_WINDOW: Duration = Duration::from_secs(15 * 60);
/// The most records that one transaction releases, revives or prunes, so that none holds the store for long.
pub const CHUNK: u32 = 500;
/// Also the start of the name of each push service's queue.
pub const PUSH_LOG: &str = "push";

pub fn is_push_queue(queue: &str) -> bool {
    queue.starts_with(PUSH_LOG)
}

pub type Reply<'a, T> = BoxFuture<'a, Result<T>>;

/// A call that names a queue which does not exist changes nothing.
pub trait Outbox: Devices + Send + Sync {
    /// Whether other nodes write to it too.
    fn is_shared(&self) -> bool;

    /// What happens in a shared outbox, so that an idle node need not ask.
    fn news(&self) -> BoxStream<'static, News>;

    /// Waits until a shared store has refused anyone a write for lack of room.
    fn full(&self) -> BoxFuture<'_, ()>;

    /// Puts on the disk what this node has written, so that a stopped node's files can be copied one by one.
    fn close(&self) -> BoxFuture<'_, ()>;

    /// Takes or renews the right to deliver. False while another node has it.
    fn hold_lease(&self) -> Reply<'_, bool>;

    fn release_lease(&self) -> Reply<'_, ()>;

    /// Makes a small write, to learn whether writes work.
    fn probe(&self) -> Reply<'_, ()>;

    fn endpoints(&self) -> Reply<'_, Vec<Endpoint>>;

    /// Stores revision 1 if there is room for it, and any other if it follows the stored one. False otherwise.
    fn save(&self, endpoint: &Endpoint) -> Reply<'_, bool>;

    /// Deletes an endpoint with all that is kept for it. False if there was none.
    fn remove(&self, endpoint: &str) -> Reply<'_, bool>;

    fn status(&self, queue: &str) -> Reply<'_, Status>;

    /// The work in each of these queues, in their order.
    fn survey(&self, queues: Vec<String>) -> Reply<'_, Vec<Work>>;

    /// Stores published events for those of `endpoints` that want them, either in their queues or in a journal.
    /// Gives the queue of each entry that a full backlog refused.
    fn record<'a>(&'a self, events: Vec<Published>, endpoints: &'a [Endpoint], now: Time) -> Reply<'a, Vec<String>>;

    /// How many events wait in the journal.
    fn journaled(&self) -> u64;

    /// Moves the journal's oldest events to the queues of the endpoints that want them.
    fn distribute(&self, now: Time) -> Reply<'_, Distribution>;

    /// Takes entries in order. Gives the queue of each one that a full backlog refused.
    fn enqueue(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Vec<String>>;

    /// Puts entries in the place of a pending delivery of a push queue, however full that is.
    fn replace(&self, queue: &str, delivery: &str, entries: Vec<Entry>, now: Time) -> Reply<'_, ()>;

    /// Those who arrived and have not departed. A shared outbox lists none: other nodes report a dead node's.
    fn occupants(&self) -> Reply<'_, Vec<Occupant>>;

    /// Up to `limit` deliveries that are due and not `busy`, oldest first. They stay due until they are settled, but a
    /// batch among them takes no more events.
    fn due(&self, queue: &str, now: Time, limit: usize, busy: &[String]) -> Reply<'_, Due>;

    /// Logs attempts, and reschedules or finishes their deliveries.
    fn settle(&self, queue: &str, attempts: Vec<Attempt>, health: Option<Health>) -> Reply<'_, ()>;

    /// Keeps a delivery that was sent without queueing, so that it can be redelivered like any other. Nothing is owed
    /// for it, so whatever its outcome it does not count as failed.
    fn archive(&self, endpoint: &str, delivery: &Delivery, attempt: &Attempt) -> Reply<'_, ()>;

    /// Up to `limit` attempts from before a position, newest first, each with its own position.
    fn log(&self, queue: &str, before: Option<i64>, limit: usize) -> Reply<'_, Vec<(i64, Attempt)>>;

    /// Makes a delivery due now. One that had finished starts its retries afresh.
    fn redeliver(&self, endpoint: &str, delivery: &str, now: Time) -> Reply<'_, Redelivery>;

    /// Redelivers up to [`CHUNK`] deliveries that failed for good no later than `now`, while the backlog has room.
    fn redeliver_failed(&self, endpoint: &str, now: Time) -> Reply<'_, u32>;

    /// Deletes some of the attempts and finished deliveries beyond `retention`. True if more may be left.
    fn prune(&self, queue: &str, retention: Retention) -> Reply<'_, bool>;
}
