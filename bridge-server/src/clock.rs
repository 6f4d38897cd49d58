//! Wall-clock time, for stamps that outlive the process.

use std::time::{Duration, SystemTime};

/// The time since 1970.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
