//! The `[history]` table.

use serde::Deserialize;

/// How much history is kept, and how safely. The first bound that is reached applies.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Per channel.
    pub events: u32,
    pub seconds: u32,
    /// Per app.
    pub bytes: u64,
    /// Whether a single node flushes each commit to the disk before it answers.
    pub sync: bool,
}

impl Default for Retention {
    fn default() -> Self {
        Self { events: 1000, seconds: 600, bytes: 256 << 20, sync: false }
    }
}
