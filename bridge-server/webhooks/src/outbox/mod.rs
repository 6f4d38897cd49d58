//! One app's endpoints, deliveries and delivery log, in SQLite or in Redis.
//!
//! Each method is one transaction. Batching and the wait before a departure happen in here and not in memory, so that
//! a crash loses neither and all nodes agree on both.

mod records;
pub mod redis;
pub mod sqlite;

use std::time::Duration;

use futures::future::BoxFuture;

pub use self::records::*;
use crate::{endpoint::Endpoint, error::Result, health::Health, time::Time};

pub const BATCH_WINDOW: Duration = Duration::from_secs(1);
pub const BATCH_EVENTS: u32 = 100;
/// Leaves room under the 100 kB that Express accepts by default.
pub const BATCH_BYTES: u32 = 64 * 1024;
pub const DEPARTURE_WAIT: Duration = Duration::from_secs(3);
/// The most records that one transaction releases, revives or prunes, so that none holds the store for long.
pub const CHUNK: u32 = 500;

pub type Reply<'a, T> = BoxFuture<'a, Result<T>>;

/// A call that names an endpoint which does not exist changes nothing.
pub trait Outbox: Send + Sync {
    /// Whether other nodes write to it too.
    fn is_shared(&self) -> bool;

    /// Takes or renews the right to deliver. False while another node has it.
    fn hold_lease(&self) -> Reply<'_, bool>;

    fn release_lease(&self) -> Reply<'_, ()>;

    fn endpoints(&self) -> Reply<'_, Vec<Endpoint>>;

    /// Stores revision 1 if there is room for it, and any other if it follows the stored one. False otherwise.
    fn save(&self, endpoint: &Endpoint) -> Reply<'_, bool>;

    /// Deletes an endpoint with all that is kept for it. False if there was none.
    fn remove(&self, endpoint: &str) -> Reply<'_, bool>;

    fn status(&self, endpoint: &str) -> Reply<'_, Status>;

    /// Takes entries in order. Gives the endpoint of each one that a full backlog refused.
    fn enqueue(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Vec<String>>;

    /// Those who arrived and have not departed. A shared outbox lists none: other nodes report a dead node's.
    fn occupants(&self) -> Reply<'_, Vec<Occupant>>;

    /// Up to `limit` deliveries that are due and not `busy`, oldest first. They stay due until they are settled, but a
    /// batch among them takes no more events.
    fn due(&self, endpoint: &str, now: Time, limit: usize, busy: &[String]) -> Reply<'_, Due>;

    /// Logs attempts, and reschedules or finishes their deliveries.
    fn settle(&self, endpoint: &str, attempts: Vec<Attempt>, health: Option<Health>) -> Reply<'_, ()>;

    /// Keeps a delivery that was sent without queueing, so that it can be redelivered like any other. Nothing is owed
    /// for it, so whatever its outcome it does not count as failed.
    fn archive(&self, endpoint: &str, delivery: &Delivery, attempt: &Attempt) -> Reply<'_, ()>;

    /// Up to `limit` attempts from before a position, newest first, each with its own position.
    fn log(&self, endpoint: &str, before: Option<i64>, limit: usize) -> Reply<'_, Vec<(i64, Attempt)>>;

    /// Makes a delivery due now. One that had finished starts its retries afresh.
    fn redeliver(&self, endpoint: &str, delivery: &str, now: Time) -> Reply<'_, Redelivery>;

    /// Redelivers up to [`CHUNK`] deliveries that failed for good no later than `now`, while the backlog has room.
    fn redeliver_failed(&self, endpoint: &str, now: Time) -> Reply<'_, u32>;

    /// Deletes some of the attempts and finished deliveries beyond `retention`. True if more may be left.
    fn prune(&self, endpoint: &str, retention: Retention) -> Reply<'_, bool>;
}

pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("these types have only text for keys")
}
