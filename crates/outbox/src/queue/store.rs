//! Where one app's endpoints, devices, deliveries and logs are kept: in SQLite or in Redis.
//!
//! An endpoint's queue has the endpoint's id for a name, and exists while the endpoint does. A push service's queue
//! always exists, keeps no finished delivery, and shares one log with the others.
//!
//! Each method is one transaction. Batching and the wait before a departure happen in here and not in memory, so that
//! a crash loses neither and all nodes agree on both.

use futures::{future::BoxFuture, stream::BoxStream};
use tabwire_common::clock::Time;

use super::{
    delivery::{Attempt, Delivery},
    devices::Devices,
    entry::Entry,
    missed::Missed,
};
use crate::error::Reply;

/// A call that names a queue which does not exist changes nothing.
pub trait Store: Devices + Send + Sync {
    /// Whether other nodes write to it too.
    fn is_shared(&self) -> bool;

    /// What happens in a shared store, so that an idle node need not ask.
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

    /// The definition of each endpoint: a JSON object with its `id`, `revision` and `created_at`.
    fn endpoints(&self) -> Reply<'_, Vec<String>>;

    /// Stores revision 1 if there is room for it, and any other if it follows the stored one. False otherwise.
    fn save(&self, endpoint: &str, revision: u32, definition: String) -> Reply<'_, bool>;

    /// Deletes an endpoint with all that is kept for it. False if there was none.
    fn remove(&self, endpoint: &str) -> Reply<'_, bool>;

    fn status(&self, queue: &str) -> Reply<'_, Status>;

    fn survey(&self, queues: Vec<String>) -> Reply<'_, Survey>;

    /// Takes entries in order.
    fn enqueue(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Enqueued>;

    /// Makes entries safe in the quickest way: in their queues, or in a journal that [`Store::distribute`] empties.
    fn record(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Enqueued>;

    /// How many bytes wait in the journal.
    fn journaled(&self) -> u64;

    /// Moves the journal's oldest entries to their queues.
    fn distribute(&self, now: Time) -> Reply<'_, Enqueued>;

    /// Puts entries in the place of a pending delivery of a push queue. If there is no room, the delivery waits.
    fn replace(&self, queue: &str, delivery: &str, entries: Vec<Entry>, now: Time) -> Reply<'_, ()>;

    /// Those who arrived and have not departed. A shared store lists none: other nodes report a dead node's.
    fn occupants(&self) -> Reply<'_, Vec<Occupant>>;

    /// Adds to what an endpoint has missed.
    fn miss(&self, endpoint: &str, missed: Missed) -> Reply<'_, ()>;

    /// Notes that the store may have lost the writes of this time. Every node of a cluster may say so, and more than once.
    fn lost(&self, from: Time, until: Time) -> Reply<'_, ()>;

    /// If the endpoint of the entry's one route has missed anything, moves that into the note of a new delivery.
    fn tell_missed(&self, notice: Entry, now: Time) -> Reply<'_, ()>;

    /// Up to `limit` deliveries that are due and not `busy`, oldest first. They stay due until they are settled, but a
    /// batch among them takes no more events.
    fn due(&self, queue: &str, now: Time, limit: usize, busy: &[String]) -> Reply<'_, Due>;

    /// Logs attempts, and reschedules or finishes their deliveries. `health` is kept for [`Work::health`].
    fn settle(&self, queue: &str, attempts: Vec<Attempt>, health: Option<String>) -> Reply<'_, ()>;

    /// Keeps a delivery that was sent without queueing, so that it can be redelivered like any other. Nothing is owed
    /// for it, so whatever its outcome it does not count as failed.
    fn archive(&self, endpoint: &str, event: String, attempt: Attempt, health: Option<String>) -> Reply<'_, ()>;

    /// Up to `limit` attempts from before a position, newest first, each with its own position.
    fn log(&self, log: &str, before: Option<i64>, limit: usize) -> Reply<'_, Vec<(i64, Attempt)>>;

    /// Makes a delivery due now. One that had finished starts its retries afresh.
    fn redeliver(&self, endpoint: &str, delivery: &str, now: Time) -> Reply<'_, Redelivery>;

    /// Redelivers a chunk of the deliveries that failed for good no later than `now`, while the backlog has room.
    fn redeliver_failed(&self, endpoint: &str, now: Time) -> Reply<'_, u32>;

    /// Deletes some of the attempts and finished deliveries beyond `retention`. True if more may be left.
    fn prune(&self, log: &str, retention: Retention) -> Reply<'_, bool>;
}

pub enum News {
    /// Some node has changed these queues or their endpoints.
    Changed(Vec<String>),
    /// News may have been lost.
    Missed,
}

#[derive(Debug, Default, PartialEq)]
pub struct Status {
    /// Events in pending deliveries and in departures that wait.
    pub backlog: i64,
    /// Deliveries that ran out of retries and are still kept.
    pub failed: i64,
    /// Events that a full backlog has refused.
    pub dropped: i64,
    pub health: Option<String>,
}

#[derive(Debug, Default)]
pub struct Survey {
    /// How much of its budget the whole outbox uses.
    pub bytes: i64,
    /// For each queue that was asked about, in that order.
    pub work: Vec<Work>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Work {
    pub backlog: i64,
    /// When its first delivery is or was due.
    pub next: Option<Time>,
    pub health: Option<String>,
    pub missed: Option<Missed>,
}

#[derive(Debug, Default)]
pub struct Enqueued {
    /// The queues that may have new work.
    pub changed: Vec<String>,
    /// The queue of each route that a full backlog refused.
    pub refused: Vec<String>,
    /// How many bytes left the journal.
    pub from_journal: u64,
}

#[derive(Debug, PartialEq)]
pub struct Occupant {
    pub endpoint: String,
    pub subject: String,
}

#[derive(Debug, Default)]
pub struct Due {
    pub deliveries: Vec<Delivery>,
    /// When something that is not due yet will be.
    pub next: Option<Time>,
}

#[derive(Debug, Default, PartialEq)]
pub enum Redelivery {
    Queued,
    #[default]
    Unknown,
    BacklogFull,
}

#[derive(Clone, Copy)]
pub struct Retention {
    pub since: Time,
    /// How many attempts to keep, and how many successful deliveries.
    pub entries: u32,
    /// How many failed deliveries to keep. They have a bound of their own, so that successes cannot push them out.
    pub failed: u32,
}
