//! Wall-clock time. Stamps and due times outlive the process, so they cannot be `Instant`s.

use std::{
    fmt,
    ops::{Add, Sub},
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The time since 1970.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Unix time in milliseconds. Its text and its JSON are RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        Self(now().as_millis() as i64)
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }

    /// The place in an app's order of something that happens at this time.
    pub fn sequence(self) -> u64 {
        self.0.unsigned_abs() * 1000
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time(self.0 + duration.as_millis() as i64)
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, duration: Duration) -> Time {
        Time(self.0 - duration.as_millis() as i64)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let timestamp: Timestamp = String::deserialize(deserializer)?.parse().map_err(de::Error::custom)?;
        Ok(Time(timestamp.as_millisecond()))
    }
}

/// Where a task reads the time.
#[derive(Clone, Copy)]
pub enum Clock {
    System,
    /// Follows tokio's clock, which a test can pause.
    Simulated {
        start: Time,
        origin: tokio::time::Instant,
    },
}

impl Clock {
    pub fn starting_at(start: Time) -> Self {
        Self::Simulated { start, origin: tokio::time::Instant::now() }
    }

    pub fn now(&self) -> Time {
        match self {
            Self::System => Time::now(),
            Self::Simulated { start, origin } => *start + origin.elapsed(),
        }
    }
}
