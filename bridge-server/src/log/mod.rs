//! An app's ordered log, and the history of its events: in SQLite on one node, and in Redis for a cluster.

mod append;
mod redis;
mod sqlite;

use std::{sync::Arc, time::Duration};

pub use append::{Append, EventDigest, IDEMPOTENCY_KEYS, IDEMPOTENCY_WINDOW, IdempotencyKey, Receipt, Verdict};
use async_trait::async_trait;
pub use sqlite::DataDir;
use tabwire_common::clock::Time;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};
use tabwire_redis::Redis;
use tokio::sync::{mpsc, oneshot, watch};

use crate::{
    config::Retention,
    model::{Claim, Event, NodeId, Record, Signal},
    refusal::Result,
};

/// How long a cache channel keeps its last event.
pub const CACHE_TIME: Duration = Duration::from_secs(30 * 60);
/// The channels that an app may have of each sort (with events, empty, and cached) before their upkeep counts against
/// `history.bytes`. So a small budget is all for events.
const FREE_CHANNELS: u64 = 1000;

/// Orders what it is given, and hands it to the [`Follower`] of every node in that order.
#[async_trait]
pub trait Log: Send + Sync {
    /// Stores all or none. Returns a receipt for each, once they would survive the death of this process and the
    /// follower has them. Batches are stored in the order of the calls, and the publisher abandons none.
    async fn append(&self, batch: Vec<Append>) -> Result<Vec<Receipt>>;

    /// How many calls of [`Log::append`] are worth having under way.
    fn appends_at_once(&self) -> usize {
        1
    }

    /// Says how many of something this node holds now. It never waits, and may call the follower before it returns.
    fn claim(&self, claim: Claim);

    /// Returns once the signal is in the log.
    async fn signal(&self, signal: Signal) -> Result<()>;

    /// The start of the range. The page always moves past `range.after`.
    async fn read(&self, range: Range) -> Result<Page>;

    async fn cached(&self, channel: &ChannelName) -> Result<Option<Cached>>;

    /// Returns once the follower has everything that any node had put in the log before the call.
    async fn sync(&self) -> Result<()>;

    /// Has another node answer a request. None means that there is no such node.
    async fn call(&self, _node: NodeId, _request: String) -> Result<Option<String>> {
        Ok(None)
    }

    /// Has every node answer a request, this one included. None means that there is no cluster.
    async fn call_all(&self, _request: String) -> Result<Option<Answers>> {
        Ok(None)
    }

    fn ready(&self) -> Result<()>;

    /// Whether this node is the one that does the app's singular work, which is the relay.
    fn leads(&self) -> bool;

    /// The last time that the storage may have lost writes. All nodes of a cluster learn of the same span.
    fn last_loss(&self) -> watch::Receiver<Option<Loss>>;

    /// Ends the log's tasks, and lets go of its follower.
    async fn close(&self);
}

/// What a log hands its records to. The log never makes two of these calls at once.
#[async_trait]
pub trait Follower: Send + Sync {
    /// Takes the next records. It does no IO and never waits.
    fn apply(&self, records: Vec<Record>);

    /// Starts from a snapshot: at first, and whenever the records that come next are gone. In the same epoch, the
    /// events up to `head` must be in the history.
    fn reset(&self, head: Cursor, claims: Vec<Claim>);

    /// Has every subscriber of this node authorised again, because records that took access away may have been missed.
    fn reauthorize_all(&self);

    /// Waits while events are coming faster than this node can write them to its subscribers.
    async fn room(&self);
}

/// Where a node keeps the logs of its apps.
pub enum Storage {
    Folder(DataDir),
    Redis(Redis),
}

pub struct Options<'a> {
    pub app_id: &'a str,
    pub node: NodeId,
    pub retention: Retention,
    pub follower: Arc<dyn Follower>,
    /// Takes the calls that other nodes make to this one.
    pub calls: mpsc::Sender<Call>,
    /// Whether the app has work for one node only. If not, [`Log::leads`] may never hold.
    pub wants_leader: bool,
}

impl Storage {
    pub async fn open(&self, options: Options<'_>) -> anyhow::Result<Arc<dyn Log>> {
        Ok(match self {
            Self::Folder(dir) => sqlite::SqliteLog::open(dir, options).await?,
            Self::Redis(redis) => Arc::new(redis::RedisLog::open(redis, options).await?),
        })
    }
}

/// What was written between these times may be gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss {
    pub from: Time,
    pub until: Time,
}

pub struct Call {
    pub request: String,
    pub reply: oneshot::Sender<String>,
}

pub struct Answers {
    /// How many nodes got the request. Those that took too long have no answer.
    pub asked: usize,
    pub answers: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Range {
    /// At least one, and up to `limits.subscriptions_per_connection`.
    pub channels: Vec<ChannelName>,
    pub after: u64,
    /// Included.
    pub until: u64,
    /// The page ends with the event that brings the sum of [`Event::size`] to this.
    pub bytes: usize,
}

/// The events of several channels, merged in the order of the log.
#[derive(Debug, Default)]
pub struct Page {
    /// The channels that may have lost an event after the range's start, each with the last seq that it lost.
    pub gaps: Vec<(ChannelName, u64)>,
    pub events: Vec<(u64, Event)>,
    /// The page has every retained event up to this seq. The next one starts here.
    pub through: u64,
}

#[derive(Debug)]
pub struct Cached {
    pub seq: u64,
    pub event: Event,
    pub time_left: Duration,
}
