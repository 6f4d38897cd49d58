//! The numbers that both stores work by.
//!
//! An app's outbox has a budget in bytes, which its queues share by a dynamic threshold: a queue takes an event only
//! while it holds less than is still free. So a dead receiver gets half of the room at most, the next one half of the
//! rest, and a receiver that keeps up always finds some.

use std::time::Duration;

use serde::Serialize;

use crate::config::Config;

pub const BATCH_WINDOW: Duration = Duration::from_secs(1);
pub const BATCH_EVENTS: i64 = 100;
/// Leaves room under the 100 kB that Express accepts by default.
pub const BATCH_BYTES: i64 = 64 * 1024;
pub const DEPARTURE_WAIT: Duration = Duration::from_secs(3);
/// Each new departure sends this many whose wait is over. One that is refused or withheld still waits, outside the
/// budget, and a receiver that is disabled or hangs has no courier to clear those away.
pub const DEPARTURES_PER_DEPARTURE: u32 = 2;
/// How long a publish that may be repeated is remembered. It must exceed the window of `idempotency_key`.
pub const REPEAT_WINDOW: Duration = Duration::from_secs(15 * 60);
/// How long a delivery that has no room for its successors waits before it tries again.
pub const WAIT_FOR_ROOM: Duration = Duration::from_secs(10);
/// The most records that one transaction releases, revives or prunes, so that none holds the store for long.
pub const CHUNK: u32 = 500;
/// What Redis spends on a record beside its text: an event, a line of a log, or a repeat to look out for.
pub const RECORD_BYTES: i64 = 160;
/// What it spends on an event's place in one queue.
pub const PLACE_BYTES: i64 = 320;
/// The log that the push services share. It is also the start of the name of each one's queue.
pub const PUSH_LOG: &str = "push";

const DEFAULT_BYTES_ON_DISK: u64 = 1 << 30;
const DEFAULT_BYTES_IN_REDIS: u64 = 32 << 20;

pub fn is_push_queue(queue: &str) -> bool {
    queue.starts_with(PUSH_LOG)
}

#[derive(Clone, Copy, Serialize)]
pub struct Limits {
    pub max_endpoints: i64,
    pub max_backlog: i64,
    pub max_bytes: i64,
    /// What a queue may hold even when nothing is free, as after the budget was lowered.
    pub least_room: i64,
    /// For the logs together. The successful deliveries get as much, and so do the failed ones.
    pub history_bytes: i64,
}

impl Limits {
    pub fn on_disk(config: &Config) -> Self {
        Self::new(config, DEFAULT_BYTES_ON_DISK)
    }

    pub fn in_redis(config: &Config) -> Self {
        Self::new(config, DEFAULT_BYTES_IN_REDIS)
    }

    fn new(config: &Config, default_bytes: u64) -> Self {
        let max_bytes = config.max_bytes.unwrap_or(default_bytes) as i64;
        Self {
            max_endpoints: config.max_endpoints as i64,
            max_backlog: config.max_backlog.into(),
            max_bytes,
            least_room: max_bytes / 256,
            history_bytes: max_bytes / 8,
        }
    }
}
