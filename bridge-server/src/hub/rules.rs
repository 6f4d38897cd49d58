//! The settings of an app that the hub and its shards act on.

use crate::{
    config::{Limits, Retention},
    model::Sealer,
};

const MAX_PAGE_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    pub limits: Limits,
    pub retention: Retention,
    pub heartbeat_seconds: u64,
    pub activity_timeout: u64,
    pub subscription_count: bool,
    pub watchlists: bool,
    pub sealer: Sealer,
}

impl Rules {
    /// Those who fill a queue wait while it is longer than this, so that it never nears `limits.backlog_bytes`.
    pub fn long_queue(&self) -> usize {
        self.limits.backlog_bytes / 8
    }

    /// How much of a replay is read at a time.
    pub fn page_bytes(&self) -> usize {
        self.long_queue().clamp(1, MAX_PAGE_BYTES)
    }

    /// Replays can wait, and so they stop short of `limits.buffer_bytes`, at which readers are closed to free memory.
    pub fn replay_bytes(&self) -> usize {
        self.limits.buffer_bytes / 4 * 3
    }
}
