//! The `[history]` table.

use serde::Deserialize;

/// How much history is kept. The first bound that is reached applies.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Per channel.
    pub events: u32,
    pub seconds: u32,
    /// Per app.
    pub bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { events: 1000, seconds: 600, bytes: 256 << 20 }
    }
}
