//! An app's ordered, durable events. [`Embedded`] keeps them in SQLite; in a cluster they live in Redis.

mod embedded;
mod page;
mod sqlite;

use std::time::Duration;

use async_trait::async_trait;
pub use embedded::{DataDir, Embedded};
pub use page::Page;
use tabwire_protocol::channel::ChannelName;

use crate::{
    event::Event,
    hub::{Signal, Stored},
    refusal::Result,
};

/// How long a cache channel keeps its last event.
pub const CACHE_TIME: Duration = Duration::from_secs(30 * 60);

/// An engine orders what it is given, and applies it to the app's hub in that order.
#[async_trait]
pub trait History: Send + Sync {
    /// Stores all or none. Returns their stamps, once they would survive the death of this process.
    async fn append(&self, batch: Vec<Stored>) -> Result<Vec<u64>>;

    /// Returns once the signal is in the log.
    async fn signal(&self, signal: Signal) -> Result<()>;

    /// One slice per channel, in the order asked, all from the same moment.
    async fn read(&self, range: Range) -> Result<Vec<Slice>>;

    async fn cached(&self, channel: &ChannelName) -> Result<Option<Cached>>;

    /// Returns once the hub has applied everything that any node had put in the log before the call.
    async fn sync(&self) -> Result<()>;

    fn ready(&self) -> Result<()>;

    /// Whether this node is the one that does the app's singular work, which is the relay.
    fn leads(&self) -> bool;

    async fn close(&self);
}

#[derive(Clone, Debug)]
pub struct Range {
    pub channels: Vec<ChannelName>,
    pub after: u64,
    /// Included.
    pub until: u64,
    /// The most events of each channel, counted from the oldest.
    pub count: usize,
}

#[derive(Debug, Default)]
pub struct Slice {
    /// The channel has lost nothing after this seq.
    pub trimmed: u64,
    pub events: Vec<(u64, Event)>,
}

#[derive(Debug)]
pub struct Cached {
    pub seq: u64,
    pub event: Event,
    pub time_left: Duration,
}
